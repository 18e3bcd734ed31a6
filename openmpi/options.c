// The parameters in which the component differs from the library. A user's variable always wins.

#include "module.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

// From ompi/proc/proc.h, which needs far more of Open MPI's headers than a BTL does.
int ompi_proc_world_size(void);

static bool is_unset(const char *variable) {
    const char *value = getenv(variable);
    return !value || !*value;
}

bool options_leave_out_network(void) {
    bool one_host = (int)opal_process_info.num_local_peers + 1 == ompi_proc_world_size();
    const char *network = getenv("COREWIRE_NETWORK");
    return one_host && is_unset("COREWIRE_TRANSPORTS") && !(network && !strcasecmp(network, "on"));
}

cw_status options_adjust(cw_options *options) {
    char rank[16];
    snprintf(rank, sizeof rank, "%u", OPAL_PROC_MY_NAME.vpid);
    cw_status status = cw_options_set(options, "rank", rank);

    // The backlog is bounded anyway, by the sends that the program has started. ob1's own queue for those
    // that are refused takes quadratic time, and in 5.0 loses acknowledgements.
    if (!status && is_unset("COREWIRE_BACKLOG")) status = cw_options_set(options, "backlog", "1 TiB");
    if (status) return status;

    if (options_leave_out_network()) return cw_options_set(options, "transports", "self,shm");
    if (is_unset("COREWIRE_MEMORY_MONITOR") && hooks_connect())
        return cw_options_set(options, "memory_monitor", "external");
    return CW_OK;
}
