// Rank 1 is killed while rank 0 waits for it. mpirun is kept from noticing, so only the component can say so.

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

int main(void) {
    // The process that mpirun watches is the parent, which outlives the rank until mpirun ends the job.
    if (!strcmp(getenv("OMPI_COMM_WORLD_RANK"), "1") && fork() > 0) pause();

    start(MPI_THREAD_SINGLE);
    exchange(MPI_COMM_WORLD, !rank, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) raise(SIGKILL);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(!"a dead rank sent a message");
}
