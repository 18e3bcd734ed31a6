// The one symbol that Open MPI looks for, and the MCA parameters.

#include <stdlib.h>

#include "ob1.h"

static int register_parameters(void) {
    if (!series_matches()) return OPAL_ERR_NOT_AVAILABLE;
    return mca_btl_base_param_register(&mca_btl_corewire_component.btl_version, &module.base);
}

static mca_btl_base_module_t **start(int *count, bool progress_threads UNUSED, bool mpi_threads) {
    // Open MPI frees the list.
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules) failure_exit("cannot start: out of memory");
    module_open(mpi_threads);
    ob1_rule_out_puts(&module.base);
    modules[0] = &module.base;
    *count = 1;
    return modules;
}

EXPORTED mca_btl_base_component_t mca_btl_corewire_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("corewire"),
                    .mca_register_component_params = register_parameters},
    .btl_init = start,
    .btl_progress = module_progress,
};
