// MPI_Get_accumulate with a derived datatype, and with a count that ends in a short piece, gives what was there.
// An accumulate for which there is no atomic keeps no memory.

#include "check.h"

enum { ITEMS = 1030, FEW = 5, REPEATS = 100 };

static int memory[ITEMS], given[ITEMS], found[2 * ITEMS];
static MPI_Win window;

// Each rank is the only one to touch its neighbour's memory. The results are `spacing` apart.
static void fetch(int count, int spacing, MPI_Op op) {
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

static void accumulate_often(void *type) {
    for (int i = 0; i < REPEATS; i++)
        MPI_Accumulate(given, 1, type, (rank + 1) % ranks, 0, 1, type, MPI_MAX, window);
    MPI_Win_fence(0, window);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    const MPI_Op ops[] = {MPI_SUM, MPI_REPLACE, MPI_NO_OP};
    for (int i = 0; i < COUNT(ops); i++) {
        fetch(FEW, 2, ops[i]);
        fetch(ITEMS, 1, ops[i]);
    }
    MPI_Datatype two;
    MPI_Type_contiguous(2, MPI_INT, &two);
    MPI_Type_commit(&two);
    CHECK(steady_growth(accumulate_often, MPI_INT) < 16 * REPEATS);
    CHECK(steady_growth(accumulate_often, two) < 16 * REPEATS);
    MPI_Type_free(&two);
    MPI_Win_free(&window);
    MPI_Finalize();
}
