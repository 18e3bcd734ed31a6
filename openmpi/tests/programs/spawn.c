// One rank spawns two jobs of one rank. They talk to it, then connect to each other by a port, and leave
// first.

#include "check.h"

static void parent(char *program) {
    MPI_Comm children[2];
    char port[MPI_MAX_PORT_NAME];
    for (int i = 0; i < 2; i++) {
        char *arguments[] = {i ? "connect" : "accept", NULL};
        MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children[i],
                       MPI_ERRCODES_IGNORE);
        exchange(children[i], 0, 1);
    }
    MPI_Recv(port, sizeof port, MPI_CHAR, 0, 0, children[0], MPI_STATUS_IGNORE);
    MPI_Send(port, sizeof port, MPI_CHAR, 0, 0, children[1]);
    for (int i = 0; i < 2; i++) MPI_Comm_disconnect(&children[i]);
}

static void child(MPI_Comm origin, int accepts) {
    MPI_Comm sibling;
    char port[MPI_MAX_PORT_NAME] = "";
    exchange(origin, 0, 1);
    if (accepts) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Send(port, sizeof port, MPI_CHAR, 0, 0, origin);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &sibling);
        MPI_Close_port(port);
    } else {
        MPI_Recv(port, sizeof port, MPI_CHAR, 0, 0, origin, MPI_STATUS_IGNORE);
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &sibling);
    }
    exchange(sibling, 0, 2);
    MPI_Comm_disconnect(&sibling);
    MPI_Comm_disconnect(&origin);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm origin;
    MPI_Comm_get_parent(&origin);
    if (argc == 1)
        parent(argv[0]);
    else
        child(origin, argv[1][0] == 'a');
    MPI_Finalize();
}
