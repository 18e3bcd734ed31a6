// Joins its job three times, and prints what that has added to the process. With WITH_MPI it is an MPI
// program, which joins once before MPI_Init where Open MPI allows it.

#define _GNU_SOURCE
#include <netinet/in.h>
#include <signal.h>

#include "../c/expect.h"

#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { LINE = 4096, JOINS = 3 };

// Appends the lines of `path` that have `word` to `text`, and returns it.
static char *grep(const char *word, const char *path, char text[LINE]) {
    char line[LINE];
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file))
        if (strstr(line, word)) strncat(text, line, LINE - 1 - strlen(text));
    fclose(file);
    return text;
}

static char *signals(char text[LINE]) {
    // glibc takes a signal of its own for the first thread, so /proc's mask would differ.
    for (int number = 1; number <= SIGRTMAX; number++) {
        struct sigaction action;
        if (!sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL)
            sprintf(text + strlen(text), "%d:%d ", number, action.sa_handler == SIG_IGN);
    }
    return grep("SigBlk", "/proc/self/status", text);
}

// PMIx has a connection to the launcher, and waits for none.
static int has_port(void) {
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        struct sockaddr_storage own, other;
        if (getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own})) continue;
        if (own.ss_family != AF_INET && own.ss_family != AF_INET6) continue;
        if (getpeername(descriptor, (struct sockaddr *)&other, &(socklen_t){sizeof other})) return 1;
    }
    return 0;
}

static cw_context *join(void) {
    cw_context *context;
    char before[LINE] = "", after[LINE] = "";
    signals(before);
    OK(cw_join(NULL, 0, &context));
    EXPECT(!strcmp(before, signals(after)));
    return context;
}

int main(void) {
#if OMPI_MAJOR_VERSION >= 5
    // It fails if anything has opened PMIx before it.
    MPI_Init(NULL, NULL);
#endif
    cw_context *contexts[JOINS] = {join()};
    int rank = cw_rank(contexts[0]), size = cw_size(contexts[0]);
#if defined WITH_MPI && OMPI_MAJOR_VERSION < 5
    MPI_Init(NULL, NULL);
#endif
    for (int i = 1; i < JOINS; i++) {
        contexts[i] = join();
        EXPECT(cw_rank(contexts[i]) == rank && cw_size(contexts[i]) == size);
    }
#ifdef WITH_MPI
    // A new communicator for the host, and MPI_Finalize, both need PMIx to be open still.
    int mpi_rank, sum = 1;
    MPI_Comm host;
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(mpi_rank == rank && sum == size);
    MPI_Finalize();
#endif
    int has_libfabric = *grep("libfabric", "/proc/self/maps", (char[LINE]){0}) != 0;
    int threads = atoi(strchr(grep("Threads:", "/proc/self/status", (char[LINE]){0}), ':') + 1);
    printf("rank %d of %d: port=%d libfabric=%d threads=%d\n", rank, size, has_port(), has_libfabric,
           threads);
    for (int i = 0; i < JOINS; i++) {
        OK(cw_barrier(contexts[i]));
        OK(cw_close(contexts[i]));
    }
}
