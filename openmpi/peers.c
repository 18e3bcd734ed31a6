// Peers: the exchange of addresses, an endpoint for each process that Open MPI names, and their deaths.
// A connect is one-sided, so Open MPI may add a peer at any time, from any job, and after hearing from it.

#include <opal/class/opal_pointer_array.h>
#include <stdlib.h>

#include "module.h"

// By peer number. It has a lock of its own.
static opal_pointer_array_t endpoints_by_peer;

static void on_peer(cw_context *context UNUSED, cw_peer peer, uint32_t event, cw_status status,
                    void *arg UNUSED) {
    if (event != CW_PEER_FAILED || status == CW_ERROR_PEER_CLOSED || !module.context) return;
    endpoint_t *endpoint = opal_pointer_array_get_item(&endpoints_by_peer, (int)peer);
    if (endpoint) failure_report("go on without", endpoint->proc);
}

void peers_open(void) {
    OBJ_CONSTRUCT(&endpoints_by_peer, opal_pointer_array_t);
    const void *address;
    size_t length;
    if (cw_on_peer(module.context, on_peer, NULL) || cw_address(module.context, &address, &length))
        failure_exit("cannot start: %s", cw_last_error());

    int result;
    OPAL_MODEX_SEND(result, SERIES_GLOBAL_SCOPE, &mca_btl_corewire_component.btl_version, (void *)address, length);
    if (result != OPAL_SUCCESS) failure_exit("cannot publish its address: error %d from PMIx", result);
}

void peers_close(void) {
    for (int peer = 0; peer < opal_pointer_array_get_size(&endpoints_by_peer); peer++)
        free(opal_pointer_array_get_item(&endpoints_by_peer, peer));
    OBJ_DESTRUCT(&endpoints_by_peer);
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
    return status;
}

int peers_add(mca_btl_base_module_t *btl UNUSED, size_t count, opal_proc_t **procs, endpoint_t **endpoints,
              opal_bitmap_t *reachable) {
    for (size_t i = 0; i < count; i++) {
        cw_peer peer;
        if (connect_to(procs[i], &peer) != CW_OK) return failure_report("reach", procs[i]);

        endpoint_t *endpoint = opal_pointer_array_get_item(&endpoints_by_peer, (int)peer);
        if (!endpoint) endpoint = malloc(sizeof *endpoint);
        if (!endpoint) return OPAL_ERR_OUT_OF_RESOURCE;
        *endpoint = (endpoint_t){.peer = peer, .proc = procs[i]};
        if (opal_pointer_array_set_item(&endpoints_by_peer, (int)peer, endpoint) != OPAL_SUCCESS) {
            free(endpoint);
            return OPAL_ERR_OUT_OF_RESOURCE;
        }
        endpoints[i] = endpoint;
        if (reachable) opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

int peers_remove(mca_btl_base_module_t *btl UNUSED, size_t count, opal_proc_t **procs UNUSED,
                 endpoint_t **endpoints) {
    for (size_t i = 0; i < count; i++) {
        if (!endpoints[i]) continue;
        opal_pointer_array_set_item(&endpoints_by_peer, (int)endpoints[i]->peer, NULL);
        free(endpoints[i]);
    }
    return OPAL_SUCCESS;
}
