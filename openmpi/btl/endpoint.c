// An endpoint for each process that Open MPI adds.

#include <stdlib.h>
#include <string.h>

#include "common/peers.h"
#include "module.h"

// Asked of the library, since processes on one host may share no memory.
static bool is_on_network(cw_peer peer) {
    char path[sizeof "self:"] = "";
    cw_describe_peer(context, peer, path, sizeof path);
    return strncmp(path, "shm:", strlen("shm:")) && strcmp(path, "self:");
}

int endpoint_add(mca_btl_base_module_t *btl UNUSED, size_t count, opal_proc_t **procs, endpoint_t **endpoints,
                 opal_bitmap_t *reachable) {
    series_adapt();
    for (size_t i = 0; i < count; i++) {
        cw_peer peer = peers_find(procs[i]);
        endpoints[i] = malloc(sizeof *endpoints[i]);
        if (!endpoints[i]) failure_exit("cannot add a peer: out of memory");
        *endpoints[i] = (endpoint_t){.peer = peer, .proc = procs[i], .on_network = is_on_network(peer)};
        if (reachable) opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

int endpoint_remove(mca_btl_base_module_t *btl UNUSED, size_t count, opal_proc_t **procs UNUSED,
                    endpoint_t **endpoints) {
    for (size_t i = 0; i < count; i++) free(endpoints[i]);
    return OPAL_SUCCESS;
}
