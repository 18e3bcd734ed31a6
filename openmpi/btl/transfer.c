// Put, get and flush. Completion is always remote, because ob1 tells the target from a put's callback.

#include "completion.h"
#include "device.h"
#include "key.h"
#include "ob1.h"
#include "regions_lock.h"
#include "retry.h"

static cw_transfer describe(const endpoint_t *endpoint, void *local, uint64_t remote, size_t length) {
    return (cw_transfer){.size = sizeof(cw_transfer),
                         .peer = endpoint->peer,
                         .flags = CW_REMOTE,
                         .remote = remote,
                         .local = local,
                         .length = length};
}

typedef cw_status start_t(const cw_transfer *transfer, const cw_completion *completion);

static cw_status put(const cw_transfer *transfer, const cw_completion *completion) {
    return OPAL_UNLIKELY(series_is_on_device(transfer->local)) ? device_put(transfer, completion)
                                                               : cw_put(context, transfer, completion);
}

static cw_status get(const cw_transfer *transfer, const cw_completion *completion) {
    return OPAL_UNLIKELY(series_is_on_device(transfer->local)) ? device_get(transfer, completion)
                                                               : cw_get(context, transfer, completion);
}

static inline int start_in_window(start_t *start, cw_transfer transfer, const handle_t *handle,
                                  const cw_completion *completion) {
    struct key key;
    key_take(&key, handle);
    transfer.key = key.bytes;
    cw_status status;
    do status = start(&transfer, completion);
    while (key_take_another(&key, status, transfer.remote, transfer.length));
    return completion_answer(status, completion);
}

int transfer_put(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, size_t length, int flags UNUSED,
                 int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data) {
    cw_completion completion = completion_for(callback, endpoint, local, local_handle, origin, data);
    return start_in_window(put, describe(endpoint, local, remote, length), remote_handle, &completion);
}

int transfer_get(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, size_t length, int flags UNUSED,
                 int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data) {
    cw_transfer transfer = describe(endpoint, local, remote, length);
    cw_completion completion = completion_for(callback, endpoint, local, local_handle, origin, data);
    if (local_handle != &ob1_receive_handle) {
        if (series_has_faulty_osc_rdma()) regions_lock_note_get(endpoint, remote, length);
        return start_in_window(get, transfer, remote_handle, &completion);
    }

    // ob1 takes the whole for done, and then reports the truncation itself.
    transfer.length = ob1_room(local, remote, remote_handle, length);
    transfer.key = remote_handle->key;
    return completion_answer(transfer.length ? get(&transfer, &completion) : CW_OK, &completion);
}

int transfer_flush(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint) {
    // A rank that polls its own window makes no call but this, and its peers' operations need its progress.
    do {
        context_progress();
        module_progress();
    } while (retry_is_pending(&retry_atomics) || device_gets > 0);
    cw_status status = cw_flush(context, endpoint ? endpoint->peer : CW_ALL_PEERS);
    return status == CW_OK ? OPAL_SUCCESS : failure_report("flush", NULL);
}
