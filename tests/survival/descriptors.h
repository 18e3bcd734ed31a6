// This process's own descriptors.

#ifndef DESCRIPTORS_H
#define DESCRIPTORS_H

#include <stdio.h>
#include <unistd.h>

// No test has more open.
enum { DESCRIPTORS = 256 };

// What /proc calls a descriptor, such as "socket:[7]", or "" if it is closed. It lasts until the next call.
static inline const char *target_of(int descriptor) {
    static char target[256];
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(path, target, sizeof target - 1);
    target[length < 0 ? 0 : length] = 0;
    return target;
}

#endif
