// An accumulate of any kind, done as a get and a put under the lock that a window has for its accumulates.

#ifndef COREWIRE_OPENMPI_UPDATE_H
#define COREWIRE_OPENMPI_UPDATE_H

#include "series.h"

#include <ompi/mca/osc/osc.h>

// The arguments of MPI_Rget_accumulate. `result_type` is null if nothing is fetched, and `request` if none is wanted.
struct update {
    const void *origin;
    int origin_count;
    ompi_datatype_t *origin_type;
    void *result;
    int result_count;
    ompi_datatype_t *result_type;
    int rank;
    ptrdiff_t place;
    int count;
    ompi_datatype_t *type;
    struct ompi_op_t *op;
    struct ompi_win_t *window;
    ompi_request_t **request;
};

// `osc` has the entries that the window's component gave it, and `item` is the predefined type of the data.
// When this returns the update is complete, at the target too.
int update_run(const struct update *update, const ompi_osc_base_module_t *osc, ompi_datatype_t *item);

#endif
