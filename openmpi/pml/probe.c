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

struct probe {
    cw_match match;
    ompi_communicator_t *comm;
    // It claims what it finds unless this is null.
    ompi_message_t **message;
    ompi_status_public_t *status;
    cw_status result;
};

// Returns whether it has found a message or failed.
static bool look(void *argument) {
    struct probe *probe = argument;
    cw_receipt receipt = {.size = sizeof receipt};
    uint64_t claim;
    probe->result = cw_match_probe(context, &probe->match, &receipt, probe->message ? &claim : NULL);
    bool found = probe->result == CW_OK;
    if (probe->message) *probe->message = found ? make_message(probe->comm, &receipt, claim) : MPI_MESSAGE_NULL;
    if (found && probe->status != MPI_STATUS_IGNORE) communicator_describe(&receipt, receipt.length, probe->status);
    return probe->result != CW_RETRY;
}

int pml_improbe(int source, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                ompi_status_public_t *status) {
    struct probe probe = {communicator_match(comm, source, tag), comm, message, status, CW_RETRY};
    if (!look(&probe)) {
        opal_progress();
        look(&probe);
    }
    *found = probe.result == CW_OK;
    // A rank that has finished has simply sent no more.
    if (probe.result >= 0 || probe.result == CW_ERROR_PEER_CLOSED) return MPI_SUCCESS;
    return failure_of_call(probe.result, "probe", probe.match.peer);
}

int pml_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status) {
    struct probe probe = {communicator_match(comm, source, tag), comm, message, status, CW_RETRY};
    context_wait_until(look, &probe);
    return probe.result == CW_OK ? MPI_SUCCESS : failure_of_call(probe.result, "probe", probe.match.peer);
}

int pml_iprobe(int source, int tag, ompi_communicator_t *comm, int *found, ompi_status_public_t *status) {
    return pml_improbe(source, tag, comm, found, NULL, status);
}

int pml_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return pml_mprobe(source, tag, comm, NULL, status);
}
