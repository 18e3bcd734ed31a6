// The request of a send or a receive that outlasts its call.

#ifndef PML_COREWIRE_REQUEST_H
#define PML_COREWIRE_REQUEST_H

#include "common/datatype.h"
#include "pml.h"

// What a send or a receive was given.
struct arguments {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
    int rank, tag;
    send_mode_t mode;
};

struct request {
    // It holds on to its communicator, whose index must not be used again while a receive is posted.
    ompi_request_t base;
    // The program, until it frees the request, and the operation, until it ends. Either may be first, on any thread.
    volatile int32_t holders;
    _Atomic uint8_t cancelling;
    // A receive's number for `cw_cancel`. A send has 0, and cannot be cancelled.
    uint64_t operation;
    cw_receipt receipt;
    struct request *next_spare;

    // Only a persistent request has these. It holds on to its datatype.
    void (*start)(struct request *request);
    struct arguments arguments;
};

int requests_open(void);
void requests_close(void);

// A request for an operation that is about to start.
struct request *request_take(ompi_communicator_t *comm);

// The one that this thread will take next, unless it makes progress or frees a request first. An operation may be given
// it, and may even end it, before that.
struct request *request_next(void);

// Ends its operation. The rest of the status has been filled in.
void request_complete(struct request *request, int error);

// What MPI_Request_free does.
int request_free(ompi_request_t **request);

// For a receive that the library has given up: it stays pending until it is cancelled.
void request_await_cancel(struct request *request);

ompi_request_t *request_make_persistent(ompi_communicator_t *comm, void (*start)(struct request *),
                                        struct arguments arguments);
int requests_start(size_t count, ompi_request_t **requests);

#endif
