// Which of MPI's reductions the library runs, and as what.

#ifndef COREWIRE_COLL_REDUCTION_H
#define COREWIRE_COLL_REDUCTION_H

#include "common/context.h"

#include <ompi/op/op.h>

// The fields of a `cw_collective` that say how to combine. The operation is 0 where there is no reduction.
typedef struct {
    uint32_t operation, type;
    void (*function)(const void *left, void *right, size_t count, void *datatype);
    ompi_datatype_t *datatype;
} reduction_t;

// By `op_type`, which is the last for an operation that Open MPI does not list. Either field may be 0.
extern const struct reduction_operation {
    uint32_t built_in;
    void (*function)(const void *left, void *right, size_t count, void *datatype);
} reduction_operations[OMPI_OP_NUM_OF_TYPES + 1];

// The library's type for each class of Open MPI's, if its elements have that size. Fortran's depend on its compiler.
extern const struct reduction_number {
    uint8_t size, type;
    // Its sum is that of each half, and it has no other operation.
    bool is_complex;
} reduction_numbers[OMPI_OP_BASE_TYPE_MAX];

// Gives no operation if the reduction is for another component. MPI has every rank pass the same predefined operation
// and type, so they all get the same answer.
static inline __attribute__((always_inline)) reduction_t reduction_of(ompi_op_t *op, ompi_datatype_t *type) {
    const reduction_t none = {0};
    // A program's own function may call MPI, or wait for Python's lock, and would run with the context locked.
    if (!ompi_op_is_intrinsic(op) || !ompi_datatype_is_predefined(type)) return none;
    int class = ompi_op_ddt_map[type->id];
    if (class < 0 || !op->o_func.intrinsic.fns[class]) return none;

    const struct reduction_operation *operation = &reduction_operations[op->op_type];
    const struct reduction_number *number = &reduction_numbers[class];
    if (operation->built_in && number->size == type->super.size &&
        (!number->is_complex || operation->built_in == CW_OP_SUM))
        return (reduction_t){operation->built_in, number->type, NULL, NULL};
    // An element with padding would be packed, and the function would then misread it.
    if (!operation->function || !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS)) return none;
    return (reduction_t){CW_OP_FUNCTION, 0, operation->function, type};
}

#endif
