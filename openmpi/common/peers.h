// Peers: the exchange of addresses, the library's number for each process that Open MPI names, and their deaths.
// A connect is one-sided, so a process may be looked up at any time, from any job, and after it has sent a message.

#ifndef COREWIRE_OPENMPI_PEERS_H
#define COREWIRE_OPENMPI_PEERS_H

#include <corewire.h>

#include "series.h"

void peers_open(void);
void peers_close(void);

// Connects the first time, and ends the job if it cannot. It takes a lock, so a hot path keeps the answer.
cw_peer peers_find(opal_proc_t *proc);

// The reverse, which is slow. It is null for a peer that has never been looked up.
opal_proc_t *peers_proc_of(cw_peer peer);

// If it is set, only the death of a process for which it holds ends the job.
extern bool (*peers_is_needed)(const opal_proc_t *proc);

#endif
