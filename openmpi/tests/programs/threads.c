// Several threads on each of two ranks send, receive, put and get at once.

#include <pthread.h>
#include <string.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 30, SLOT = 50000 };

static MPI_Win windows[THREADS];

static void *work(void *argument) {
    int thread = (int)(intptr_t)argument;
    uint8_t out[SLOT], in[SLOT];
    for (int round = 0; round < ROUNDS; round++) {
        int seed = round * THREADS + thread, size = round % 2 ? SLOT : 8;
        exchange(MPI_COMM_WORLD, !rank, seed);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, !rank, 0, windows[thread]);
        MPI_Put(fill(out, size, seed), size, MPI_BYTE, !rank, 0, size, MPI_BYTE, windows[thread]);
        MPI_Win_flush(!rank, windows[thread]);
        MPI_Get(memset(in, 0, size), size, MPI_BYTE, !rank, 0, size, MPI_BYTE, windows[thread]);
        MPI_Win_unlock(!rank, windows[thread]);
        CHECK(holds(in, size, seed));
    }
    return NULL;
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    static uint8_t memory[THREADS][SLOT];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        MPI_Win_create(memory[i], SLOT, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)(intptr_t)i));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    for (int i = 0; i < THREADS; i++) MPI_Win_free(&windows[i]);
    MPI_Finalize();
}
