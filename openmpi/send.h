// What sends and bursts share.

#ifndef BTL_COREWIRE_SEND_H
#define BTL_COREWIRE_SEND_H

#include "module.h"

// It lies in the scratch of its reservation.
struct fragment {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;
    uint64_t reservation;
    // The end of the message, if that has yet to be copied from the caller's buffer.
    void *payload;
    size_t payload_length;
    // In a burst.
    struct fragment *next;
};

_Static_assert(sizeof(struct fragment) <= 256, "a fragment must fit the least CW_LIMIT_SCRATCH");

// Ends a send: calls Open MPI back if asked to, and frees the descriptor unless it is Open MPI's.
void send_finish(endpoint_t *endpoint, mca_btl_base_descriptor_t *descriptor, bool call_back, int result);

// Whether a send that is about to be committed is to be part of a burst.
bool burst_admits(endpoint_t *endpoint, mca_btl_base_tag_t tag, size_t length);
// Takes a fragment that was committed with CW_SEND_MORE, and finishes it once it has left.
void burst_add(endpoint_t *endpoint, struct fragment *fragment);

#endif
