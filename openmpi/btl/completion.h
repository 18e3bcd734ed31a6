// The end of a put, a get or an atomic. Open MPI expects its callback whether or not the operation was
// queued.

#ifndef BTL_COREWIRE_COMPLETION_H
#define BTL_COREWIRE_COMPLETION_H

#include "module.h"

void completion_run(cw_context *from, cw_status status, void *const *state);

// The arguments are the callback, which may be null, and what it is to be given.
static inline cw_completion completion_for(mca_btl_base_rdma_completion_fn_t callback, endpoint_t *endpoint,
                                           void *local, handle_t *local_handle, void *origin, void *data) {
    return (cw_completion){sizeof(cw_completion),
                           completion_run,
                           {(void *)callback, endpoint, local, local_handle, origin, data}};
}

// Turns what the library answered to an operation into what Open MPI is to be answered.
int completion_answer(cw_status status, const cw_completion *completion);

#endif
