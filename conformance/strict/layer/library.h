// The real libfabric, and the one lock over the layer's state.

#ifndef LIBRARY_H
#define LIBRARY_H

#include <pthread.h>
#include <rdma/fabric.h>

#include "report.h"

extern struct library {
    typeof(fi_getinfo) *getinfo;
    typeof(fi_fabric) *fabric;
} library;

// Holds the lock to the end of the block. No call that the layer covers blocks.
#define LOCKED pthread_mutex_t *held __attribute__((cleanup(unlock))) UNUSED = lock()
pthread_mutex_t *lock(void);
void unlock(pthread_mutex_t **held);

// Enacts `float_exceptions`.
void compute_carelessly(void);

// Closes one of the real provider's objects.
void close_real(struct fid *real, const char *kind);

#endif
