#include "reduction.h"

#include <opal/datatype/opal_datatype_internal.h>

// Open MPI's own arithmetic, for the types that the library lacks. The argument is the type.
#define DEFINE(name, op)                                                                                     \
    static void name(const void *left, void *right, size_t count, void *type) {                              \
        ompi_op_reduce(op, (void *)left, right, (int)count, type);                                           \
    }
DEFINE(sum, MPI_SUM)
DEFINE(product, MPI_PROD)
DEFINE(least, MPI_MIN)
DEFINE(most, MPI_MAX)
DEFINE(locate_least, MPI_MINLOC)
DEFINE(locate_most, MPI_MAXLOC)

// By `op_type`, which for an operation that Open MPI does not list is the last.
static const struct operation {
    // The library's, or 0.
    uint32_t built_in;
    void (*function)(const void *left, void *right, size_t count, void *type);
} operations[OMPI_OP_NUM_OF_TYPES + 1] = {
    [OMPI_OP_SUM] = {CW_OP_SUM, sum},
    [OMPI_OP_PROD] = {CW_OP_PRODUCT, product},
    [OMPI_OP_MIN] = {CW_OP_MIN, least},
    [OMPI_OP_MAX] = {CW_OP_MAX, most},
    [OMPI_OP_MINLOC] = {0, locate_least},
    [OMPI_OP_MAXLOC] = {0, locate_most},
    [OMPI_OP_BAND] = {CW_OP_AND, NULL},
    [OMPI_OP_BOR] = {CW_OP_OR, NULL},
    [OMPI_OP_BXOR] = {CW_OP_XOR, NULL},
    [OMPI_OP_LAND] = {CW_OP_LOGICAL_AND, NULL},
    [OMPI_OP_LOR] = {CW_OP_LOGICAL_OR, NULL},
    [OMPI_OP_LXOR] = {CW_OP_LOGICAL_XOR, NULL},
};

// The library's type for each class of Open MPI's, if its elements have that size. Fortran's depend on its compiler.
static const struct number {
    uint8_t size, type;
    // Its sum is that of each half, and it has no other operation.
    bool is_complex;
} numbers[OMPI_OP_BASE_TYPE_MAX] = {
#define NUMBER(class, bytes, name) [OMPI_OP_BASE_TYPE_##class] = {bytes, CW_TYPE_##name, false}
    NUMBER(INT8_T, 1, I8),
    NUMBER(INT16_T, 2, I16),
    NUMBER(INT32_T, 4, I32),
    NUMBER(INT64_T, 8, I64),
    NUMBER(UINT8_T, 1, U8),
    NUMBER(UINT16_T, 2, U16),
    NUMBER(UINT32_T, 4, U32),
    NUMBER(UINT64_T, 8, U64),
#ifdef OPAL_DATATYPE_LONG // Without it, these are among the above.
    NUMBER(LONG, 8, I64),
    NUMBER(UNSIGNED_LONG, 8, U64),
#endif
    NUMBER(BOOL, 1, U8),
    NUMBER(FLOAT, 4, F32),
    NUMBER(DOUBLE, 8, F64),
    NUMBER(INTEGER, 4, I32),
    NUMBER(LOGICAL, 4, I32),
    NUMBER(REAL, 4, F32),
    NUMBER(DOUBLE_PRECISION, 8, F64),
    [OMPI_OP_BASE_TYPE_C_FLOAT_COMPLEX] = {8, CW_TYPE_F32, true},
    [OMPI_OP_BASE_TYPE_C_DOUBLE_COMPLEX] = {16, CW_TYPE_F64, true},
};

bool reduction_translate(ompi_op_t *op, ompi_datatype_t *type, cw_collective *collective) {
    // A program's own function may call MPI, or wait for a lock such as Python's, and would run with the context locked.
    if (!ompi_op_is_intrinsic(op) || !ompi_datatype_is_predefined(type)) return false;
    int class = ompi_op_ddt_map[type->id];
    if (class < 0 || !op->o_func.intrinsic.fns[class]) return false;

    const struct operation *operation = &operations[op->op_type];
    const struct number *number = &numbers[class];
    if (operation->built_in && number->size == type->super.size &&
        (!number->is_complex || operation->built_in == CW_OP_SUM)) {
        collective->operation = operation->built_in;
        collective->type = number->type;
        return true;
    }
    // An element with padding would be packed, and the function would then misread it.
    if (!operation->function || !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS)) return false;
    collective->operation = CW_OP_FUNCTION;
    collective->element_size = type->super.size;
    collective->function = operation->function;
    collective->argument = type;
    return true;
}
