// Makes and frees a communicator's routes. A rank of this job is connected to only when it is first named.

#include "communicator.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/failure.h"
#include "common/peers.h"

static LIST_HEAD(, mca_pml_comm_t) all;
static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;

static int route_count(const ompi_communicator_t *comm) { return ompi_group_size(comm->c_remote_group); }

static opal_proc_t *proc_at(ompi_communicator_t *comm, int rank) {
    return &ompi_comm_peer_lookup(comm, rank)->super;
}

static void release(struct mca_pml_comm_t *state) {
    if (--state->holders == 0) free(state);
}

static void on_index(cw_context *from UNUSED, cw_status status, void *const *state) {
    struct route *route = state[0];
    cw_receipt *receipt = state[1];
    if (status != CW_OK && context) failure_report("make a communicator with", peers_proc_of(route->peer));
    route->index = (uint32_t)receipt->word;
    atomic_store_explicit(&route->is_known, true, memory_order_release);
    free(receipt);
    release(state[2]);
}

// The members of a communicator that is made from a group alone have different indexes for it, so each tells the
// others its own, as the word of an empty message. No other message has the top bit set.
static void exchange_indexes(ompi_communicator_t *comm) {
    uint64_t bits = UINT64_C(1) << 63 | series_identity_of(comm);
    struct mca_pml_comm_t *state = comm->c_pml_comm;
    state->holders += route_count(comm);
    for (int rank = 0; rank < route_count(comm); rank++) {
        struct route *route = &state->routes[rank];
        route->peer = peers_find(proc_at(comm, rank));
        cw_receipt *receipt = malloc(sizeof *receipt);
        if (!receipt) failure_exit("cannot make a communicator: out of memory");
        *receipt = (cw_receipt){.size = sizeof *receipt};
        cw_match match = {.size = sizeof match, .peer = route->peer, .bits = bits};
        cw_completion done = {sizeof done, on_index, {route, receipt, state}};
        cw_status status = cw_match_send(context, route->peer, bits, series_index_of(comm), NULL, 0, NULL, 0, NULL);
        if (status >= 0) status = cw_match_receive(context, &match, NULL, 0, NULL, &done, receipt, NULL);
        if (status != CW_QUEUED) on_index(context, status, done.state);
    }
}

// No launcher tells of the death of another job's process, and it may finish before it is first named here.
static void connect_to_other_jobs(ompi_group_t *group) {
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        opal_proc_t *proc = &ompi_group_peer_lookup(group, rank)->super;
        if (proc->proc_name.jobid != OPAL_PROC_MY_NAME.jobid) peers_find(proc);
    }
}

int communicator_add(ompi_communicator_t *comm) {
    context_check_threads();
    struct mca_pml_comm_t *state = calloc(1, sizeof *state + route_count(comm) * sizeof *state->routes);
    if (!state) return OMPI_ERR_OUT_OF_RESOURCE;
    state->comm = comm;
    state->holders = 1;
    comm->c_pml_comm = state;
    pthread_mutex_lock(&all_lock);
    LIST_INSERT_HEAD(&all, state, link);
    pthread_mutex_unlock(&all_lock);
    if (OMPI_COMM_IS_DYNAMIC(comm)) connect_to_other_jobs(comm->c_remote_group);
    if (!series_index_is_agreed(comm)) exchange_indexes(comm);
    return OMPI_SUCCESS;
}

void communicator_find_route(ompi_communicator_t *comm, int rank) {
    struct route *route = &comm->c_pml_comm->routes[rank];
    if (series_index_is_agreed(comm)) {
        route->peer = peers_find(proc_at(comm, rank));
        route->index = series_index_of(comm);
        atomic_store_explicit(&route->is_known, true, memory_order_release);
    }
    context_wait(&route->is_known);
}

// Another communicator will have its index, and must not get the messages that this one never received.
static void discard_messages(const ompi_communicator_t *comm) {
    cw_match match = {.size = sizeof match,
                      .peer = CW_ANY_PEER,
                      .bits = communicator_bits(series_index_of(comm), 0),
                      .ignore = UINT32_MAX};
    cw_receipt receipt = {.size = sizeof receipt};
    for (uint64_t claim; cw_match_probe(context, &match, &receipt, &claim) == CW_OK;) cw_cancel(context, claim);
}

int communicator_remove(ompi_communicator_t *comm) {
    struct mca_pml_comm_t *state = comm->c_pml_comm;
    discard_messages(comm);
    pthread_mutex_lock(&all_lock);
    LIST_REMOVE(state, link);
    pthread_mutex_unlock(&all_lock);
    comm->c_pml_comm = NULL;
    release(state);
    return OMPI_SUCCESS;
}

static bool has(ompi_group_t *group, const opal_proc_t *proc) {
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        if (&ompi_group_peer_lookup(group, rank)->super == proc) return true;
    }
    return false;
}

bool communicator_any_has(const opal_proc_t *proc) {
    bool found = false;
    struct mca_pml_comm_t *state;
    pthread_mutex_lock(&all_lock);
    LIST_FOREACH(state, &all, link) {
        found = found || has(state->comm->c_local_group, proc) || has(state->comm->c_remote_group, proc);
    }
    pthread_mutex_unlock(&all_lock);
    return found;
}
