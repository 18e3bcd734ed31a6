// The life of a request.

#include "request.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/failure.h"

enum { MOST_SPARES = 16384 };

// Each thread keeps the requests that it has freed. A shared list would take an atomic instruction, and one of those
// just after a send waits until the message's cache line has been fetched.
struct spares {
    struct request *first;
    size_t count;
};

static pthread_key_t spares_key;
// For a program whose threads take turns.
static struct spares sole_spares;

static void unmake(struct request *request);

static void release(struct request *request) {
    if (OPAL_THREAD_ADD_FETCH32(&request->holders, -1) == 0) unmake(request);
}

int request_free(ompi_request_t **base) {
    struct request *request = (struct request *)*base;
    *base = MPI_REQUEST_NULL;
    OMPI_REQUEST_FINI(&request->base);
    // Only this thread can add a holder.
    if (__atomic_load_n(&request->holders, __ATOMIC_ACQUIRE) == 1)
        unmake(request);
    else
        release(request);
    return OMPI_SUCCESS;
}

enum { CANCEL_ASKED = 1, ONLY_CANCEL_LEFT = 2 };

// Whichever of the two comes second ends the receive.
static void approach_cancel(struct request *request, uint8_t step) {
    if (atomic_fetch_or(&request->cancelling, step) != (step ^ (CANCEL_ASKED | ONLY_CANCEL_LEFT))) return;
    request->base.req_status = ompi_status_empty;
    request->base.req_status._cancelled = true;
    request_complete(request, MPI_SUCCESS);
}

void request_await_cancel(struct request *request) { approach_cancel(request, ONLY_CANCEL_LEFT); }

// The receive's completion says whether it was in time.
static int on_cancel(ompi_request_t *base, int complete UNUSED) {
    struct request *request = (struct request *)base;
    if (REQUEST_COMPLETE(base)) return OMPI_SUCCESS;
    if (request->operation) cw_cancel(context, request->operation);
    approach_cancel(request, CANCEL_ASKED);
    return OMPI_SUCCESS;
}

static void construct(struct request *request) {
    request->base.req_type = OMPI_REQUEST_PML;
    request->base.req_start = requests_start;
    request->base.req_free = request_free;
    request->base.req_cancel = on_cancel;
    request->receipt.size = sizeof request->receipt;
}

typedef struct request pml_corewire_request_t;
static OBJ_CLASS_INSTANCE(pml_corewire_request_t, ompi_request_t, construct, NULL);

static void free_spares(struct spares *spares) {
    for (struct request *request; (request = spares->first); spares->count--) {
        spares->first = request->next_spare;
        OBJ_RELEASE(request);
    }
}

static void on_thread_exit(void *spares) {
    free_spares(spares);
    free(spares);
}

__attribute__((cold, noreturn)) static void lack_memory(void) { failure_exit("cannot make a request: out of memory"); }

static struct spares *threads_spares(void) {
    struct spares *spares = pthread_getspecific(spares_key);
    if (OPAL_LIKELY(spares)) return spares;
    if (!(spares = calloc(1, sizeof *spares)) || pthread_setspecific(spares_key, spares)) lack_memory();
    return spares;
}

static inline struct spares *own_spares(void) { return opal_using_threads() ? threads_spares() : &sole_spares; }

int requests_open(void) { return pthread_key_create(&spares_key, on_thread_exit) ? OMPI_ERROR : OMPI_SUCCESS; }

void requests_close(void) {
    free_spares(&sole_spares);
    on_thread_exit(threads_spares());
    pthread_key_delete(spares_key);
}

// A spare is ready for an operation.
static inline void add_spare(struct spares *spares, struct request *request) {
    OMPI_REQUEST_INIT(&request->base, false);
    request->base.req_state = OMPI_REQUEST_ACTIVE;
    request->base.req_status.MPI_ERROR = MPI_SUCCESS;
    request->holders = 2;
    request->operation = 0;
    atomic_init(&request->cancelling, 0);
    request->next_spare = spares->first;
    spares->first = request;
    spares->count++;
}

__attribute__((cold, noinline)) static void make_spare(struct spares *spares) {
    struct request *request = OBJ_NEW(pml_corewire_request_t);
    if (!request) lack_memory();
    add_spare(spares, request);
}

static inline struct spares *some_spares(void) {
    struct spares *spares = own_spares();
    if (OPAL_UNLIKELY(!spares->first)) make_spare(spares);
    return spares;
}

struct request *request_next(void) { return some_spares()->first; }

struct request *request_take(ompi_communicator_t *comm) {
    struct spares *spares = some_spares();
    struct request *request = spares->first;
    spares->first = request->next_spare;
    spares->count--;
    OBJ_RETAIN(comm);
    request->base.req_mpi_object.comm = comm;
    return request;
}

static void unmake(struct request *request) {
    if (request->base.req_persistent) OMPI_DATATYPE_RELEASE(request->arguments.type);
    OBJ_RELEASE(request->base.req_mpi_object.comm);
    struct spares *spares = own_spares();
    if (OPAL_LIKELY(spares->count < MOST_SPARES))
        add_spare(spares, request);
    else
        OBJ_RELEASE(request);
}

void request_complete(struct request *request, int error) {
    request->base.req_status.MPI_ERROR = error;
    ompi_request_complete(&request->base, true);
    release(request);
}

ompi_request_t *request_make_persistent(ompi_communicator_t *comm, void (*start)(struct request *),
                                        struct arguments arguments) {
    struct request *request = request_take(comm);
    OMPI_REQUEST_INIT(&request->base, true);
    OMPI_DATATYPE_RETAIN(arguments.type);
    request->base.req_status = ompi_status_empty;
    request->holders = 1;
    request->start = start;
    request->arguments = arguments;
    return &request->base;
}

int requests_start(size_t count, ompi_request_t **requests) {
    for (size_t i = 0; i < count; i++) {
        if (!requests[i] || requests[i]->req_type != OMPI_REQUEST_PML) continue;
        struct request *request = (struct request *)requests[i];
        if (!REQUEST_COMPLETE(&request->base)) return MPI_ERR_REQUEST;
        request->base.req_complete = REQUEST_PENDING;
        request->base.req_state = OMPI_REQUEST_ACTIVE;
        request->base.req_status.MPI_ERROR = MPI_SUCCESS;
        atomic_init(&request->cancelling, 0);
        OPAL_THREAD_ADD_FETCH32(&request->holders, 1);
        request->start(request);
    }
    return OMPI_SUCCESS;
}
