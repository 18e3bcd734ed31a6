// osc/rdma releases an accumulate's lock from the callback of its put. Here the target serves that put and
// then sleeps, so the callback comes while more puts wait than the library has room for.

#include <unistd.h>

#include "check.h"

enum { ITEMS = 100, PUTS = 10000, PIECE = 4000, PAUSE = 100000 };

static struct {
    _Atomic int sums[ITEMS];
    uint8_t bytes[PIECE];
} memory;

static void accumulate_and_flood(MPI_Win window) {
    static int ones[ITEMS];
    static uint8_t piece[PIECE];
    for (int i = 0; i < ITEMS; i++) ones[i] = 1;
    MPI_Accumulate(ones, ITEMS, MPI_INT, 1, 0, ITEMS, MPI_INT, MPI_SUM, window);
    usleep(PAUSE);
    fill(piece, PIECE, 0);
    for (int i = 0; i < PUTS; i++) MPI_Put(piece, PIECE, MPI_BYTE, 1, sizeof ones, PIECE, MPI_BYTE, window);
}

static void serve_the_accumulate_and_sleep(void) {
    // A few more polls send the answer.
    for (int polls = 0, found; polls < 100; polls += memory.sums[ITEMS - 1])
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    usleep(4 * PAUSE);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Win window;
    MPI_Win_create(&memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    if (rank == 0)
        accumulate_and_flood(window);
    else
        serve_the_accumulate_and_sleep();
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int i = 0; i < ITEMS; i++) CHECK(memory.sums[i] == rank);
    CHECK(rank == 0 || holds(memory.bytes, PIECE, 0));
    MPI_Finalize();
}
