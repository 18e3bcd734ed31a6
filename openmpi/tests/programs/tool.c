// A tool holds MPI_T to the end, which keeps Open MPI from closing its components.

#include "check.h"

int main(void) {
    MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
    start(MPI_THREAD_SINGLE);
    exchange(MPI_COMM_WORLD, !rank, 0);
    MPI_Finalize();
}
