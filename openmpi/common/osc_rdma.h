// Changes to Open MPI's one-sided component, without which a correct program would fail.

#ifndef COREWIRE_OPENMPI_OSC_RDMA_H
#define COREWIRE_OPENMPI_OSC_RDMA_H

// It is for when Open MPI adds processes, which it first does after it has opened every component and before any
// window is made.
void osc_rdma_adjust(void);

#endif
