// MPI_Get_accumulate with a derived datatype, and with a count that ends in a short piece, gives what was there.
// An accumulate for which there is no atomic keeps no memory.

#include <malloc.h>

#include "check.h"

enum { ITEMS = 1030, FEW = 5, REPEATS = 2000 };

static int memory[ITEMS], given[ITEMS], found[2 * ITEMS];

// Each rank is the only one to touch its neighbour's memory. The results are `spacing` apart.
static void fetch(int count, int spacing, MPI_Op op, MPI_Win window) {
    for (int i = 0; i < ITEMS; i++) memory[i] = i, given[i] = 1000 + i;
    MPI_Datatype spaced;
    MPI_Type_vector(count, 1, spacing, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Win_fence(0, window);
    MPI_Get_accumulate(given, count, MPI_INT, found, spacing == 1 ? count : 1, spacing == 1 ? MPI_INT : spaced,
                       (rank + 1) % ranks, 0, count, MPI_INT, op, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < count; i++) {
        CHECK(found[i * spacing] == i);
        CHECK(memory[i] == (op == MPI_REPLACE ? 0 : i) + (op == MPI_NO_OP ? 0 : given[i]));
        found[i * spacing] = -1;
    }
    MPI_Type_free(&spaced);
}

static size_t heap_after_accumulates(int count, MPI_Datatype type, MPI_Win window) {
    for (int i = 0; i < REPEATS; i++)
        MPI_Accumulate(given, count, type, (rank + 1) % ranks, 0, count, type, MPI_MAX, window);
    MPI_Win_fence(0, window);
    return mallinfo2().uordblks;
}

// A leak would be of 128 bytes a call, or more.
static void keep_nothing(int count, MPI_Datatype type, MPI_Win window) {
    size_t before = heap_after_accumulates(count, type, window);
    CHECK(heap_after_accumulates(count, type, window) < before + REPEATS * 64);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Win window;
    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    const MPI_Op ops[] = {MPI_SUM, MPI_REPLACE, MPI_NO_OP};
    for (int i = 0; i < COUNT(ops); i++) {
        fetch(FEW, 2, ops[i], window);
        fetch(ITEMS, 1, ops[i], window);
    }
    MPI_Datatype two;
    MPI_Type_contiguous(2, MPI_INT, &two);
    MPI_Type_commit(&two);
    keep_nothing(1, MPI_INT, window);
    keep_nothing(1, two, window);
    MPI_Type_free(&two);
    MPI_Win_free(&window);
    MPI_Finalize();
}
