// A spawned job sends one message and finishes, before its parent has named it in any call.

#include "check.h"

static void child(MPI_Comm parent) {
    MPI_Send(&(int){42}, 1, MPI_INT, 0, 0, parent);
    MPI_Comm_free(&parent);
    MPI_Finalize();
    tell("finished");
}

static void poll_for_a_while(void) {
    for (double began = MPI_Wtime(); MPI_Wtime() - began < 0.3;)
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &(int){0}, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Comm other;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&other);
    if (argc > 1) return child(other), 0;

    MPI_Comm_spawn(argv[0], (char *[]){"child", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
    while (unlink("finished")) poll_for_a_while();
    poll_for_a_while();
    int got, done, cancelled;
    MPI_Recv(&got, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    CHECK(got == 42);

    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&got, 1, MPI_INT, 0, 0, other, &request);
    MPI_Test(&request, &done, &status);
    CHECK(!done);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Comm_free(&other);
    MPI_Finalize();
}
