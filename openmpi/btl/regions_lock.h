// Keeps osc/rdma in Open MPI 4.1.1 to 4.1.4 from waiting for itself, at the first access to a dynamic window that
// spans hosts.
//
// It takes the lock of the target's regions exclusively, reads their count, and then asks for the same lock shared,
// for ever. So that request is told that the lock was free. It holds the lock already, which makes that safe.

#ifndef BTL_COREWIRE_REGIONS_LOCK_H
#define BTL_COREWIRE_REGIONS_LOCK_H

#include "module.h"

// These are to be called only if `series_has_faulty_osc_rdma`.
void regions_lock_note_compare_swap(const endpoint_t *endpoint, uint64_t remote, uint64_t expected, uint64_t value);
void regions_lock_note_get(const endpoint_t *endpoint, uint64_t remote, size_t length);

// Whether an atomic is that request. It stays so until the next of this thread's atomics on the lock that is not.
bool regions_lock_is_asked_again(const endpoint_t *endpoint, uint64_t remote, mca_btl_base_atomic_op_t op,
                                 uint64_t operand);

#endif
