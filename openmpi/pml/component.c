// The PML's component and module: what it offers to Open MPI, and its life.

#include "common/failure.h"
#include "common/peers.h"
#include "communicator.h"
#include "request.h"

#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/pml/base/base.h>

#if OPAL_MAJOR_VERSION == 5
#pragma weak ompi_ftmpi_enabled
#endif

static bool is_started;

static int add_procs(ompi_proc_t **procs, size_t count) {
    series_adapt();
    return mca_pml_base_pml_check_selected("corewire", procs, count);
}

// A peer lasts as long as the context. Only the BTL's endpoints, which one-sided programs make, end earlier.
static int remove_procs(ompi_proc_t **procs, size_t count) {
    return mca_bml.bml_del_procs ? mca_bml.bml_del_procs(count, procs) : OMPI_SUCCESS;
}

static int enable(bool on UNUSED) { return OMPI_SUCCESS; }

static int dump(ompi_communicator_t *comm UNUSED, int verbose UNUSED) {
    char text[16 << 10];
    if (cw_dump(context, text, sizeof text) != CW_OK) return OMPI_ERROR;
    opal_output(0, "%s", text);
    return OMPI_SUCCESS;
}

#if OPAL_MAJOR_VERSION == 5 && OPAL_ENABLE_FT_MPI
// A job that is not run for fault tolerance can still revoke a communicator. Open MPI then refuses this rank's calls.
static int mark_revoked(ompi_communicator_t *comm, bool collectives_only) {
    if (OMPI_COMM_IS_INTER(comm)) mark_revoked(comm->c_local_comm, collectives_only);
    comm->coll_revoked = true;
    comm->comm_revoked |= !collectives_only;
    return OMPI_SUCCESS;
}
#endif

static mca_pml_base_module_t module = {
    .pml_add_procs = add_procs,
    .pml_del_procs = remove_procs,
    .pml_enable = enable,
    .pml_add_comm = communicator_add,
    .pml_del_comm = communicator_remove,
    .pml_irecv_init = pml_irecv_init,
    .pml_irecv = pml_irecv,
    .pml_recv = pml_recv,
    .pml_isend_init = pml_isend_init,
    .pml_isend = pml_isend,
    .pml_send = pml_send,
    .pml_iprobe = pml_iprobe,
    .pml_probe = pml_probe,
    .pml_start = requests_start,
    .pml_improbe = pml_improbe,
    .pml_mprobe = pml_mprobe,
    .pml_imrecv = pml_imrecv,
    .pml_mrecv = pml_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = LARGEST_INDEX,
    .pml_max_tag = LARGEST_TAG,
#if OPAL_MAJOR_VERSION == 5
    .pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
#if OPAL_MAJOR_VERSION == 5 && OPAL_ENABLE_FT_MPI
    .pml_revoke_comm = mark_revoked,
#endif
};

static int register_parameters(void) { return series_matches() ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE; }

static mca_pml_base_module_t *start(int *priority, bool progress_threads, bool mpi_threads) {
#if OPAL_MAJOR_VERSION == 5 && OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) failure_exit("the PML has no fault tolerance (ULFM): use `corewire mpirun --btl`");
#endif
    context_open(mpi_threads);
    // One-sided programs use the BTL, which 5.0 leaves it to the PML to start.
    if (requests_open() != OMPI_SUCCESS || mca_bml_base_init(progress_threads, mpi_threads) != OMPI_SUCCESS)
        failure_exit("cannot start the PML: out of resources");
    peers_is_needed = communicator_any_has;
    wait_install();
    is_started = true;
    // Open MPI starts an outside PML only if it is named.
    *priority = 100;
    return &module;
}

static int end(void) {
    if (!is_started) return OMPI_SUCCESS;
    is_started = false;
    wait_uninstall();
    peers_is_needed = NULL;
    context_close();
    requests_close();
    return OMPI_SUCCESS;
}

EXPORTED mca_pml_base_component_t mca_pml_corewire_component = {
    .pmlm_version = {
#if OPAL_MAJOR_VERSION == 5
        MCA_PML_BASE_VERSION_2_1_0,
#else
        MCA_PML_BASE_VERSION_2_0_0,
#endif
        .mca_component_name = "corewire",
        .mca_register_component_params = register_parameters},
    .pmlm_init = start,
    .pmlm_finalize = end,
};
