// osc/rdma releases an accumulate's lock from the callback of its put. Here more puts wait by then than the
// library has room for, since the target calls MPI only now and then.

#include <unistd.h>

#include "check.h"

enum { ROUNDS = 3, ITEMS = 100, PUTS = 30000, PIECE = 256 };

static struct {
    int sums[ITEMS];
    uint8_t bytes[PIECE];
} memory;

int main(void) {
    start(MPI_THREAD_SINGLE);
    int ones[ITEMS];
    uint8_t piece[PIECE];
    for (int i = 0; i < ITEMS; i++) ones[i] = 1;
    fill(piece, PIECE, 0);
    MPI_Win window;
    MPI_Win_create(&memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 0) {
            MPI_Accumulate(ones, ITEMS, MPI_INT, 1, 0, ITEMS, MPI_INT, MPI_SUM, window);
            for (int i = 0; i < PUTS; i++)
                MPI_Put(piece, PIECE, MPI_BYTE, 1, sizeof ones, PIECE, MPI_BYTE, window);
            MPI_Win_flush(1, window);
        }
        MPI_Request barrier;
        MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
        for (int ended = 0; !ended; usleep(rank ? 2000 : 0)) MPI_Test(&barrier, &ended, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int i = 0; i < ITEMS; i++) CHECK(rank == 0 || memory.sums[i] == ROUNDS);
    CHECK(rank == 0 || holds(memory.bytes, PIECE, 0));
    MPI_Finalize();
}
