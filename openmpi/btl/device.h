// Puts and gets whose local buffer is on a GPU.
//
// Open MPI 5.0 hands such a buffer to any BTL: ob1 for a message from host memory, and osc/rdma for an origin
// buffer. The library would copy with the CPU, so the data goes by way of host memory.

#ifndef BTL_COREWIRE_DEVICE_H
#define BTL_COREWIRE_DEVICE_H

#include "module.h"

// How many gets have yet to be copied to their devices.
extern atomic_size_t device_gets;

// As `cw_put` and `cw_get`, but they return what Open MPI is to be answered.
cw_status device_put(const cw_transfer *transfer, const cw_completion *completion);
cw_status device_get(const cw_transfer *transfer, const cw_completion *completion);

#endif
