// Once its sends are complete, rank 0 makes no MPI call until a file shows that the last rank has them all.

#include <unistd.h>

#include "check.h"

enum { BURST = 1000 };

static void send_one_by_one(int peer, int *numbers, int count) {
    for (int i = 0; i < count; i++) MPI_Send(&numbers[i], 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
}

static void send_at_once(int peer, int *numbers, int count) {
    MPI_Request requests[BURST];
    for (int i = 0; i < count; i++) MPI_Isend(&numbers[i], 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static void arrives_unaided(void (*send)(int, int *, int), int count) {
    static int numbers[BURST];
    if (rank == 0) {
        for (int i = 0; i < count; i++) numbers[i] = i + count;
        send(ranks - 1, numbers, count);
        while (unlink("received")) usleep(1000);
    } else if (rank == ranks - 1) {
        for (int i = 0; i < count; i++) {
            MPI_Recv(numbers, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(numbers[0] == i + count);
        }
        CHECK(!fclose(fopen("received", "w")));
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    // The first of all has to wait for the connection.
    for (int count = 1; count <= 3; count++) arrives_unaided(send_one_by_one, count);
    arrives_unaided(send_at_once, 2);
    arrives_unaided(send_at_once, BURST);
    MPI_Finalize();
}
