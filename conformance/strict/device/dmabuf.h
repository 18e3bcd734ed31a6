// What libfabric 1.20 added for dma-bufs, since the headers here may be older. A fake dma-buf is a memfd.

#ifndef DMABUF_H
#define DMABUF_H

#include <stddef.h>
#include <stdint.h>

// With this flag, a registration's `mr_iov` points to a `struct dmabuf`.
#define DMABUF_FLAG (1ULL << 40)

struct dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    char *base_addr;
};

#endif
