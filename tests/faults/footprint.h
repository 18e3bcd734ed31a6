// What this process holds, as the kernel and the allocator count it.

#ifndef FOOTPRINT_H
#define FOOTPRINT_H

#include <dirent.h>
#include <malloc.h>

#include "../c/expect.h"

static inline size_t open_descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;
    EXPECT(directory);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static inline size_t mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    size_t count = 0;
    EXPECT(maps);
    for (int character; (character = getc(maps)) != EOF;) count += character == '\n';
    fclose(maps);
    return count;
}

static inline size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

#endif
