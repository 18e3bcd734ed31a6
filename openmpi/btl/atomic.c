// Atomics. osc/rdma asks for any operation on any word, whatever the module's flags say. What is refused
// here, it does by a get and a put under the window's lock.

#include "completion.h"
#include "key.h"
#include "regions_lock.h"
#include "retry.h"

enum { NO_SUCH_OP = UINT32_MAX };

// The flags do not tell an unsigned integer from a signed one, or a complex float from a double. So an
// operation is refused where that would change its result.
static uint32_t translate(mca_btl_base_atomic_op_t op, int flags) {
    bool integer = !(flags & MCA_BTL_ATOMIC_FLAG_FLOAT), narrow = flags & MCA_BTL_ATOMIC_FLAG_32BIT;
    switch (op) {
    case MCA_BTL_ATOMIC_ADD: return integer || narrow ? CW_ATOMIC_ADD : NO_SUCH_OP;
    case MCA_BTL_ATOMIC_AND: return CW_ATOMIC_AND;
    case MCA_BTL_ATOMIC_OR: return CW_ATOMIC_OR;
    case MCA_BTL_ATOMIC_XOR: return CW_ATOMIC_XOR;
    case MCA_BTL_ATOMIC_SWAP: return CW_ATOMIC_SWAP;
    case MCA_BTL_ATOMIC_MIN: return integer ? NO_SUCH_OP : CW_ATOMIC_MIN;
    case MCA_BTL_ATOMIC_MAX: return integer ? NO_SUCH_OP : CW_ATOMIC_MAX;
    default: return NO_SUCH_OP;
    }
}

static uint32_t type_for(uint32_t op, int flags) {
    bool narrow = flags & MCA_BTL_ATOMIC_FLAG_32BIT;
    bool arithmetic = op == CW_ATOMIC_ADD || op == CW_ATOMIC_MIN || op == CW_ATOMIC_MAX;
    if (arithmetic && (flags & MCA_BTL_ATOMIC_FLAG_FLOAT)) return narrow ? CW_TYPE_F32 : CW_TYPE_F64;
    return narrow ? CW_TYPE_I32 : CW_TYPE_I64;
}

static size_t width(int flags) {
    return flags & MCA_BTL_ATOMIC_FLAG_32BIT ? sizeof(uint32_t) : sizeof(uint64_t);
}

static bool is_aligned(uint64_t address, int flags) { return address % width(flags) == 0; }

// Open MPI passes a 32-bit value in the low half of 64 bits.
static const void *value_in(const uint64_t *word, int flags) {
    bool second_half = (flags & MCA_BTL_ATOMIC_FLAG_32BIT) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    return (const char *)word + (second_half ? sizeof(uint32_t) : 0);
}

// `request` points to the copies that follow it.
struct late_atomic {
    struct retry retry;
    cw_atomic_request request;
    uint8_t key[CW_KEY_SIZE];
    uint64_t operand, expected;
};

static cw_status start_late_atomic(const struct retry *retry) {
    return cw_atomic(context, &((const struct late_atomic *)retry)->request, &retry->completion);
}

// osc/rdma releases a lock from the callback of a put, and if that is refused it makes progress until it is not.
// There can be no progress inside a callback, so such an atomic has to be kept.
__attribute__((cold)) static int start_later(const cw_atomic_request *request, size_t width,
                                             const cw_completion *completion) {
    struct late_atomic *atomic = retry_make(sizeof *atomic, start_late_atomic, completion);
    atomic->request = *request;
    atomic->request.key = memcpy(atomic->key, request->key, sizeof atomic->key);
    atomic->request.operand = memcpy(&atomic->operand, request->operand, width);
    atomic->request.expected = memcpy(&atomic->expected, request->expected, width);
    retry_add(&retry_atomics, &atomic->retry);
    return OPAL_SUCCESS;
}

// `request` has all but what follows from the other arguments.
static inline int start(cw_atomic_request *request, const handle_t *handle, int flags, uint64_t operand,
                        uint64_t expected, const cw_completion *completion) {
    if (request->op == NO_SUCH_OP || !is_aligned(request->remote, flags)) return OPAL_ERR_NOT_SUPPORTED;
    request->size = sizeof *request;
    request->flags = CW_REMOTE;
    request->type = type_for(request->op, flags);
    request->operand = value_in(&operand, flags);
    request->expected = value_in(&expected, flags);
    struct key key;
    key_take(&key, handle);
    request->key = key.bytes;
    cw_status status;
    do status = cw_atomic(context, request, completion);
    while (key_take_another(&key, status, request->remote, width(flags)));
    // After a refusal the caller would make progress. That is invalid only inside a callback.
    if (OPAL_UNLIKELY(status == CW_RETRY) && cw_progress(context) == CW_ERROR_INVALID)
        return start_later(request, width(flags), completion);
    return completion_answer(status, completion);
}

int atomic_apply(mca_btl_base_module_t *btl, endpoint_t *endpoint, uint64_t remote, handle_t *remote_handle,
                 mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data) {
    return atomic_fetch(btl, endpoint, NULL, remote, NULL, remote_handle, op, operand, flags, order, callback,
                        origin, data);
}

int atomic_fetch(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, mca_btl_base_atomic_op_t op,
                 uint64_t operand, int flags, int order UNUSED, mca_btl_base_rdma_completion_fn_t callback,
                 void *origin, void *data) {
    cw_atomic_request request = {.peer = endpoint->peer, .remote = remote, .op = translate(op, flags), .result = local};
    if (series_has_faulty_osc_rdma() && regions_lock_is_asked_again(endpoint, remote, op, operand) && local) {
        *(uint64_t *)local = 0;
        request.result = NULL;
    }
    cw_completion completion = completion_for(callback, endpoint, local, local_handle, origin, data);
    return start(&request, remote_handle, flags, operand, 0, &completion);
}

// The library's atomics are atomic against the CPU's, so this is safe beside those of peers.
static void compare_swap_here(void *word, uint64_t expected, uint64_t value, int flags, void *old) {
    if (flags & MCA_BTL_ATOMIC_FLAG_32BIT)
        *(uint32_t *)old = __sync_val_compare_and_swap((uint32_t *)word, (uint32_t)expected, (uint32_t)value);
    else
        *(uint64_t *)old = __sync_val_compare_and_swap((uint64_t *)word, expected, value);
}

int atomic_compare_swap(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint, void *local, uint64_t remote,
                        handle_t *local_handle, handle_t *remote_handle, uint64_t expected, uint64_t value,
                        int flags, int order UNUSED, mca_btl_base_rdma_completion_fn_t callback,
                        void *origin, void *data) {
    cw_completion completion = completion_for(callback, endpoint, local, local_handle, origin, data);
    // For memory that is mapped here, osc/rdma gives a local address, no handle and perhaps no endpoint.
    if (!remote_handle) {
        if (!is_aligned(remote, flags)) return OPAL_ERR_NOT_SUPPORTED;
        compare_swap_here((void *)remote, expected, value, flags, local);
        return completion_answer(CW_OK, &completion);
    }
    if (series_has_faulty_osc_rdma()) regions_lock_note_compare_swap(endpoint, remote, expected, value);
    cw_atomic_request request = {.peer = endpoint->peer, .remote = remote, .op = CW_ATOMIC_COMPARE_SWAP, .result = local};
    return start(&request, remote_handle, flags, value, expected, &completion);
}
