// The key for one put, get or atomic.
//
// For a dynamic window of a rank on this host, osc/rdma's handle points into that rank's own sorted table of regions,
// and no lock is held. When the rank attaches or detaches memory the entries shift, so the handle may be another
// region's, or half written. The library refuses such a key before it does anything, and the right one is then nearby.

#ifndef BTL_COREWIRE_KEY_H
#define BTL_COREWIRE_KEY_H

#include <string.h>

#include "module.h"

struct key {
    // A copy, since the library reads a key more than once.
    uint8_t bytes[CW_KEY_SIZE];
    const handle_t *handle;
    // When the search ends, or 0 until it starts.
    time_t deadline;
};

static inline void key_take(struct key *key, const handle_t *handle) {
    memcpy(key->bytes, handle->key, sizeof key->bytes);
    key->handle = handle;
    key->deadline = 0;
}

__attribute__((cold)) bool key_search(struct key *key, uint64_t remote, size_t length);

// Whether an operation of osc/rdma's that was answered with `status` is to be tried again, with the key as it now is.
static inline bool key_take_another(struct key *key, cw_status status, uint64_t remote, size_t length) {
    bool is_refused = status == CW_ERROR_ACCESS || status == CW_ERROR_ADDRESS;
    return OPAL_UNLIKELY(is_refused) && key_search(key, remote, length);
}

#endif
