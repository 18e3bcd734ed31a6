// Calls Open MPI back from the words that `completion_for` stored.

#include "completion.h"

enum { CALLBACK, ENDPOINT, LOCAL, LOCAL_HANDLE, ORIGIN, DATA };

static int report(void *const *state) {
    return failure_report("access the memory of", ((endpoint_t *)state[ENDPOINT])->proc);
}

void completion_run(cw_context *from UNUSED, cw_status status, void *const *state) {
    if (!context) return;
    int result = status == CW_OK ? OPAL_SUCCESS : report(state);
    mca_btl_base_rdma_completion_fn_t callback = (mca_btl_base_rdma_completion_fn_t)state[CALLBACK];
    if (callback)
        callback(&module.base, state[ENDPOINT], state[LOCAL], state[LOCAL_HANDLE], state[ORIGIN],
                 state[DATA], result);
}

int completion_answer(cw_status status, const cw_completion *completion) {
    switch (status) {
    case CW_OK: completion_run(context, CW_OK, completion->state); return OPAL_SUCCESS;
    case CW_QUEUED: return OPAL_SUCCESS;
    case CW_RETRY: return OPAL_ERR_OUT_OF_RESOURCE;
    default: return report(completion->state);
    }
}
