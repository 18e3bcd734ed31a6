// A stream of middling messages meets receives that are all posted already. So the receiver starts more gets
// at once than the library holds for one peer.

#include <string.h>

#include "check.h"

enum { MESSAGES = 6000, SIZE = 33 << 10 };

int main(void) {
    start(MPI_THREAD_SINGLE);
    static MPI_Request requests[MESSAGES];
    static uint8_t out[SIZE + MESSAGES], in[MESSAGES][SIZE];
    fill(out, sizeof out, 0);

    for (int i = 0; rank == 1 && i < MESSAGES; i++)
        MPI_Irecv(in[i], SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < MESSAGES; i++)
        MPI_Isend(out + i, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; rank == 1 && i < MESSAGES; i++) CHECK(memcmp(in[i], out + i, SIZE) == 0);
    MPI_Finalize();
}
