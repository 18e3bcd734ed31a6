// Probes, and matched probes, which claim their message.

#include "common/failure.h"
#include "communicator.h"
#include "pml.h"

_Static_assert(sizeof(void *) >= sizeof(uint64_t), "a message keeps its claim in a pointer");

// The message holds on to its communicator.
static ompi_message_t *make_message(ompi_communicator_t *comm, const cw_receipt *receipt, uint64_t claim) {
    ompi_message_t *message = OBJ_NEW(ompi_message_t);
    if (!message) failure_exit("cannot keep a probed message: out of memory");
    OBJ_RETAIN(comm);
    message->comm = comm;
    message->req_ptr = (void *)(uintptr_t)claim;
    message->peer = (int)receipt->word;
    message->count = receipt->length;
    return message;
}

// It claims what it finds unless `message` is null.
static cw_status look(const cw_match *match, ompi_communicator_t *comm, ompi_message_t **message,
                      ompi_status_public_t *status) {
    cw_receipt receipt = {.size = sizeof receipt};
    uint64_t claim;
    cw_status found = cw_match_probe(context, match, &receipt, message ? &claim : NULL);
    if (message) *message = found == CW_OK ? make_message(comm, &receipt, claim) : MPI_MESSAGE_NULL;
    if (found == CW_OK && status != MPI_STATUS_IGNORE) communicator_describe(&receipt, receipt.length, status);
    return found;
}

int pml_improbe(int source, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                ompi_status_public_t *status) {
    cw_match match = communicator_match(comm, source, tag);
    cw_status result = look(&match, comm, message, status);
    if (result == CW_RETRY) {
        context_poll();
        result = look(&match, comm, message, status);
    }
    *found = result == CW_OK;
    // A rank that has finished has simply sent no more.
    if (result >= 0 || result == CW_ERROR_PEER_CLOSED) return MPI_SUCCESS;
    return failure_of_call(result, "probe", match.peer);
}

int pml_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status) {
    cw_match match = communicator_match(comm, source, tag);
    cw_status result;
    for (size_t polls = 0; (result = look(&match, comm, message, status)) == CW_RETRY; polls++)
        context_wait_more(polls);
    return result == CW_OK ? MPI_SUCCESS : failure_of_call(result, "probe", match.peer);
}

int pml_iprobe(int source, int tag, ompi_communicator_t *comm, int *found, ompi_status_public_t *status) {
    return pml_improbe(source, tag, comm, found, NULL, status);
}

int pml_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return pml_mprobe(source, tag, comm, NULL, status);
}
