// A component has no entry that takes its lock, but holds it while it runs an operation's function. So it is asked to
// accumulate items that have no bytes, and the function does the real work. That touches only the bytes that the
// datatypes name, which leaves a pair's padding alone.

#include "update.h"

#include <limits.h>
#include <ompi/op/op.h>
#include <ompi/win/win.h>
#include <stdlib.h>

static ompi_datatype_t no_bytes = {.super.flags = OMPI_DATATYPE_FLAG_PREDEFINED};
// osc/rdma would try atomics on a smaller count, and might then run the function twice.
enum { TOO_MANY_FOR_ATOMICS = INT_MAX };

struct work {
    const struct update *update;
    const ompi_osc_base_module_t *osc;
    ompi_datatype_t *item;
    int error;
};

// A run of items in host memory.
struct items {
    void *start;
    int count;
};

static int allocate(struct items *items, const ompi_datatype_t *item, int count, const ompi_datatype_t *type) {
    size_t needed = count * type->super.size / item->super.size;
    if (needed > INT_MAX) return MPI_ERR_COUNT;
    *items = (struct items){malloc(needed * (item->super.ub - item->super.lb)), (int)needed};
    return items->start ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

static int get(const struct work *work, struct items into) {
    const struct update *from = work->update;
    ompi_request_t *request;
    int error = work->osc->osc_rget(into.start, into.count, work->item, from->rank, from->place, from->count,
                                    from->type, from->window, &request);
    return error ? error : ompi_request_wait(&request, MPI_STATUS_IGNORE);
}

// The BTL ends a put only once its bytes are at the target, so the lock's next holder sees them.
static int put(const struct work *work, const void *buffer, int count, ompi_datatype_t *type) {
    const struct update *to = work->update;
    ompi_request_t *request;
    int error =
        work->osc->osc_rput(buffer, count, type, to->rank, to->place, to->count, to->type, to->window, &request);
    return error ? error : ompi_request_wait(&request, MPI_STATUS_IGNORE);
}

// Combines the origin's items into `target`.
static int reduce(const struct update *update, ompi_datatype_t *item, struct items target) {
    struct items given = {(void *)update->origin, update->origin_count}, copy = {0};
    int error = OMPI_SUCCESS;
    if (update->origin_type != item || series_is_on_device(update->origin)) {
        error = allocate(&copy, item, update->origin_count, update->origin_type);
        if (!error)
            error = ompi_datatype_sndrcv(update->origin, update->origin_count, update->origin_type, copy.start,
                                         copy.count, item);
        given = copy;
    }
    if (!error && given.count > target.count) error = MPI_ERR_TRUNCATE;
    if (!error) ompi_op_reduce(update->op, given.start, target.start, given.count, item);
    free(copy.start);
    return error;
}

// All of an update but the put of MPI_REPLACE, which needs no copy of the target's items.
static int fetch_and_combine(const struct work *work) {
    const struct update *update = work->update;
    struct items target = {0};
    int error = allocate(&target, work->item, update->count, update->type);
    if (!error) error = get(work, target);
    if (!error && update->result_type)
        error = ompi_datatype_sndrcv(target.start, target.count, work->item, update->result, update->result_count,
                                     update->result_type);
    if (!error && update->op != MPI_NO_OP && update->op != MPI_REPLACE) {
        error = reduce(update, work->item, target);
        if (!error) error = put(work, target.start, target.count, work->item);
    }
    free(target.start);
    return error;
}

static void under_lock(void *argument, void *target UNUSED, int *count UNUSED, MPI_Datatype *type UNUSED) {
    struct work *work = argument;
    const struct update *update = work->update;
    if (update->result_type || update->op != MPI_REPLACE) work->error = fetch_and_combine(work);
    if (!work->error && update->op == MPI_REPLACE)
        work->error = put(work, update->origin, update->origin_count, update->origin_type);
}

int update_run(const struct update *update, const ompi_osc_base_module_t *osc, ompi_datatype_t *item) {
    static ompi_op_t op = {.op_type = OMPI_OP_NULL, .o_func.c_fn = under_lock};
    struct work work = {update, osc, item, OMPI_SUCCESS};
    int error = osc->osc_accumulate(&work, TOO_MANY_FOR_ATOMICS, &no_bytes, update->rank, update->place,
                                    TOO_MANY_FOR_ATOMICS, &no_bytes, &op, update->window);
    if (update->request) *update->request = &ompi_request_empty;
    return error ? error : work.error;
}
