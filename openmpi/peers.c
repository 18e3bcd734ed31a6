// Peers: the exchange of addresses, an endpoint for each process that Open MPI names, and their deaths.
// A connect is one-sided, so Open MPI may add a peer at any time, from any job, and after hearing from it.

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "module.h"

// Searched only when a peer dies.
static struct endpoints known;
static pthread_mutex_t known_lock = PTHREAD_MUTEX_INITIALIZER;

static opal_proc_t *proc_of(cw_peer peer) {
    opal_proc_t *proc = NULL;
    endpoint_t *endpoint;
    pthread_mutex_lock(&known_lock);
    LIST_FOREACH(endpoint, &known, link) {
        if (endpoint->peer == peer) proc = endpoint->proc;
    }
    pthread_mutex_unlock(&known_lock);
    return proc;
}

// Asked of the library, since processes on one host may share no memory.
static bool is_on_network(cw_peer peer) {
    char path[sizeof "self:"] = "";
    cw_describe_peer(module.context, peer, path, sizeof path);
    return strncmp(path, "shm:", strlen("shm:")) && strcmp(path, "self:");
}

static endpoint_t *remember(cw_peer peer, opal_proc_t *proc) {
    endpoint_t *endpoint = malloc(sizeof *endpoint);
    if (!endpoint) failure_exit("cannot add a peer: out of memory");
    *endpoint = (endpoint_t){.peer = peer, .proc = proc, .on_network = is_on_network(peer)};
    pthread_mutex_lock(&known_lock);
    LIST_INSERT_HEAD(&known, endpoint, link);
    pthread_mutex_unlock(&known_lock);
    return endpoint;
}

static void forget(endpoint_t *endpoint) {
    pthread_mutex_lock(&known_lock);
    LIST_REMOVE(endpoint, link);
    pthread_mutex_unlock(&known_lock);
    free(endpoint);
}

static void on_peer(cw_context *context UNUSED, cw_peer peer, uint32_t event, cw_status status,
                    void *arg UNUSED) {
    if (event != CW_PEER_FAILED || status == CW_ERROR_PEER_CLOSED || !module.context) return;
    opal_proc_t *proc = proc_of(peer);
    if (proc) failure_report("go on without", proc);
}

void peers_open(void) {
    const void *address;
    size_t length;
    if (cw_on_peer(module.context, on_peer, NULL) || cw_address(module.context, &address, &length))
        failure_exit("cannot start: %s", cw_last_error());

    int result;
    OPAL_MODEX_SEND(result, SERIES_GLOBAL_SCOPE, &mca_btl_corewire_component.btl_version, (void *)address,
                    length);
    if (result != OPAL_SUCCESS) failure_exit("cannot publish its address: error %d from PMIx", result);
}

void peers_close(void) {
    while (!LIST_EMPTY(&known)) forget(LIST_FIRST(&known));
}

static cw_status connect_to(opal_proc_t *proc, cw_peer *peer) {
    if (proc == opal_proc_local_get()) {
        *peer = (cw_peer)cw_rank(module.context);
        return CW_OK;
    }
    uint8_t *address = NULL;
    size_t length = 0;
    int result;
    OPAL_MODEX_RECV(result, &mca_btl_corewire_component.btl_version, &proc->proc_name, &address, &length);
    if (result != OPAL_SUCCESS)
        failure_exit("cannot reach rank %u: it has no corewire address (start every job with the component)",
                     proc->proc_name.vpid);
    cw_status status = cw_connect(module.context, address, length, peer);
    free(address);
    if (status == CW_ERROR_UNREACHABLE && options_leave_out_network())
        failure_exit("cannot reach rank %u: %s. A job on one host opens the network only with "
                     "COREWIRE_NETWORK=on",
                     proc->proc_name.vpid, cw_last_error());
    return status;
}

int peers_add(mca_btl_base_module_t *btl UNUSED, size_t count, opal_proc_t **procs, endpoint_t **endpoints,
              opal_bitmap_t *reachable) {
    for (size_t i = 0; i < count; i++) {
        cw_peer peer;
        if (connect_to(procs[i], &peer) != CW_OK) return failure_report("reach", procs[i]);
        endpoints[i] = remember(peer, procs[i]);
        if (reachable) opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

int peers_remove(mca_btl_base_module_t *btl UNUSED, size_t count, opal_proc_t **procs UNUSED,
                 endpoint_t **endpoints) {
    for (size_t i = 0; i < count; i++) {
        if (endpoints[i]) forget(endpoints[i]);
    }
    return OPAL_SUCCESS;
}
