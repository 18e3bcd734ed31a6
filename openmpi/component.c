// The one symbol that Open MPI looks for, and the MCA parameters.

#include <stdlib.h>

#include "ob1.h"

static int register_parameters(void) {
    if (!series_matches()) return OPAL_ERR_NOT_AVAILABLE;

    mca_base_component_t *component = &mca_btl_corewire_component.btl_version;
    mca_base_component_var_register(component, "unattended",
                                    "Let peers on this host put and get through the kernel (CMA). That is "
                                    "slower, but goes on while this rank computes outside MPI",
                                    MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_4,
                                    MCA_BASE_VAR_SCOPE_LOCAL, &module.unattended);
    module.bursts = true;
    mca_base_component_var_register(component, "bursts",
                                    "Hold the short sends that follow another to the same remote peer until "
                                    "the next progress, and pack them",
                                    MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_4,
                                    MCA_BASE_VAR_SCOPE_LOCAL, &module.bursts);
    module.get_min = 256 << 10;
    mca_base_component_var_register(component, "get_min",
                                    "The shortest message that its receiver gets from the sender's buffer. "
                                    "A shorter one is sent in fragments, except in a stream on one host",
                                    MCA_BASE_VAR_TYPE_SIZE_T, NULL, 0, 0, OPAL_INFO_LVL_4,
                                    MCA_BASE_VAR_SCOPE_LOCAL, &module.get_min);
    return mca_btl_base_param_register(component, &module.base);
}

static mca_btl_base_module_t **start(int *count, bool progress_threads UNUSED, bool mpi_threads) {
    // Open MPI frees the list.
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules) failure_exit("cannot start: out of memory");
    // `progress_threads` only allows them. A component that starts one says so through `opal_using_threads`.
    module_open(mpi_threads || opal_using_threads());
    ob1_rule_out_puts(&module.base);
    modules[0] = &module.base;
    *count = 1;
    return modules;
}

__attribute__((visibility("default"))) mca_btl_base_component_t mca_btl_corewire_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("corewire"),
                    .mca_register_component_params = register_parameters},
    .btl_init = start,
    .btl_progress = module_progress,
};
