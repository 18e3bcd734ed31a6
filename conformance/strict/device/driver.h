// The part of the CUDA driver's interface that the fake device has.

#ifndef DRIVER_H
#define DRIVER_H

#include <stddef.h>
#include <stdint.h>

typedef enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3 } result;

enum attribute {
    MEMORY_TYPE = 2,
    SYNC_MEMOPS = 6,
    BUFFER_ID = 7,
    IS_MANAGED = 8,
    DEVICE_ORDINAL = 9,
    RANGE_START_ADDR = 11,
    RANGE_SIZE = 12,
};

result cuInit(unsigned flags);
result cuDevicePrimaryCtxRetain(void **context, int device);
result cuCtxSetCurrent(void *context);
result cuCtxSynchronize(void);
result cuMemAlloc_v2(char **address, size_t len);
result cuMemFree_v2(char *address);
result cuMemcpyHtoD_v2(char *to, const void *from, size_t len);
result cuMemcpyDtoH_v2(void *to, const char *from, size_t len);
result cuPointerSetAttribute(const void *value, enum attribute attribute, const char *address);
result cuPointerGetAttribute(void *value, enum attribute attribute, const char *address);
result cuPointerGetAttributes(unsigned count, const enum attribute *attributes, void **values,
                              const char *address);

#endif
