// Refuses an Open MPI whose structs are unlike those in the headers that the components were built with. Those may
// be another copy's, and Open MPI's layouts depend on its release and on how it was configured.

#ifndef COREWIRE_OPENMPI_LAYOUTS_H
#define COREWIRE_OPENMPI_LAYOUTS_H

#include "series.h"

// Whether the structs have the expected sizes. If not, it says so. It needs nothing of Open MPI to have started.
bool layouts_sizes_match(void);

// Ends the job unless fields are in their expected places. It reads MPI's predefined objects, so it has to wait
// until Open MPI adds its first processes, which is still before any message.
void layouts_check_fields(void);

#endif
