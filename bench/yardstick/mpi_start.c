/* Rank 0's time from before MPI_Init to after MPI_Finalize. One allreduce lies between, so that a library cannot
 * leave its connections for later. Build: mpicc -O2 -o mpi_start mpi_start.c */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

static double milliseconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

int main(void) {
    int rank, ranks, one = 1, sum;
    double start = milliseconds();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    if (!rank) printf("init_to_finalize_%d %.1f ms any\n", ranks, milliseconds() - start);
    return sum != ranks;
}
