// Keeps the table from Open MPI's names to the library's peers.

#include "peers.h"

#include <opal/class/opal_hash_table.h>
#include <pthread.h>
#include <stdlib.h>

#include "context.h"
#include "failure.h"
#include "options.h"

// What a process publishes its address under.
#define ADDRESS_KEY "corewire.address"

bool (*peers_is_needed)(const opal_proc_t *proc);

static opal_hash_table_t known;
static pthread_mutex_t known_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t key_of(opal_process_name_t name) { return (uint64_t)name.jobid << 32 | name.vpid; }

opal_proc_t *peers_proc_of(cw_peer peer) {
    uint64_t key, found = UINT64_MAX;
    void *value;
    pthread_mutex_lock(&known_lock);
    OPAL_HASH_TABLE_FOREACH(key, uint64, value, &known) {
        if ((uintptr_t)value == peer) found = key;
    }
    pthread_mutex_unlock(&known_lock);
    if (found == UINT64_MAX) return NULL;
    return opal_proc_for_name((opal_process_name_t){.jobid = found >> 32, .vpid = (uint32_t)found});
}

static void on_peer(cw_context *from UNUSED, cw_peer peer, uint32_t event, cw_status status, void *arg UNUSED) {
    if (event != CW_PEER_FAILED || status == CW_ERROR_PEER_CLOSED || !context) return;
    opal_proc_t *proc = peers_proc_of(peer);
    if (proc && (!peers_is_needed || peers_is_needed(proc))) failure_report("go on without", proc);
}

void peers_open(void) {
    OBJ_CONSTRUCT(&known, opal_hash_table_t);
    if (opal_hash_table_init(&known, 32) != OPAL_SUCCESS) failure_exit("cannot start: out of memory");

    const void *address;
    size_t length;
    if (cw_on_peer(context, on_peer, NULL) || cw_address(context, &address, &length))
        failure_exit("cannot start: %s", cw_last_error());

    int result;
    OPAL_MODEX_SEND_STRING(result, SERIES_GLOBAL_SCOPE, ADDRESS_KEY, (void *)address, length);
    if (result != OPAL_SUCCESS) failure_exit("cannot publish its address: error %d from PMIx", result);
}

void peers_close(void) { OBJ_DESTRUCT(&known); }

static cw_peer connect_to(opal_proc_t *proc) {
    if (proc == opal_proc_local_get()) return (cw_peer)cw_rank(context);

    uint8_t *address = NULL;
    size_t length = 0;
    unsigned rank = proc->proc_name.vpid;
    int result;
    OPAL_MODEX_RECV_STRING(result, ADDRESS_KEY, &proc->proc_name, &address, &length);
    if (result != OPAL_SUCCESS)
        failure_exit("cannot reach rank %u: it has no corewire address (start every job with the components)", rank);

    cw_peer peer;
    cw_status status = cw_connect(context, address, length, &peer);
    free(address);
    if (status == CW_OK) return peer;
    bool lacks_network = status == CW_ERROR_UNREACHABLE && options_leave_out_network();
    failure_exit("cannot reach rank %u: %s%s", rank, cw_last_error(),
                 lacks_network ? ". A job on one host opens the network only with COREWIRE_NETWORK=on" : "");
}

cw_peer peers_find(opal_proc_t *proc) {
    uint64_t key = key_of(proc->proc_name);
    void *value;
    pthread_mutex_lock(&known_lock);
    bool is_known = opal_hash_table_get_value_uint64(&known, key, &value) == OPAL_SUCCESS;
    pthread_mutex_unlock(&known_lock);
    if (is_known) return (cw_peer)(uintptr_t)value;

    // Two threads that both connect get the same peer.
    cw_peer peer = connect_to(proc);
    pthread_mutex_lock(&known_lock);
    int result = opal_hash_table_set_value_uint64(&known, key, (void *)(uintptr_t)peer);
    pthread_mutex_unlock(&known_lock);
    if (result != OPAL_SUCCESS) failure_exit("cannot add a peer: out of memory");
    return peer;
}
