// A communicator's part of the PML: the way to each of its ranks, and how an envelope fits the library's matching.
//
// A message's bits are its receiver's index for the communicator, and then its tag. Its word is its sender's rank.

#ifndef PML_COREWIRE_COMMUNICATOR_H
#define PML_COREWIRE_COMMUNICATOR_H

#include <sys/queue.h>

#include "common/context.h"

enum { TAG_BITS = 32, LARGEST_TAG = INT32_MAX, LARGEST_INDEX = INT32_MAX };

struct route {
    // Until it is set, the other fields are not.
    atomic_bool is_known;
    _Atomic cw_peer peer;
    // The rank's index for this communicator.
    _Atomic uint32_t index;
};

int communicator_add(ompi_communicator_t *comm);
int communicator_remove(ompi_communicator_t *comm);

// Whether a process is in any communicator with this one.
bool communicator_any_has(const opal_proc_t *proc);

struct mca_pml_comm_t {
    ompi_communicator_t *comm;
    LIST_ENTRY(mca_pml_comm_t) link;
    // The communicator, and each receive of an index that has yet to end.
    atomic_int holders;
    // One for each rank that can be named, which in an intercommunicator is the remote group.
    struct route routes[];
};

void communicator_find_route(ompi_communicator_t *comm, int rank);

static inline const struct route *communicator_route(ompi_communicator_t *comm, int rank) {
    const struct route *route = &comm->c_pml_comm->routes[rank];
    if (OPAL_UNLIKELY(!atomic_load_explicit(&route->is_known, memory_order_acquire)))
        communicator_find_route(comm, rank);
    return route;
}

static inline uint64_t communicator_bits(uint32_t index, int tag) {
    return (uint64_t)index << TAG_BITS | (uint32_t)tag;
}

// Open MPI's own messages have negative tags, which MPI_ANY_TAG must not take. So it keeps the sign bit.
static inline cw_match communicator_match(ompi_communicator_t *comm, int source, int tag) {
    return (cw_match){.size = sizeof(cw_match),
                      .peer = source == MPI_ANY_SOURCE ? CW_ANY_PEER : communicator_route(comm, source)->peer,
                      .bits = communicator_bits(series_index_of(comm), tag == MPI_ANY_TAG ? 0 : tag),
                      .ignore = tag == MPI_ANY_TAG ? LARGEST_TAG : 0};
}

// Fills in all of a status but its error. `length` is what was received, or would be.
static inline void communicator_describe(const cw_receipt *receipt, size_t length, ompi_status_public_t *status) {
    status->MPI_SOURCE = (int)receipt->word;
    status->MPI_TAG = (int)(uint32_t)receipt->bits;
    status->_ucount = length;
    status->_cancelled = false;
}

#endif
