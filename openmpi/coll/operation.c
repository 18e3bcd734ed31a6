#include "operation.h"

#include <ompi/mca/coll/base/coll_base_util.h>
#include <stdio.h>

#include "common/failure.h"

__attribute__((cold)) static int report_mismatch(const char *reason) {
    fprintf(stderr,
            "corewire: rank %u: a collective's arguments do not match as MPI requires: %s. "
            "Open MPI's own collectives may forgive that: run with `--mca coll ^corewire`\n",
            OPAL_PROC_MY_NAME.vpid, reason);
    return MPI_ERR_TRUNCATE;
}

// Open MPI has checked each rank's own arguments, so those that the library finds invalid do not match others.
static int error_of(cw_status status) {
    if (OPAL_LIKELY(status == CW_OK)) return OMPI_SUCCESS;
    if (status == CW_ERROR_INVALID) return report_mismatch(cw_last_error());
    return failure_of_call(status, "end a collective", CW_ANY_PEER);
}

// The other ranks would wait for a collective that this one has not started, so theirs have to fail too.
static int give_up(cw_group group, int error) {
    cw_group_break(context, group);
    return error;
}

int operation_refuse(cw_group group) {
    return give_up(group, report_mismatch("this rank's input and output have parts of different lengths"));
}

static void unstage(stages_t stages, int error) {
    if (stages.input) stage_free(stages.input);
    if (!stages.output) return;
    if (!error) stage_drain(stages.output);
    stage_free(stages.output);
}

static inline int conclude(cw_group group, stages_t stages, int error) {
    if (OPAL_UNLIKELY(stages.input || stages.output)) unstage(stages, error);
    return OPAL_UNLIKELY(error) ? give_up(group, error) : OMPI_SUCCESS;
}

struct waiting {
    cw_group group;
    cw_status status;
};

static bool has_ended(void *argument) {
    struct waiting *waiting = argument;
    return (waiting->status = cw_group_check(context, waiting->group)) != CW_QUEUED;
}

int operation_wait(cw_group group, const cw_collective *collective, stages_t stages) {
    struct waiting waiting = {group, cw_collect(context, group, collective, NULL)};
    // Only a poll in which something happens can end it, unless another thread does, which a long wait sees.
    for (size_t polls = 0; waiting.status == CW_QUEUED; polls++) {
        if (OPAL_UNLIKELY(polls == CONTEXT_SHORT_WAIT))
            context_wait_long(has_ended, &waiting);
        else if (context_poll())
            has_ended(&waiting);
    }
    return conclude(group, stages, error_of(waiting.status));
}

static void release(ompi_request_t *request) {
    OBJ_RELEASE(request->req_mpi_object.comm);
    OMPI_REQUEST_FINI(request);
    OBJ_RELEASE(request);
}

// MPI lets a collective's request be neither freed nor cancelled while it is under way.
static int free_request(ompi_request_t **handle) {
    if (!REQUEST_COMPLETE(*handle)) return MPI_ERR_REQUEST;
    release(*handle);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *request UNUSED, int is_complete UNUSED) { return MPI_ERR_REQUEST; }

static void on_end(cw_context *from UNUSED, cw_status status, void *const *state) {
    if (!context) return;
    ompi_request_t *request = state[0];
    request->req_status.MPI_ERROR = error_of(status);
    unstage((stages_t){state[1], state[2]}, request->req_status.MPI_ERROR);
    ompi_request_complete(request, true);
}

static ompi_request_t *acquire(ompi_communicator_t *comm) {
    // Open MPI takes any non-blocking collective's request for one of this class, and keeps the arguments in it.
    ompi_request_t *request = (ompi_request_t *)OBJ_NEW(ompi_coll_base_nbc_request_t);
    if (!request) failure_exit("cannot start a collective: out of memory");
    OMPI_REQUEST_INIT(request, false);
    request->req_type = OMPI_REQUEST_COLL;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_free = free_request;
    request->req_cancel = cancel_request;
    // An error goes to its handler, although the program may have freed it.
    request->req_mpi_object.comm = comm;
    OBJ_RETAIN(comm);
    return request;
}

int operation_start(cw_group group, const cw_collective *collective, stages_t stages, ompi_communicator_t *comm,
                    ompi_request_t **handle) {
    ompi_request_t *request = acquire(comm);
    const cw_completion completion = {sizeof completion, on_end, {request, stages.input, stages.output}};
    cw_status status = cw_collect(context, group, collective, &completion);
    if (status == CW_QUEUED) {
        *handle = request;
        return OMPI_SUCCESS;
    }
    release(request);
    operation_skip(handle);
    return conclude(group, stages, error_of(status));
}
