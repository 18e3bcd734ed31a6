// Prints failures, each in one write, so that those of several ranks do not mix.

#include "failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "peers.h"

void (*failure_listener)(opal_proc_t *proc);

static void print(const char *action, const opal_proc_t *proc) {
    unsigned rank = OPAL_PROC_MY_NAME.vpid;
    if (proc)
        fprintf(stderr, "corewire: rank %u: cannot %s rank %u: %s\n", rank, action, proc->proc_name.vpid,
                cw_last_error());
    else
        fprintf(stderr, "corewire: rank %u: cannot %s: %s\n", rank, action, cw_last_error());
}

// The program's exit handlers may call MPI, which is in no state for it.
__attribute__((noreturn)) static void end_job(void) { _Exit(EXIT_FAILURE); }

int failure_report(const char *action, opal_proc_t *proc) {
    print(action, proc);
    if (!failure_listener) end_job();
    failure_listener(proc);
    return OPAL_ERR_UNREACH;
}

int failure_of_call(cw_status status, const char *action, cw_peer peer) {
    opal_proc_t *proc = peers_proc_of(peer);
    if (status == CW_ERROR_PEER_DIED) return failure_report(action, proc);
    print(action, proc);
    return MPI_ERR_OTHER;
}

void failure_exit(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "corewire: rank %u: %s\n", OPAL_PROC_MY_NAME.vpid, text);
    end_job();
}
