// Mends MPI_Get_accumulate in Open MPI 4.1.1 to 4.1.4.

#ifndef COREWIRE_OPENMPI_GET_ACCUMULATE_H
#define COREWIRE_OPENMPI_GET_ACCUMULATE_H

// It covers the windows that are made from now on. In other releases it does nothing.
void get_accumulate_mend(void);

#endif
