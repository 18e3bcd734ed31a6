// In those releases osc/rdma unpacks the results of atomics from beyond their end, which it does for derived datatypes
// and for long counts. So it is given an operation for which it knows no atomic, and then makes a get and a put, under
// the lock that it takes for any accumulate. MPI_Fetch_and_op and MPI_Accumulate keep their atomics.

#include "get_accumulate.h"

#include "series.h"

#if OPAL_MAJOR_VERSION == 4

#include <ompi/mca/osc/base/base.h>
#include <ompi/op/op.h>
#include <ompi/win/win.h>
#include <string.h>

static ompi_osc_base_component_select_fn_t usual_select;
// Every window has the same.
static _Atomic ompi_osc_base_module_rget_accumulate_fn_t usual_rget_accumulate;

static void replace(void *from, void *to, int *count, MPI_Datatype *type) {
    memcpy(to, from, *count * (*type)->super.size);
}

// osc/rdma is done with the operation by the time its call returns.
static ompi_op_t *without_atomic(ompi_op_t *op, ompi_datatype_t *type, ompi_op_t *stand_in) {
    ompi_datatype_t *item = ompi_datatype_get_single_predefined_type_from_args(type);
    if (op == MPI_NO_OP || !item || !(item->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS)) return op;
    *stand_in = op == MPI_REPLACE ? (ompi_op_t){.o_func.c_fn = replace} : *op;
    stand_in->op_type = OMPI_OP_NULL;
    return stand_in;
}

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                           int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t place, int count,
                           ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *window, ompi_request_t **request) {
    ompi_op_t stand_in;
    return usual_rget_accumulate(origin, origin_count, origin_type, result, result_count, result_type, rank, place,
                                 count, type, without_atomic(op, type, &stand_in), window, request);
}

// osc/rdma's own differs from the other only in asking for no request.
static int get_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                          int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t place, int count,
                          ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *window) {
    return rget_accumulate(origin, origin_count, origin_type, result, result_count, result_type, rank, place, count,
                           type, op, window, NULL);
}

static int make_window(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm,
                       opal_info_t *info, int flavor, int *model) {
    int result = usual_select(window, base, size, unit, comm, info, flavor, model);
    if (result != OMPI_SUCCESS) return result;
    // The table is the window's own copy.
    ompi_osc_base_module_t *entries = window->w_osc_module;
    usual_rget_accumulate = entries->osc_rget_accumulate;
    entries->osc_rget_accumulate = rget_accumulate;
    entries->osc_get_accumulate = get_accumulate;
    return OMPI_SUCCESS;
}

void get_accumulate_mend(void) {
    if (!series_has_faulty_osc_rdma()) return;
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        if (strcmp(item->cli_component->mca_component_name, "rdma")) continue;
        ompi_osc_base_component_t *rdma = (ompi_osc_base_component_t *)item->cli_component;
        usual_select = rdma->osc_select;
        rdma->osc_select = make_window;
    }
}

#else

void get_accumulate_mend(void) {}

#endif
