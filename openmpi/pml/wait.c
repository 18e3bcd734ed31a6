// MPI_Wait and MPI_Waitall. Open MPI's own set up a hand-over between threads, and poll every component.
// These first poll the context for a short while, which is usually enough, and leave the rest to those.

#include "request.h"

static ompi_request_fns_t usual;

// Returns whether the request has succeeded within a short wait.
static inline bool soon_succeeds(const ompi_request_t *request) {
    ompi_request_type_t type = request->req_type;
    if (type != OMPI_REQUEST_PML && type != OMPI_REQUEST_NULL) return false;
    for (size_t polls = 0; !REQUEST_COMPLETE(request); polls++) {
        if (polls == CONTEXT_SHORT_WAIT) return false;
        context_poll();
    }
    opal_atomic_rmb();
    return request->req_status.MPI_ERROR == MPI_SUCCESS;
}

// Ends the wait for a request that has succeeded.
static inline void finish(ompi_request_t **request, ompi_status_public_t *status) {
    if (OPAL_UNLIKELY((*request)->req_persistent)) {
        usual.req_wait(request, status);
        return;
    }
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, (*request)->req_status, false);
    if ((*request)->req_type == OMPI_REQUEST_PML)
        request_free(request);
    else
        ompi_request_free(request);
}

FLATTENED static int wait_one(ompi_request_t **request, ompi_status_public_t *status) {
    if (!soon_succeeds(*request)) return usual.req_wait(request, status);
    finish(request, status);
    return MPI_SUCCESS;
}

FLATTENED static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses) {
    for (size_t i = 0; i < count; i++) {
        if (!soon_succeeds(requests[i])) return usual.req_wait_all(count, requests, statuses);
    }
    if (statuses == MPI_STATUSES_IGNORE) {
        for (size_t i = 0; i < count; i++) finish(&requests[i], MPI_STATUS_IGNORE);
        return MPI_SUCCESS;
    }
    for (size_t i = 0; i < count; i++) {
        finish(&requests[i], &statuses[i]);
        statuses[i].MPI_ERROR = MPI_SUCCESS;
    }
    return MPI_SUCCESS;
}

void wait_install(void) {
    usual = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
}

void wait_uninstall(void) { ompi_request_functions = usual; }
