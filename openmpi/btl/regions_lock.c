// Recognises the three steps, which one thread makes in a row.

#include "regions_lock.h"

// From osc/rdma's `ompi_osc_rdma_state_t`, whose header is not installed.
#define EXCLUSIVE (UINT64_C(1) << 63)
enum { COUNT_AFTER_LOCK = 16 };

static _Thread_local struct held {
    // Null if the thread's last compare-and-swap took no lock, or it has released that.
    const endpoint_t *endpoint;
    uint64_t lock;
    bool has_read_count;
} held;

void regions_lock_note_compare_swap(const endpoint_t *endpoint, uint64_t remote, uint64_t expected, uint64_t value) {
    held = (struct held){expected == 0 && value == EXCLUSIVE ? endpoint : NULL, remote, false};
}

void regions_lock_note_get(const endpoint_t *endpoint, uint64_t remote, size_t length) {
    held.has_read_count =
        endpoint == held.endpoint && remote == held.lock + COUNT_AFTER_LOCK && length == sizeof(uint64_t);
}

bool regions_lock_is_asked_again(const endpoint_t *endpoint, uint64_t remote, mca_btl_base_atomic_op_t op,
                                 uint64_t operand) {
    if (endpoint != held.endpoint || remote != held.lock) return false;
    if (held.has_read_count && op == MCA_BTL_ATOMIC_ADD && operand == 1) return true;
    held.endpoint = NULL;
    return false;
}
