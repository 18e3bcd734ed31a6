// A spawned job disconnects and is then killed, which is no concern of its parent's. mpirun is kept from noticing.

#include <signal.h>
#include <sys/wait.h>

#include "check.h"

// The process that mpirun watches outlives the rank, and ends the job.
static void watch(pid_t child) {
    waitpid(child, NULL, 0);
    tell("killed");
    compute_until("finished");
    _exit(1);
}

int main(int argc, char **argv) {
    pid_t child = argc > 1 ? fork() : 0;
    if (child) watch(child);

    MPI_Comm other;
    start(MPI_THREAD_SINGLE);
    if (argc > 1)
        MPI_Comm_get_parent(&other);
    else
        MPI_Comm_spawn(argv[0], (char *[]){"child", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
    exchange(other, 0, 1);
    MPI_Comm_disconnect(&other);
    if (argc > 1) {
        compute_until("disconnected");
        raise(SIGKILL);
    }
    tell("disconnected");
    compute_until("killed");
    // A death is noticed within a second.
    for (double began = MPI_Wtime(); MPI_Wtime() - began < 1.5;)
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &(int){0}, MPI_STATUS_IGNORE);
    puts("the parent has gone on");
    fflush(stdout);
    tell("finished");
    _exit(1);
}
