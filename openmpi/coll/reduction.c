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

const struct reduction_operation reduction_operations[] = {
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

const struct reduction_number reduction_numbers[] = {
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
