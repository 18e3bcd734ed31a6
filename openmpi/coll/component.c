// The one symbol that Open MPI looks for, and the component's MCA variables.

#include "module.h"

#include <ompi/mca/pml/base/base.h>
#include <opal/mca/base/mca_base_pvar.h>
#include <string.h>

#include "common/failure.h"

extern mca_coll_base_component_t mca_coll_corewire_component;

// Above Open MPI's own for any communicator of several ranks.
static int priority = 90;

static int read_counter(const mca_base_pvar_t *variable, void *value, void *object UNUSED) {
    uint64_t count = 0;
    if (context) cw_counter(context, variable->ctx, &count);
    *(unsigned long long *)value = count;
    return OMPI_SUCCESS;
}

// Shows one of the library's counters to MPI_T.
static void publish(const char *name, int class, const char *counter, const char *description) {
    mca_base_component_pvar_register(&mca_coll_corewire_component.collm_version, name, description, OPAL_INFO_LVL_4,
                                     class, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
                                     MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_counter, NULL,
                                     NULL, (void *)counter);
}

static int register_variables(void) {
    if (!series_matches()) return OMPI_ERR_NOT_AVAILABLE;
    mca_base_component_var_register(&mca_coll_corewire_component.collm_version, "priority",
                                    "Priority of the corewire coll component, the same on every rank",
                                    MCA_BASE_VAR_TYPE_INT, NULL, 0, 0, OPAL_INFO_LVL_6, MCA_BASE_VAR_SCOPE_ALL_EQ,
                                    &priority);
    publish("chunks", MCA_BASE_PVAR_CLASS_COUNTER, "collective.chunks", "Messages sent for collectives");
    publish("bytes", MCA_BASE_PVAR_CLASS_COUNTER, "collective.bytes", "Bytes of data sent for collectives");
    publish("groups", MCA_BASE_PVAR_CLASS_LEVEL, "collective.groups", "Groups that communicators hold");
    return OMPI_SUCCESS;
}

// It follows the PML, which Open MPI holds every rank to, and whose context lasts as long as any communicator.
static int start(bool progress_threads UNUSED, bool mpi_threads UNUSED) {
    const char *pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (strcmp(pml, "corewire")) return OMPI_ERR_NOT_AVAILABLE;
    if (mca_coll_base_module_t_class.cls_sizeof > offsetof(coll_module_t, sequences))
        failure_exit("cannot start: this Open MPI's coll modules are unlike those that the component was built for");
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *offer(ompi_communicator_t *comm, int *offered_priority) {
    if (OMPI_COMM_IS_INTER(comm) || ompi_comm_size(comm) < 2) return NULL;
    *offered_priority = priority;
    return coll_module_create();
}

EXPORTED mca_coll_base_component_t mca_coll_corewire_component = {
    .collm_version =
        {
#if OPAL_MAJOR_VERSION == 4
            MCA_COLL_BASE_VERSION_2_0_0,
#else
            MCA_COLL_BASE_VERSION_2_4_0,
#endif
            .mca_component_name = "corewire",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION),
            .mca_register_component_params = register_variables,
        },
    .collm_init_query = start,
    .collm_comm_query = offer,
};
