// Reads the user's variables, and sets what they leave open.

#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "failure.h"
#include "hooks.h"

// Like the library, it passes over the spaces and quotes around a value.
static bool is_set_to(const char *variable, const char *word) {
    const char *padding = " \t\r\n\"'", *value = getenv(variable);
    value = value ? value + strspn(value, padding) : "";
    size_t length = strlen(word);
    return !strncasecmp(value, word, length) && !value[length + strspn(value + length, padding)];
}

static bool is_unset(const char *variable) { return is_set_to(variable, ""); }

bool options_leave_out_network(void) {
    bool one_host = (int)opal_process_info.num_local_peers + 1 == ompi_proc_world_size();
    return one_host && is_unset("COREWIRE_TRANSPORTS") && !is_set_to("COREWIRE_NETWORK", "on");
}

cw_status options_adjust(cw_options *options) {
    char rank[16];
    snprintf(rank, sizeof rank, "%u", OPAL_PROC_MY_NAME.vpid);
    cw_status status = cw_options_set(options, "rank", rank);

    // The context has joined no job, so the library cannot tell that its peers are ranks.
    if (!status && (is_unset("COREWIRE_CLOSE_TIMEOUT") || is_set_to("COREWIRE_CLOSE_TIMEOUT", "auto")))
        status = cw_options_set(options, "close_timeout", "never");
    if (!status && is_unset("COREWIRE_PEER_WRITES")) status = cw_options_set(options, "peer_writes", "all");
    if (status) return status;

    if (options_leave_out_network()) return cw_options_set(options, "transports", "self,shm");

    const char *monitor = "COREWIRE_MEMORY_MONITOR";
    bool insists = is_set_to(monitor, "external");
    if ((insists || is_unset(monitor)) && hooks_connect())
        return cw_options_set(options, monitor, "external");
    if (insists) failure_exit("%s is external, but Open MPI's memory hooks are off or missing", monitor);
    return CW_OK;
}
