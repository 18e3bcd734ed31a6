// Put, get and accumulate on windows of heap memory, which only the BTL can reach.

#include <complex.h>
#include <string.h>

#include "check.h"

static MPI_Win open_window(void *memory, size_t length) {
    MPI_Win window;
    MPI_Win_create(memory, length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    return window;
}

static void close_window(MPI_Win window) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void a_get_returns_what_was_put(int size) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    uint8_t *memory = calloc(size + 1, 1), *out = fill(malloc(size), size, rank), *in = calloc(size, 1);
    MPI_Win window = open_window(memory + 1, size);
    MPI_Put(out, size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_flush(next, window);
    MPI_Get(in, size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_flush(next, window);
    CHECK(holds(in, size, rank));
    close_window(window);
    CHECK(memory[0] == 0 && holds(memory + 1, size, previous));
    free(memory);
    free(out);
    free(in);
}

static void more_puts_than_the_library_queues_all_land(void) {
    enum { PUTS = 20000 };
    static uint8_t memory[PUTS], out[PUTS];
    fill(out, PUTS, 1);
    MPI_Win window = open_window(memory, PUTS);
    for (int at = 0; at < PUTS; at++)
        MPI_Put(out + at, 1, MPI_BYTE, (rank + 1) % ranks, at, 1, MPI_BYTE, window);
    close_window(window);
    CHECK(holds(memory, PUTS, 1));
}

// `counters` is this rank's part of the window: one to add to, and one to compare and swap.
static void no_increment_is_lost(MPI_Win window, int64_t counters[2]) {
    enum { INCREMENTS = 200 };
    int64_t one = 1, old, seen;
    counters[0] = counters[1] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Fetch_and_op(&one, &seen, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        do {
            old = seen;
            int64_t next = old + 1;
            MPI_Compare_and_swap(&next, &old, &seen, MPI_INT64_T, 0, 1, window);
            MPI_Win_flush(0, window);
        } while (seen != old);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank != 0 || (counters[0] == INCREMENTS * ranks && counters[1] == INCREMENTS * ranks));
    MPI_Win_free(&window);
}

static void counters_are_exact_in_either_kind_of_window(void) {
    MPI_Win window;
    int64_t own[2], *allocated;
    MPI_Win_create(own, sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    no_increment_is_lost(window, own);
    MPI_Win_allocate(sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &window);
    no_increment_is_lost(window, allocated);
}

// Rank 0 has to see a put while it makes no call but those on its own window.
static void polling_a_window_serves_peers(void) {
    int flag = 0, one = 1, seen = 0;
    MPI_Win window = open_window(&flag, sizeof flag);
    if (rank == 1) MPI_Put(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    while (rank == 0 && !seen) {
        MPI_Get(&seen, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_flush(0, window);
    }
    close_window(window);
}

// Rank 1 applies `op` to an item at rank 0. The reference is MPI's own local reduction.
static void accumulate(MPI_Datatype type, MPI_Op op, const void *initial, const void *operand, int offset) {
    _Alignas(8) char memory[16] = {0}, expected[8], old[8];
    int size;
    MPI_Type_size(type, &size);
    memcpy(memory + offset, initial, size);
    memcpy(expected, op == MPI_REPLACE ? operand : initial, size);
    if (op != MPI_REPLACE) MPI_Reduce_local(operand, expected, 1, type, op);

    MPI_Win window = open_window(memory, offset + size);
    if (rank == 1) MPI_Fetch_and_op(operand, old, type, 0, offset, op, window);
    close_window(window);
    if (rank > 1 || !memcmp(rank ? old : memory + offset, rank ? initial : expected, size)) return;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Type_get_name(type, name, &size);
    fprintf(stderr, "operation %d on %s at offset %d went wrong\n", MPI_Op_c2f(op), name, offset);
    MPI_Abort(MPI_COMM_WORLD, 2);
}

// A BTL is told only an operand's width and whether it is a float, which is not always enough.
static void atomics_agree_with_local_reductions(void) {
    const MPI_Op ops[] = {MPI_SUM, MPI_REPLACE, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND,
                          MPI_BOR, MPI_BXOR,    MPI_LAND, MPI_LOR, MPI_LXOR};
    enum { FOR_COMPLEX = 3, FOR_REAL = 5 };
    for (int i = 0; i < COUNT(ops); i++) {
        accumulate(MPI_INT8_T, ops[i], &(int8_t){-6}, &(int8_t){3}, 1);
        accumulate(MPI_INT32_T, ops[i], &(int32_t){-6}, &(int32_t){3}, 4);
        accumulate(MPI_UINT32_T, ops[i], &(uint32_t){-6}, &(uint32_t){3}, 0);
        accumulate(MPI_INT64_T, ops[i], &(int64_t){-6}, &(int64_t){3}, 0);
        accumulate(MPI_INT64_T, ops[i], &(int64_t){-6}, &(int64_t){3}, 4);
        accumulate(MPI_UINT64_T, ops[i], &(uint64_t){-6}, &(uint64_t){3}, 0);
        if (i < FOR_REAL) accumulate(MPI_FLOAT, ops[i], &(float){-1.5}, &(float){-2.25}, 4);
        if (i < FOR_REAL) accumulate(MPI_DOUBLE, ops[i], &(double){-1.5}, &(double){-2.25}, 0);
        if (i < FOR_COMPLEX)
            accumulate(MPI_C_FLOAT_COMPLEX, ops[i], &(float complex){1 + 2 * I}, &(float complex){3 - 5 * I},
                       0);
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int size = 1; size < 8 << 20; size = size * 9 + 4) a_get_returns_what_was_put(size);
    more_puts_than_the_library_queues_all_land();
    counters_are_exact_in_either_kind_of_window();
    polling_a_window_serves_peers();
    atomics_agree_with_local_reductions();
    MPI_Finalize();
}
