// Which of MPI's reductions the library runs, and as what.

#ifndef COREWIRE_COLL_REDUCTION_H
#define COREWIRE_COLL_REDUCTION_H

#include "common/context.h"

#include <ompi/op/op.h>

// Sets the fields of `collective` that say how to combine. Returns false if the reduction is for another component.
// MPI has every rank pass the same predefined operation and type, so they all get the same answer.
bool reduction_translate(ompi_op_t *op, ompi_datatype_t *type, cw_collective *collective);

#endif
