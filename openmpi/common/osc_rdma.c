// Raises the limit on regions, and mends MPI_Get_accumulate.

#include "osc_rdma.h"

#include "get_accumulate.h"
#include "series.h"

#include <opal/mca/base/mca_base_var.h>

// MPI has no limit on what a dynamic window holds, and osc/rdma's is 64. Each place costs a rank 144 bytes.
enum { MOST_ATTACHED = 1024 };

static void allow_more_regions(void) {
    unsigned *limit;
    mca_base_var_source_t source;
    int index = mca_base_var_find("ompi", "osc", "rdma", "max_attach");
    bool is_found = index >= 0 && mca_base_var_get_value(index, &limit, &source, NULL) == OPAL_SUCCESS;
    if (is_found && source == MCA_BASE_VAR_SOURCE_DEFAULT) *limit = MOST_ATTACHED;
}

void osc_rdma_adjust(void) {
    allow_more_regions();
    get_accumulate_mend();
}
