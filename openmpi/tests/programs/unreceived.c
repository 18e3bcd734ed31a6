// Rank 0 sends 160 MB to a rank that makes progress and receives none of it. Neither's memory may follow.

#include "check.h"

enum { MESSAGES = 5000, LENGTH = 32000, LAST = 1, MOST_GROWTH_KIB = 32 << 10 };

static void messages_that_wait_take_bounded_memory(void) {
    static uint8_t out[LENGTH + MESSAGES], in[LENGTH];
    static MPI_Request requests[MESSAGES];
    fill(out, sizeof out, 0);
    long before = peak_kib();
    if (rank == 0) {
        for (int i = 0; i < MESSAGES; i++) MPI_Isend(out + i, LENGTH, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Send(NULL, 0, MPI_BYTE, 1, LAST, MPI_COMM_WORLD);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, LAST, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Recv(in, LENGTH, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(in, LENGTH, i));
        }
    }
    CHECK(peak_kib() - before < MOST_GROWTH_KIB);
}

// The second communicator has the index of the first.
static void a_message_that_is_never_received_goes_with_its_communicator(void) {
    for (int round = 0; round < 2; round++) {
        MPI_Comm comm;
        int got;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Send(&round, 1, MPI_INT, !rank, 0, comm);
        MPI_Probe(!rank, 0, comm, MPI_STATUS_IGNORE);
        if (round == 1) {
            MPI_Recv(&got, 1, MPI_INT, !rank, 0, comm, MPI_STATUS_IGNORE);
            CHECK(got == 1);
        }
        MPI_Comm_free(&comm);
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    messages_that_wait_take_bounded_memory();
    a_message_that_is_never_received_goes_with_its_communicator();
    MPI_Finalize();
}
