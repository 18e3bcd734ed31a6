// The life of a request.

#include "request.h"

#include "common/failure.h"

static opal_free_list_t pool;

static void release(struct request *request) {
    if (OPAL_THREAD_ADD_FETCH32(&request->holders, -1) == 0) request_unmake(request);
}

static int on_free(ompi_request_t **base) {
    struct request *request = (struct request *)*base;
    *base = MPI_REQUEST_NULL;
    OMPI_REQUEST_FINI(&request->base);
    // Only this thread can add a holder.
    if (__atomic_load_n(&request->holders, __ATOMIC_ACQUIRE) == 1)
        request_unmake(request);
    else
        release(request);
    return OMPI_SUCCESS;
}

// The receive's completion says whether it was in time.
static int on_cancel(ompi_request_t *base, int complete UNUSED) {
    struct request *request = (struct request *)base;
    if (request->operation && !REQUEST_COMPLETE(base)) cw_cancel(context, request->operation);
    return OMPI_SUCCESS;
}

static void construct(struct request *request) {
    request->base.req_type = OMPI_REQUEST_PML;
    request->base.req_start = requests_start;
    request->base.req_free = on_free;
    request->base.req_cancel = on_cancel;
    request->receipt.size = sizeof request->receipt;
}

typedef struct request pml_corewire_request_t;
static OBJ_CLASS_INSTANCE(pml_corewire_request_t, ompi_request_t, construct, NULL);

int requests_open(void) {
    enum { AT_FIRST = 0, AT_MOST = -1, AT_A_TIME = 64 };
    OBJ_CONSTRUCT(&pool, opal_free_list_t);
    return opal_free_list_init(&pool, sizeof(struct request), opal_cache_line_size, OBJ_CLASS(pml_corewire_request_t),
                               0, 0, AT_FIRST, AT_MOST, AT_A_TIME, NULL, 0, NULL, NULL, NULL);
}

void requests_close(void) { OBJ_DESTRUCT(&pool); }

static inline struct request *make(ompi_communicator_t *comm, bool is_persistent) {
    struct request *request = (struct request *)opal_free_list_get(&pool);
    if (OPAL_UNLIKELY(!request)) failure_exit("cannot make a request: out of memory");
    OMPI_REQUEST_INIT(&request->base, is_persistent);
    OBJ_RETAIN(comm);
    request->base.req_mpi_object.comm = comm;
    request->base.req_status = ompi_status_empty;
    request->operation = 0;
    return request;
}

struct request *request_make(ompi_communicator_t *comm) {
    struct request *request = make(comm, false);
    request->base.req_state = OMPI_REQUEST_ACTIVE;
    request->holders = 2;
    return request;
}

void request_unmake(struct request *request) {
    if (request->base.req_persistent) OMPI_DATATYPE_RELEASE(request->arguments.type);
    OBJ_RELEASE(request->base.req_mpi_object.comm);
    opal_free_list_return(&pool, &request->base.super);
}

void request_complete(struct request *request, int error) {
    request->base.req_status.MPI_ERROR = error;
    ompi_request_complete(&request->base, true);
    release(request);
}

ompi_request_t *request_make_persistent(ompi_communicator_t *comm, void (*start)(struct request *),
                                        struct arguments arguments) {
    struct request *request = make(comm, true);
    OMPI_DATATYPE_RETAIN(arguments.type);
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
        request->base.req_status = ompi_status_empty;
        OPAL_THREAD_ADD_FETCH32(&request->holders, 1);
        request->start(request);
    }
    return OMPI_SUCCESS;
}
