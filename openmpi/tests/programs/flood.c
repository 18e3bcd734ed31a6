// Two ranks each start far more sends than the transport holds, before either receives.
// Every third message is strided, so that it has to be packed.

#include "check.h"

enum { MESSAGES = 3000 };

static int size_for(int message) {
    static const int sizes[] = {8, 200, 3000, 1, 30000, 0, 70000, 8, 16, 300000};
    return sizes[message % COUNT(sizes)];
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &every_other);
    MPI_Type_commit(&every_other);
    static MPI_Request requests[MESSAGES];
    static uint8_t out[1 << 20], in[1 << 19];
    fill(out, sizeof out, 0);

    for (int i = 0; i < MESSAGES; i++)
        MPI_Isend(out + i, size_for(i), i % 3 ? MPI_BYTE : every_other, !rank, i, MPI_COMM_WORLD,
                  &requests[i]);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Status status;
        int size, stride = i % 3 ? 1 : 2;
        MPI_Recv(in, sizeof in, MPI_BYTE, !rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &size);
        CHECK(status.MPI_TAG == i && size == size_for(i));
        for (int at = 0; at < size; at++) CHECK(in[at] == out[i + at * stride]);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    MPI_Type_free(&every_other);
    MPI_Finalize();
}
