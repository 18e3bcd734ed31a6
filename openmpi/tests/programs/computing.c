// Rank 0 puts to rank 1, which waits for the data without calling MPI.

#include <sched.h>

#include "check.h"

int main(void) {
    start(MPI_THREAD_SINGLE);
    static _Atomic int flag;
    int one = 1;
    MPI_Win window;
    MPI_Win_create(&flag, sizeof flag, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    if (rank == 0) {
        // Rank 1 has left MPI once this has arrived.
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Put(&one, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    } else {
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        while (!flag) sched_yield();
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Finalize();
}
