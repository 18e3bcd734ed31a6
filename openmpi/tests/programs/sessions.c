// Open MPI 5.0 only: communicators that are made from a group, and have another index on each rank.

#include "check.h"

static MPI_Comm from_set(MPI_Session session, const char *set, const char *tag) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

int main(void) {
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Comm first = from_set(session, "mpi://WORLD", "first"), spacer = MPI_COMM_NULL, copy;
    MPI_Comm_rank(first, &rank);
    if (rank == 0) spacer = from_set(session, "mpi://SELF", "spacer");
    // These use up the credit for short messages.
    enum { FLOOD = 40000 };
    static MPI_Request requests[FLOOD];
    for (int i = 0; i < FLOOD; i++) MPI_Isend(&rank, 1, MPI_INT, !rank, 0, first, &requests[i]);
    MPI_Comm second = from_set(session, "mpi://WORLD", "second");
    for (int i = 0; i < FLOOD; i++) MPI_Recv(&(int){0}, 1, MPI_INT, !rank, 0, first, MPI_STATUS_IGNORE);
    MPI_Waitall(FLOOD, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_dup(second, &copy);

    MPI_Comm comms[] = {first, second, copy};
    for (int i = 0; i < COUNT(comms); i++) MPI_Send(&i, 1, MPI_INT, !rank, 0, comms[i]);
    for (int i = COUNT(comms), got; i--;) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
        exchange(comms[i], !rank, 1);
        MPI_Allreduce(&i, &got, 1, MPI_INT, MPI_SUM, comms[i]);
        CHECK(got == 2 * i);
        MPI_Comm_free(&comms[i]);
    }
    if (rank == 0) MPI_Comm_free(&spacer);
    MPI_Session_finalize(&session);
}
