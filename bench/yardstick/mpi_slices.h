/* slices.h for two MPI ranks on one machine.
 *
 * A program that uses it takes the arguments [--thread-multiple] [DIVISOR]. The first asks for MPI_THREAD_MULTIPLE,
 * though one thread makes every call. The second divides the iteration counts: use 20 over TCP. */
#pragma once

#include <limits.h>
#include <mpi.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slices.h"

static int divisor = 1;

static void need(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "failed: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Test hosts each have their own /dev/shm, but share a $TMPDIR. */
static void share_probe(void) {
    const char *directory = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/probe-XXXXXX", directory ? directory : "/dev/shm");
    FILE *file = me ? NULL : fdopen(mkstemp(path), "r+");
    need(me || (file && ftruncate(fileno(file), sizeof *probe) == 0), "making the probe's file");
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (me) file = fopen(path, "r+");
    need(file != NULL, "opening the probe's file");
    probe = mmap(0, sizeof *probe, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fileno(file), 0);
    need(probe != MAP_FAILED, "mapping the probe");
    fclose(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!me) unlink(path);
}

static void start_mpi(int argc, char **argv) {
    int threads = argc > 1 && !strcmp(argv[1], "--thread-multiple"), provided, ranks;
    MPI_Init_thread(NULL, NULL, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    need(!threads || provided == MPI_THREAD_MULTIPLE, "asking for MPI_THREAD_MULTIPLE");
    if (argc > 1 + threads) divisor = atoi(argv[1 + threads]);
    need(divisor > 0, "the arguments are [--thread-multiple] [DIVISOR]");
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    need(ranks == 2, "the job must have two ranks");
    share_probe();
}

static void (*workload)(long);

/* The barrier keeps each rank inside MPI until the other needs nothing more from it. */
static void to_the_end(long n) {
    workload(n);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void measure_mpi(const char *name, size_t size, const char *unit, double work, void (*run)(long), long n) {
    workload = run;
    measure(name, size, unit, work, to_the_end, n / divisor);
}
