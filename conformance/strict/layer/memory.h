// What lies behind an address: the host's pages, the fake device's, or a fake dma-buf's.

#ifndef MEMORY_H
#define MEMORY_H

#include "../device/shadow.h"
#include "objects.h"

struct memory {
    enum { HOST, DEVICE, DMABUF } kind;
    // The address that the user knows, and where the bytes really are.
    char *base, *bytes;
    size_t len;
    // The buffer id of device memory.
    uint64_t id;
};

// False unless the fake device is loaded, and `address` is its own.
bool memory_on_device(const struct domain *domain, const void *address, size_t len, struct shadow *shadow);

// Checks and pins what a registration names. An error is one that a provider would give.
int memory_pin(const struct domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
               struct memory *memory);
void memory_unpin(const struct memory *memory);

#endif
