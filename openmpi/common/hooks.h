// Open MPI's memory hooks, as the monitor of the library's registration cache.

#ifndef COREWIRE_OPENMPI_HOOKS_H
#define COREWIRE_OPENMPI_HOOKS_H

#include <stdbool.h>

// Returns false if this Open MPI has no hooks, or may not use them.
bool hooks_connect(void);
void hooks_disconnect(void);

#endif
