// What the MPI test programs share: start-up, a check that ends the job, and data that names its own origin.

#include <limits.h>
#include <malloc.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK(condition)                                                                                     \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "rank %d: %s:%d: %s\n", rank, __FILE__, __LINE__, #condition);                   \
            MPI_Abort(MPI_COMM_WORLD, 2);                                                                    \
        }                                                                                                    \
    } while (0)

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, ranks;

static inline void start(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(provided >= thread_level);
}

static inline uint8_t pattern(uint32_t seed, size_t at) { return (uint8_t)((at + seed) * 2654435761u >> 19); }

static inline uint8_t *fill(uint8_t *bytes, size_t length, uint32_t seed) {
    for (size_t at = 0; at < length; at++) bytes[at] = pattern(seed, at);
    return bytes;
}

static inline int holds(const uint8_t *bytes, size_t length, uint32_t seed) {
    for (size_t at = 0; at < length; at++)
        if (bytes[at] != pattern(seed, at)) return 0;
    return 1;
}

static inline int has_pml(void) { return !strcmp(getenv("OMPI_MCA_pml"), "corewire"); }

// With these two, ranks wait for each other by files in the job's directory, and make no MPI call.
static inline void tell(const char *file) { CHECK(!fclose(fopen(file, "w"))); }

static inline void compute_until(const char *file) {
    while (unlink(file)) usleep(1000);
}

static inline long peak_kib(void) {
    struct rusage usage;
    CHECK(!getrusage(RUSAGE_SELF, &usage));
    return usage.ru_maxrss;
}

// The least that the heap grows in any of a few calls of `work`. A leak shows in each, and a pool that fills does not.
static inline long steady_growth(void (*work)(void *argument), void *argument) {
    long least = LONG_MAX;
    for (int call = 0; call < 4; call++) {
        long before = (long)mallinfo2().uordblks;
        work(argument);
        long growth = (long)mallinfo2().uordblks - before;
        if (growth < least) least = growth;
    }
    return least;
}

// Swaps a message of each protocol with `peer`, which does the same.
static inline void exchange(MPI_Comm comm, int peer, int tag) {
    static const int sizes[] = {0, 8, 300, 20000, 300000};
    for (int i = 0; i < COUNT(sizes); i++) {
        uint8_t *out = fill(malloc(sizes[i] + 1), sizes[i], tag + i), *in = calloc(sizes[i] + 1, 1);
        MPI_Sendrecv(out, sizes[i], MPI_BYTE, peer, tag, in, sizes[i], MPI_BYTE, peer, tag, comm,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, sizes[i], tag + i));
        free(out);
        free(in);
    }
}
