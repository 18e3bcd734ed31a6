// Receives, by envelope or of a message that a probe has claimed: blocking, not blocking and persistent.

#include "common/failure.h"
#include "communicator.h"
#include "request.h"

// The words of a receive's completion.
enum { WAITER, PACKER, PEER, CAPACITY };

// Fills in the status of a receive that has ended, and returns its error code.
static inline int finish(cw_status status, void *const *state, const cw_receipt *receipt,
                         ompi_status_public_t *result) {
    datatype_release(state[PACKER]);
    if (OPAL_LIKELY(status == CW_OK)) {
        communicator_describe(receipt, receipt->length, result);
        return MPI_SUCCESS;
    }
    if (status == CW_ERROR_TRUNCATED) {
        communicator_describe(receipt, (uintptr_t)state[CAPACITY], result);
        return MPI_ERR_TRUNCATE;
    }
    OMPI_COPY_STATUS(result, ompi_status_empty, false);
    result->_cancelled = status == CW_ERROR_CANCELLED;
    if (result->_cancelled) return MPI_SUCCESS;
    cw_peer named = (cw_peer)(uintptr_t)state[PEER];
    return failure_of_call(status, "receive from", named == CW_ANY_PEER ? receipt->peer : named);
}

// The callback runs exactly once: here, if the message has come.
static inline void start(const cw_match *match, void *buffer, size_t count, ompi_datatype_t *type,
                         void (*callback)(cw_context *, cw_status, void *const *), void *waiter,
                         cw_receipt *receipt, uint64_t *operation) {
    struct data data;
    datatype_describe(&data, buffer, count, type, RECEIVING);
    cw_completion done = {
        sizeof done, callback, {waiter, data.packer, (void *)(uintptr_t)match->peer, (void *)data.length}};
    cw_status status =
        cw_match_receive(context, match, data.start, data.length, data.layout, &done, receipt, operation);
    if (status != CW_QUEUED) callback(context, status, done.state);
}

struct blocked {
    atomic_bool is_done;
    int result;
    cw_receipt receipt;
    ompi_status_public_t *status;
};

static void on_blocking_received(cw_context *from UNUSED, cw_status status, void *const *state) {
    struct blocked *blocked = state[WAITER];
    ompi_status_public_t ignored;
    blocked->result = finish(status, state, &blocked->receipt, blocked->status ? blocked->status : &ignored);
    atomic_store_explicit(&blocked->is_done, true, memory_order_release);
}

static inline int receive_and_wait(const cw_match *match, void *buffer, size_t count, ompi_datatype_t *type,
                                   ompi_status_public_t *status) {
    struct blocked blocked = {.receipt = {.size = sizeof(cw_receipt), .peer = CW_ANY_PEER}, .status = status};
    start(match, buffer, count, type, on_blocking_received, &blocked, &blocked.receipt, NULL);
    context_wait(&blocked.is_done);
    return blocked.result;
}

FLATTENED static void on_request_received(cw_context *from UNUSED, cw_status status, void *const *state) {
    struct request *request = state[WAITER];
    if (!context) return;
    // A rank that has finished has simply sent no more, and the program may still cancel the receive.
    if (OPAL_UNLIKELY(status == CW_ERROR_PEER_CLOSED) && request->receipt.peer == CW_ANY_PEER) {
        datatype_release(state[PACKER]);
        return request_await_cancel(request);
    }
    request_complete(request, finish(status, state, &request->receipt, &request->base.req_status));
}

static inline ompi_request_t *receive_into(struct request *request, const cw_match *match, void *buffer,
                                           size_t count, ompi_datatype_t *type) {
    request->receipt.peer = CW_ANY_PEER;
    start(match, buffer, count, type, on_request_received, request, &request->receipt, &request->operation);
    return &request->base;
}

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm,
             ompi_status_public_t *status) {
    cw_match match = communicator_match(comm, source, tag);
    // Another thread may free the communicator, whose index must not be used again while the receive is posted.
    OBJ_RETAIN(comm);
    int result = receive_and_wait(&match, buffer, count, type, status);
    OBJ_RELEASE(comm);
    return result;
}

FLATTENED int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm,
              ompi_request_t **request) {
    cw_match match = communicator_match(comm, source, tag);
    *request = receive_into(request_take(comm), &match, buffer, count, type);
    return MPI_SUCCESS;
}

static void start_persistent(struct request *request) {
    const struct arguments *receive = &request->arguments;
    cw_match match = communicator_match(request->base.req_mpi_object.comm, receive->rank, receive->tag);
    receive_into(request, &match, receive->buffer, receive->count, receive->type);
}

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                   ompi_communicator_t *comm, ompi_request_t **request) {
    struct arguments receive = {.buffer = buffer, .count = count, .type = type, .rank = source, .tag = tag};
    *request = request_make_persistent(comm, start_persistent, receive);
    return MPI_SUCCESS;
}

static cw_match match_claimed(const ompi_message_t *message) {
    return (cw_match){.size = sizeof(cw_match), .peer = CW_ANY_PEER, .claim = (uintptr_t)message->req_ptr};
}

static void end_message(ompi_message_t **message) {
    OBJ_RELEASE((*message)->comm);
    int fortran_handle = (*message)->m_f_to_c_index;
    if (fortran_handle != MPI_UNDEFINED) opal_pointer_array_set_item(&ompi_message_f_to_c_table, fortran_handle, NULL);
    OBJ_RELEASE(*message);
    *message = MPI_MESSAGE_NULL;
}

int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_status_public_t *status) {
    cw_match match = match_claimed(*message);
    int result = receive_and_wait(&match, buffer, count, type, status);
    end_message(message);
    return result;
}

static bool is_complete(void *request) { return REQUEST_COMPLETE((ompi_request_t *)request); }

int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
               ompi_request_t **request) {
    cw_match match = match_claimed(*message);
    ompi_communicator_t *comm = (*message)->comm;
    *request = receive_into(request_take(comm), &match, buffer, count, type);
    // A rank's message to itself waits for nobody, and programs count on one test to end its receive, as under ob1.
    if (OMPI_COMM_IS_INTRA(comm) && (*message)->peer == comm->c_my_rank) context_wait_until(is_complete, *request);
    end_message(message);
    return MPI_SUCCESS;
}
