// Every predefined operation on every type that has it, and the collectives that the component leaves to Open MPI.

#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "coll.h"

enum { LENGTH = 1500 };

// From -2 to 2, so that no result is rounded or overflows.
static int small(int from, int at) { return pattern((uint32_t)from * 7919, (size_t)at) % 5 - 2; }

// Checks a reduction of `value`, given `from` and `at`, against `result`, given `a` and `b`.
#define TRY(Type, type, op, value, result, are_equal, is_taken)                                              \
    for (int blocks = 0; blocks < 2; blocks++) {                                                             \
        static Type own[LENGTH], all[LENGTH];                                                                \
        for (int at = 0, from = rank; at < LENGTH; at++) own[at] = value;                                    \
        EITHER(blocks, Allreduce, Iallreduce, own, all, LENGTH, type, op, MPI_COMM_WORLD);                   \
        CHECK(ran_on_corewire() == is_taken);                                                                \
        for (int at = 0, from; at < LENGTH; at++) {                                                          \
            Type a = (from = 0, value), b;                                                                   \
            while (++from < ranks) b = value, a = result;                                                    \
            b = all[at];                                                                                     \
            CHECK(are_equal);                                                                                \
        }                                                                                                    \
    }

#define NUMBER(Type, type, op, result) TRY(Type, type, op, (Type)small(from, at), (Type)(result), a == b, true)
#define ORDERED(Type, type)                                                                                  \
    NUMBER(Type, type, MPI_MIN, a < b ? a : b) NUMBER(Type, type, MPI_MAX, a > b ? a : b)
#define REAL(Type, type) NUMBER(Type, type, MPI_SUM, a + b) NUMBER(Type, type, MPI_PROD, a * b) ORDERED(Type, type)
#define LOGICAL(Type, type)                                                                                  \
    NUMBER(Type, type, MPI_LAND, a && b) NUMBER(Type, type, MPI_LOR, a || b) NUMBER(Type, type, MPI_LXOR, !a != !b)
#define BITS(Type, type)                                                                                     \
    NUMBER(Type, type, MPI_BAND, a & b) NUMBER(Type, type, MPI_BOR, a | b) NUMBER(Type, type, MPI_BXOR, a ^ b)
#define INTEGER(Type, type) REAL(Type, type) LOGICAL(Type, type) BITS(Type, type)
#define COMPLEX(Type, type)                                                                                  \
    TRY(Type, type, MPI_SUM, small(from, at) + small(from, at + 1) * I, a + b, a == b, true)                 \
    TRY(Type, type, MPI_PROD, small(from, at) + small(from, at + 1) * I, a * b, a == b, true)
#define LOCATION(Value, type, op, beats, is_taken)                                                           \
    {                                                                                                        \
        typedef struct { Value value; int index; } Pair;                                                     \
        TRY(Pair, type, op, ((Pair){small(from, at), from}), b.value beats a.value ? b : a,                  \
            a.value == b.value && a.index == b.index, is_taken)                                              \
    }
#define PAIR(Value, type, is_taken)                                                                          \
    LOCATION(Value, type, MPI_MINLOC, <, is_taken) LOCATION(Value, type, MPI_MAXLOC, >, is_taken)

static void predefined_operations_are_those_of_c(void) {
    INTEGER(int8_t, MPI_INT8_T) INTEGER(unsigned char, MPI_UNSIGNED_CHAR)
    INTEGER(short, MPI_SHORT) REAL(uint32_t, MPI_UINT32_T) ORDERED(uint16_t, MPI_UINT16_T)
    INTEGER(int, MPI_INT) INTEGER(long, MPI_LONG) ORDERED(unsigned long, MPI_UNSIGNED_LONG)
    ORDERED(int64_t, MPI_INT64_T) ORDERED(uint64_t, MPI_UINT64_T) BITS(uint8_t, MPI_BYTE) LOGICAL(bool, MPI_C_BOOL)
    REAL(float, MPI_FLOAT) REAL(double, MPI_DOUBLE) REAL(long double, MPI_LONG_DOUBLE)
    REAL(int, MPI_INTEGER) REAL(float, MPI_REAL) REAL(double, MPI_DOUBLE_PRECISION) LOGICAL(int, MPI_LOGICAL)
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX) COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX)
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
    PAIR(int, MPI_2INT, true) PAIR(float, MPI_FLOAT_INT, true)
    PAIR(double, MPI_DOUBLE_INT, false) PAIR(short, MPI_SHORT_INT, false)
}

static void a_nan_spoils_a_sum_and_loses_a_comparison(void) {
    for (int holder = 0; holder < ranks; holder++) {
        double own = rank == holder ? NAN : 1, sum, most;
        MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allreduce(&own, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        CHECK(isnan(sum) && most == 1 && ran_on_corewire());
    }
}

// Writes the digits of one number after the other's, which depends on their order. It calls MPI, as such functions do.
static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    int is_waiting;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_SELF, &is_waiting, MPI_STATUS_IGNORE);
    CHECK(*type == MPI_LONG);
    for (long *first = left, *second = right; second < (long *)right + *count; first++, second++) {
        long shift = 10;
        while (shift <= *second) shift *= 10;
        *second += *first * shift;
    }
}

static void a_programs_own_operation_keeps_the_order_of_ranks(void) {
    MPI_Op op;
    MPI_Op_create(append, false, &op);
    long own[8], digits = 0, result;
    int ones[8];
    for (int other = 0; other < ranks; other++) {
        own[other] = rank + 1;
        ones[other] = 1;
        digits = digits * 10 + other + 1;
    }
    for (int blocks = 0; blocks < 2; blocks++) {
#define GIVES_DIGITS(has_result, ...) result = 0, EITHER(blocks, __VA_ARGS__); CHECK(!(has_result) || result == digits)
        GIVES_DIGITS(true, Allreduce, Iallreduce, own, &result, 1, MPI_LONG, op, MPI_COMM_WORLD);
        GIVES_DIGITS(rank == 1, Reduce, Ireduce, own, &result, 1, MPI_LONG, op, 1, MPI_COMM_WORLD);
        GIVES_DIGITS(rank == ranks - 1, Scan, Iscan, own, &result, 1, MPI_LONG, op, MPI_COMM_WORLD);
        CHECK(!ran_on_corewire());
        // Open MPI may hand out these results with a scatter, which the component takes.
        GIVES_DIGITS(true, Reduce_scatter, Ireduce_scatter, own, &result, ones, MPI_LONG, op, MPI_COMM_WORLD);
        GIVES_DIGITS(true, Reduce_scatter_block, Ireduce_scatter_block, own, &result, 1, MPI_LONG, op, MPI_COMM_WORLD);
        ran_on_corewire();
    }
    MPI_Request request;
    MPI_Iallreduce(own, &result, 1, MPI_LONG, op, MPI_COMM_WORLD, &request);
    MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(result == digits);
}

// Rank 0 is one side.
static void an_intercommunicator_sums_the_other_side(void) {
    MPI_Comm side, both;
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, 0, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, !rank, 0, &both);
    for (int blocks = 0; blocks < 2; blocks++) {
        int one = 1, sum = 0;
        EITHER(blocks, Allreduce, Iallreduce, &one, &sum, 1, MPI_INT, MPI_SUM, both);
        CHECK(sum == (rank ? 1 : ranks - 1));
    }
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}

int main(void) {
    start_counting(MPI_THREAD_SINGLE);
    CHECK(ranks > 1 && ranks <= 6);
    predefined_operations_are_those_of_c();
    a_nan_spoils_a_sum_and_loses_a_comparison();
    a_programs_own_operation_keeps_the_order_of_ranks();
    an_intercommunicator_sums_the_other_side();
    return finish_counting();
}
