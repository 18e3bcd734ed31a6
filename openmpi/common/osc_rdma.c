// Raises the limit on regions, and mends accumulates.

#include "osc_rdma.h"

#include "accumulate.h"
#include "series.h"

#include <opal/mca/base/mca_base_var.h>

// MPI has no limit on what a dynamic window holds, and osc/rdma's is 64. Each place costs a rank 144 bytes.
enum { MOST_ATTACHED = 1024 };
// osc/rdma cuts an accumulate into pieces of this share of its buffer.
enum { PIECES_IN_BUFFER = 8 };

// Returns where osc/rdma keeps a parameter, or null if it is not loaded.
static unsigned *parameter(const char *name, mca_base_var_source_t *source) {
    unsigned *value;
    int index = mca_base_var_find("ompi", "osc", "rdma", name);
    return index >= 0 && mca_base_var_get_value(index, &value, source, NULL) == OPAL_SUCCESS ? value : NULL;
}

void osc_rdma_adjust(void) {
    mca_base_var_source_t source;
    unsigned *limit = parameter("max_attach", &source);
    if (limit && source == MCA_BASE_VAR_SOURCE_DEFAULT) *limit = MOST_ATTACHED;

    const unsigned *buffer_size = parameter("buffer_size", NULL);
    accumulate_mend(buffer_size ? *buffer_size / PIECES_IN_BUFFER : 0);
}
