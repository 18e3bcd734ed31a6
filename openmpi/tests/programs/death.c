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
    // Rank 1 dies only once rank 0 needs nothing more from it but the message that never comes.
    if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) raise(SIGKILL);
    CHECK(!"a dead rank sent a message");
}
