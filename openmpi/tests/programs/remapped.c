// Rank 0 sends from one address again and again, and maps new pages there after every few messages.

#include <sys/mman.h>

#include "check.h"

enum { MAPPINGS = 5, SENDS = 10, SIZE = 1 << 20 };

static void *map(void *address, int flags) {
    return mmap(address, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    uint8_t *buffer = map(NULL, 0);
    for (int seed = 0; seed < MAPPINGS * SENDS; seed++) {
        if (rank == 0) {
            if (seed % SENDS == 0) CHECK(map(buffer, MAP_FIXED) == buffer);
            MPI_Send(fill(buffer, SIZE, seed), SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(buffer, SIZE, seed));
        }
    }
    MPI_Finalize();
}
