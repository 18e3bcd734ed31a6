// An allocator that replaces the C library's in the program that it is linked into, and forgives nothing. Each
// block is a mapping of its own, starts dirty, is aligned no better than it must be, and is unmapped when freed.

#define _GNU_SOURCE

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "../c/expect.h"

enum { ALIGNMENT = 16, MARK = 0x600dB10c };

// Lies just before its block.
struct header {
    void *mapping;
    size_t mapped, size, mark;
};

static atomic_size_t blocks;

static struct header *header_of(void *block) {
    struct header *header = (struct header *)block - 1;
    if (header->mark != MARK) abort();
    return header;
}

static void *allocate(size_t alignment, size_t size, int byte) {
    size_t mapped = sizeof(struct header) + 2 * alignment + size;
    char *mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (size > mapped || mapping == MAP_FAILED) return errno = ENOMEM, NULL;
    uintptr_t earliest = (uintptr_t)mapping + sizeof(struct header);
    char *block = (char *)(((earliest + alignment - 1) & -alignment) | alignment);
    ((struct header *)block)[-1] = (struct header){mapping, mapped, size, MARK};
    blocks++;
    return byte ? memset(block, byte, size) : block;
}

void *memalign(size_t alignment, size_t size) {
    return allocate(alignment > ALIGNMENT ? alignment : ALIGNMENT, size, 0xa5);
}

void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

int posix_memalign(void **block, size_t alignment, size_t size) {
    return (*block = memalign(alignment, size)) ? 0 : ENOMEM;
}

void *malloc(size_t size) { return memalign(ALIGNMENT, size); }

void *calloc(size_t count, size_t size) {
    return size && count > SIZE_MAX / size ? NULL : allocate(ALIGNMENT, count * size, 0);
}

size_t malloc_usable_size(void *block) { return block ? header_of(block)->size : 0; }

void free(void *block) {
    if (!block) return;
    struct header header = *header_of(block);
    cw_memory_released(header.mapping, header.mapped);
    munmap(header.mapping, header.mapped);
}

void *realloc(void *block, size_t size) {
    size_t old = malloc_usable_size(block);
    void *moved = malloc(size);
    if (moved && block) memcpy(moved, block, old < size ? old : size), free(block);
    return moved;
}

__attribute__((destructor)) static void report(void) { printf("%zu blocks\n", blocks); }
