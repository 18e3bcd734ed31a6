// Mends the accumulates of Open MPI's one-sided components, osc/rdma and osc/sm.

#ifndef COREWIRE_OPENMPI_ACCUMULATE_H
#define COREWIRE_OPENMPI_ACCUMULATE_H

#include <stddef.h>

// It covers the windows that are made from now on. In 4.1.1 to 4.1.4, osc/rdma is left only accumulates of predefined
// types that have at most `longest_piece` bytes.
void accumulate_mend(size_t longest_piece);

#endif
