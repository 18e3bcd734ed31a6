// Every rank sends every rank a message of its own size, and the sizes change from round to round.

#include "check.h"

static const int SIZES[] = {0, 1, 10, 11, 226, 227, 4096, 20000, 32768, 32770, 32800, 100000, 400001};

static int size_for(int from, int to, int round) { return SIZES[(from * 5 + to + round * 7) % COUNT(SIZES)]; }

static uint32_t seed_for(int from, int to, int round) { return (round * ranks + from) * ranks + to; }

int main(void) {
    start(MPI_THREAD_SINGLE);
    size_t capacity = (size_t)ranks * SIZES[COUNT(SIZES) - 1];
    uint8_t *out = malloc(capacity), *in = malloc(capacity);
    int out_sizes[ranks], out_starts[ranks], in_sizes[ranks], in_starts[ranks];
    for (int round = 0; round < 3; round++) {
        for (int peer = 0, sent = 0, received = 0; peer < ranks; peer++) {
            out_starts[peer] = sent;
            in_starts[peer] = received;
            sent += out_sizes[peer] = size_for(rank, peer, round);
            received += in_sizes[peer] = size_for(peer, rank, round);
            fill(out + out_starts[peer], out_sizes[peer], seed_for(rank, peer, round));
        }
        MPI_Alltoallv(out, out_sizes, out_starts, MPI_BYTE, in, in_sizes, in_starts, MPI_BYTE,
                      MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++)
            CHECK(holds(in + in_starts[peer], in_sizes[peer], seed_for(peer, rank, round)));
    }
    MPI_Finalize();
}
