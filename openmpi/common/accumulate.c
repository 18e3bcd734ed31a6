// Stands in for a window's five accumulating entries, and keeps from its component what that gets wrong:
//
// - Both components take a run of pairs with padding, such as MPI_DOUBLE_INT, for one without.
// - In 4.1.1 to 4.1.4, osc/rdma cuts long or derived data into pieces, and unpacks the results of a short piece's
//   atomics from beyond their end. It also allocates room for those results, which it leaks if there is no such atomic.

#include "accumulate.h"

#include "update.h"

#include <ompi/mca/osc/base/base.h>
#include <ompi/win/win.h>
#include <pthread.h>
#include <string.h>

static struct component {
    ompi_osc_base_component_select_fn_t select;
    // What it gives every window.
    ompi_osc_base_module_t entries;
} rdma, sm;

// Set only if osc/rdma has the second fault.
static size_t longest_piece;

// The most items for which osc/rdma tries atomics, by default.
enum { MOST_ATOMICS = 32 };

static bool is_faulty(const struct component *component) { return component == &rdma && longest_piece > 0; }

static bool has_padding(const ompi_datatype_t *item) {
    return item->super.size != (size_t)(item->super.ub - item->super.lb);
}

static inline bool is_one_piece(const struct update *update) {
    return ompi_datatype_is_predefined(update->type) && update->count * update->type->super.size <= longest_piece &&
           (update->op == MPI_NO_OP || ompi_datatype_is_predefined(update->origin_type)) &&
           (!update->result_type || ompi_datatype_is_predefined(update->result_type));
}

static inline int pass_on(const struct update *u, const ompi_osc_base_module_t *osc) {
    if (u->result_type && u->request)
        return osc->osc_rget_accumulate(u->origin, u->origin_count, u->origin_type, u->result, u->result_count,
                                        u->result_type, u->rank, u->place, u->count, u->type, u->op, u->window,
                                        u->request);
    if (u->result_type)
        return osc->osc_get_accumulate(u->origin, u->origin_count, u->origin_type, u->result, u->result_count,
                                       u->result_type, u->rank, u->place, u->count, u->type, u->op, u->window);
    if (u->request)
        return osc->osc_raccumulate(u->origin, u->origin_count, u->origin_type, u->rank, u->place, u->count, u->type,
                                    u->op, u->window, u->request);
    return osc->osc_accumulate(u->origin, u->origin_count, u->origin_type, u->rank, u->place, u->count, u->type, u->op,
                               u->window);
}

// osc/rdma allocates nothing for results that have a place, and has stored them by the time that it returns.
static int pass_on_with_result(struct update update) {
    uint64_t unwanted[MOST_ATOMICS];
    update.result = unwanted;
    update.result_count = update.count;
    update.result_type = update.type;
    return pass_on(&update, &rdma.entries);
}

// A window's table is its own copy, in which the other entries are as they were.
static const struct component *component_of(const ompi_win_t *window) {
    return window->w_osc_module->osc_free == rdma.entries.osc_free ? &rdma : &sm;
}

static inline int route(const struct update *update) {
    const struct component *component = component_of(update->window);
    ompi_datatype_t *type = update->type;
    ompi_datatype_t *item =
        ompi_datatype_is_predefined(type) ? type : ompi_datatype_get_single_predefined_type_from_args(type);
    if (!item || update->count * type->super.size == 0) return pass_on(update, &component->entries);

    if (has_padding(item) || (is_faulty(component) && !is_one_piece(update)))
        return update_run(update, &component->entries, item);
    bool may_leak = !update->result_type && update->count <= MOST_ATOMICS && item->super.size <= sizeof(uint64_t);
    return is_faulty(component) && may_leak ? pass_on_with_result(*update) : pass_on(update, &component->entries);
}

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                           int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t place, int count,
                           ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *window, ompi_request_t **request) {
    return route(&(struct update){origin, origin_count, origin_type, result, result_count, result_type, rank, place,
                                  count, type, op, window, request});
}

static int get_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                          int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t place, int count,
                          ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *window) {
    return rget_accumulate(origin, origin_count, origin_type, result, result_count, result_type, rank, place, count,
                           type, op, window, NULL);
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank, ptrdiff_t place,
                       int count, ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *window,
                       ompi_request_t **request) {
    return rget_accumulate(origin, origin_count, origin_type, NULL, 0, NULL, rank, place, count, type, op, window,
                           request);
}

static int accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank, ptrdiff_t place,
                      int count, ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *window) {
    return raccumulate(origin, origin_count, origin_type, rank, place, count, type, op, window, NULL);
}

// Its type is predefined.
static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank, ptrdiff_t place,
                        struct ompi_op_t *op, ompi_win_t *window) {
    if (has_padding(type)) return get_accumulate(origin, 1, type, result, 1, type, rank, place, 1, type, op, window);
    return component_of(window)->entries.osc_fetch_and_op(origin, result, type, rank, place, op, window);
}

static void stand_in(struct component *component, ompi_osc_base_module_t *entries) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!component->entries.osc_free) component->entries = *entries;
    pthread_mutex_unlock(&lock);
    entries->osc_accumulate = accumulate;
    entries->osc_raccumulate = raccumulate;
    entries->osc_get_accumulate = get_accumulate;
    entries->osc_rget_accumulate = rget_accumulate;
    entries->osc_fetch_and_op = fetch_and_op;
}

static int make_rdma_window(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm,
                            opal_info_t *info, int flavor, int *model) {
    int result = rdma.select(window, base, size, unit, comm, info, flavor, model);
    if (result == OMPI_SUCCESS) stand_in(&rdma, window->w_osc_module);
    return result;
}

static int make_sm_window(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm,
                          opal_info_t *info, int flavor, int *model) {
    int result = sm.select(window, base, size, unit, comm, info, flavor, model);
    if (result == OMPI_SUCCESS) stand_in(&sm, window->w_osc_module);
    return result;
}

// Returns the component's own function, or null if it is not loaded.
static ompi_osc_base_component_select_fn_t intercept(const char *name, ompi_osc_base_component_select_fn_t select) {
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        if (strcmp(item->cli_component->mca_component_name, name)) continue;
        ompi_osc_base_component_t *component = (ompi_osc_base_component_t *)item->cli_component;
        ompi_osc_base_component_select_fn_t usual = component->osc_select;
        component->osc_select = select;
        return usual;
    }
    return NULL;
}

void accumulate_mend(size_t piece) {
    longest_piece = series_has_faulty_osc_rdma() ? piece : 0;
    rdma.select = intercept("rdma", make_rdma_window);
    sm.select = intercept("sm", make_sm_window);
}
