// Put, get and flush. Completion is always remote, because ob1 tells the target from a put's callback.

#include "completion.h"
#include "device.h"
#include "ob1.h"

static cw_transfer describe(const endpoint_t *endpoint, void *local, uint64_t remote, const handle_t *handle,
                            size_t length) {
    return (cw_transfer){.size = sizeof(cw_transfer),
                         .peer = endpoint->peer,
                         .flags = CW_REMOTE,
                         .key = handle->key,
                         .remote = remote,
                         .local = local,
                         .length = length};
}

int transfer_put(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, size_t length, int flags UNUSED,
                 int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data) {
    cw_transfer transfer = describe(endpoint, local, remote, remote_handle, length);
    cw_completion completion = completion_for(callback, endpoint, local, local_handle, origin, data);
    if (OPAL_UNLIKELY(series_is_on_device(local))) return device_put(&transfer, &completion);
    return completion_answer(cw_put(context, &transfer, &completion), &completion);
}

int transfer_get(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, size_t length, int flags UNUSED,
                 int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data) {
    cw_transfer transfer = describe(endpoint, local, remote, remote_handle, length);
    cw_completion completion = completion_for(callback, endpoint, local, local_handle, origin, data);
    if (local_handle == &ob1_receive_handle) {
        // ob1 takes the whole for done, and then reports the truncation itself.
        transfer.length = ob1_room(local, remote, remote_handle, length);
        if (transfer.length == 0) return completion_answer(CW_OK, &completion);
    }
    if (OPAL_UNLIKELY(series_is_on_device(local))) return device_get(&transfer, &completion);
    return completion_answer(cw_get(context, &transfer, &completion), &completion);
}

int transfer_flush(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint) {
    // A rank that polls its own window makes no call but this, and its peers' operations need its progress.
    do {
        context_progress();
        module_progress();
    } while (deferred_count > 0 || device_gets > 0);
    cw_status status = cw_flush(context, endpoint ? endpoint->peer : CW_ALL_PEERS);
    return status == CW_OK ? OPAL_SUCCESS : failure_report("flush", NULL);
}
