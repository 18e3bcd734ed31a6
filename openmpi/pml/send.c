// Sends in each mode: blocking, not blocking and persistent. A ready send is a standard one.

#include "common/failure.h"
#include "communicator.h"
#include "request.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

// The library learns of returned credit only as it makes progress, which a run of sends that end at once would never
// do. This many of the longest use a quarter of a peer's credit.
enum { SENDS_BETWEEN_POLLS = 32 };

// The words of a send's completion.
enum { WAITER, PACKER, PEER };

struct envelope {
    cw_peer peer;
    uint64_t bits, word;
};

// Begins every send, and may make progress.
static inline struct envelope address(ompi_communicator_t *comm, int destination, int tag) {
    static atomic_uint sends;
    if (OPAL_UNLIKELY(context_count(&sends) % SENDS_BETWEEN_POLLS == 0)) context_progress();
    const struct route *route = communicator_route(comm, destination);
    return (struct envelope){route->peer, communicator_bits(route->index, tag), (uint64_t)comm->c_my_rank};
}

static inline cw_status post(struct envelope to, const struct data *data, uint32_t flags, const cw_completion *done) {
    return cw_match_send(context, to.peer, to.bits, to.word, data->start, data->length, data->layout, flags, done);
}

// Returns the error code of a send that has ended.
static inline int finish(cw_status status, void *const *state) {
    datatype_release(state[PACKER]);
    return OPAL_LIKELY(status == CW_OK) ? MPI_SUCCESS
                                        : failure_of_call(status, "send to", (cw_peer)(uintptr_t)state[PEER]);
}

typedef void on_sent_t(cw_context *from, cw_status status, void *const *state);

// What `start` returns if the callback is still to come. No error code has this value.
enum { UNDER_WAY = INT32_MAX };

// It makes no progress.
static inline int start(const struct arguments *send, struct envelope to, on_sent_t *callback, void *waiter) {
    struct data data;
    datatype_describe(&data, send->buffer, send->count, send->type, SENDING);
    cw_completion done = {sizeof done, callback, {waiter, data.packer, (void *)(uintptr_t)to.peer}};
    cw_status status = post(to, &data, send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? CW_SEND_SYNCHRONOUS : 0, &done);
    return status == CW_QUEUED ? UNDER_WAY : finish(status, done.state);
}

// No call is left to hear of a failure.
static void on_copy_sent(cw_context *from UNUSED, cw_status status, void *const *state) {
    if (!context) return;
    finish(status, state);
    mca_pml_base_bsend_request_free(state[WAITER]);
}

// Only a message that has to wait takes room in the buffer that the program has attached.
__attribute__((noinline)) static int send_buffered(const struct arguments *send, struct envelope to) {
    struct data data;
    datatype_describe(&data, send->buffer, send->count, send->type, SENDING);
    cw_status status = post(to, &data, CW_SEND_NO_QUEUE, NULL);
    datatype_release(data.packer);
    if (status == CW_OK || status == CW_QUEUED) return MPI_SUCCESS;

    // Earlier copies give their room back during progress.
    context_progress();
    void *copy = mca_pml_base_bsend_request_alloc_buf(data.length);
    if (!copy) return MPI_ERR_BUFFER;
    datatype_pack(send->buffer, send->count, send->type, copy);
    struct arguments packed = {copy, data.length, MPI_PACKED, send->rank, send->tag, MCA_PML_BASE_SEND_STANDARD};
    int result = start(&packed, to, on_copy_sent, copy);
    if (result == UNDER_WAY) return MPI_SUCCESS;
    mca_pml_base_bsend_request_free(copy);
    return result;
}

static inline int start_any(const struct arguments *send, struct envelope to, on_sent_t *callback, void *waiter) {
    return OPAL_UNLIKELY(send->mode == MCA_PML_BASE_SEND_BUFFERED) ? send_buffered(send, to)
                                                                   : start(send, to, callback, waiter);
}

struct blocked {
    atomic_bool is_done;
    int result;
};

static void on_blocking_sent(cw_context *from UNUSED, cw_status status, void *const *state) {
    struct blocked *blocked = state[WAITER];
    blocked->result = finish(status, state);
    atomic_store_explicit(&blocked->is_done, true, memory_order_release);
}

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag, send_mode_t mode,
             ompi_communicator_t *comm) {
    struct blocked blocked = {.is_done = false};
    struct arguments send = {(void *)buffer, count, type, destination, tag, mode};
    int result = start_any(&send, address(comm, destination, tag), on_blocking_sent, &blocked);
    if (OPAL_LIKELY(result != UNDER_WAY)) return result;
    context_wait(&blocked.is_done);
    return blocked.result;
}

static void end(struct request *request, int result) {
    request->base.req_status = ompi_status_empty;
    request_complete(request, result);
}

static void on_request_sent(cw_context *from UNUSED, cw_status status, void *const *state) {
    if (context) end(state[WAITER], finish(status, state));
}

int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag, send_mode_t mode,
              ompi_communicator_t *comm, ompi_request_t **request) {
    // Most sends end at once, and then touch no request.
    struct arguments send = {(void *)buffer, count, type, destination, tag, mode};
    struct envelope to = address(comm, destination, tag);
    int result = start_any(&send, to, on_request_sent, request_next());
    *request = result == UNDER_WAY ? &request_take(comm)->base : &ompi_request_empty;
    return result == UNDER_WAY ? MPI_SUCCESS : result;
}

static void start_persistent(struct request *request) {
    const struct arguments *send = &request->arguments;
    struct envelope to = address(request->base.req_mpi_object.comm, send->rank, send->tag);
    int result = start_any(send, to, on_request_sent, request);
    if (result != UNDER_WAY) end(request, result);
}

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag,
                   send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request) {
    struct arguments send = {(void *)buffer, count, type, destination, tag, mode};
    *request = request_make_persistent(comm, start_persistent, send);
    return MPI_SUCCESS;
}
