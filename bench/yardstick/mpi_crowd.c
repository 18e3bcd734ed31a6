/* An allreduce among more ranks than CPUs: run it with 8 ranks on two. Each round writes its input afresh and checks its result.
 * Build: mpicc -O2 -o mpi_crowd mpi_crowd.c */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_WORDS = 1 << 17, SLICES = 15 };
static double out[MAX_WORDS], in[MAX_WORDS], stamp;
static int rank, ranks;

static int ascending(const void *a, const void *b) { return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b); }

static void allreduce(int words) {
    int bad = 0;
    stamp++;
    for (int i = 0; i < words; i += 8) out[i] = stamp;
    MPI_Allreduce(out, in, words, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < words; i += 8) bad |= in[i] != ranks * stamp;
    if (bad) MPI_Abort(MPI_COMM_WORLD, 1);
}

static void report(int words, int rounds) {
    double times[SLICES];
    for (int slice = 0; slice < SLICES; slice++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int round = 0; round < rounds; round++) allreduce(words);
        MPI_Barrier(MPI_COMM_WORLD);
        times[slice] = (MPI_Wtime() - start) * 1e9 / rounds;
    }
    qsort(times, SLICES, sizeof *times, ascending);
    if (!rank) printf("crowd_allreduce_%d %.0f ns any\n", 8 * words, times[SLICES / 2]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    report(1, 200);
    report(MAX_WORDS, 4);
    MPI_Finalize();
    return 0;
}
