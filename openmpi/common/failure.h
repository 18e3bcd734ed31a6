// Failures. Open MPI answers most errors from a transport by trying again for ever, or by quietly taking another.
// So each is printed with its reason here, and most then end the job.

#ifndef COREWIRE_OPENMPI_FAILURE_H
#define COREWIRE_OPENMPI_FAILURE_H

#include <corewire.h>

#include "series.h"

// If it is set, `failure_report` leaves the end of the job to it.
extern void (*failure_listener)(opal_proc_t *proc);

// Says what could not be done, with `cw_last_error` as the reason. It returns, with an error code, only in
// a job that tolerates the loss of `proc`, which may be null.
__attribute__((cold)) int failure_report(const char *action, opal_proc_t *proc);

// The same for an MPI call, which gets the error code that is returned. Only a death ends the job here.
__attribute__((cold)) int failure_of_call(cw_status status, const char *action, cw_peer peer);

// For a failure that is not the library's.
__attribute__((cold, noreturn, format(printf, 1, 2))) void failure_exit(const char *format, ...);

#endif
