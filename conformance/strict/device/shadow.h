// The fake device's back door, by which the strict layer reaches its memory as a NIC would.

#ifndef SHADOW_H
#define SHADOW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shadow {
    // The allocation's buffer id. No other allocation ever has it.
    uint64_t id;
    int ordinal;
    // The data behind the address that was asked about. It stays mapped after the allocation is freed.
    char *bytes;
    // How many bytes of the allocation follow.
    size_t len;
};

struct back_door {
    // False if `address` is in no live allocation.
    bool (*find)(const void *address, struct shadow *shadow);
    // From now on, each free calls `freed`, with no lock held.
    void (*watch)(void (*freed)(uint64_t id));
};

// The symbol under which the fake libcuda.so.1 exports one.
#define BACK_DOOR "fake_device_back_door"

#endif
