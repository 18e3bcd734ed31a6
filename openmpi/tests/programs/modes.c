// Every kind of send, receive and probe between two ranks, at the length of each protocol.

#include <string.h>

#include "check.h"

enum { LONGEST = 300000, TAG = 5, GO = 6 };

static const int lengths[] = {0, 8, 3000, 32768, 32769, LONGEST};
static uint8_t out[LONGEST], in[LONGEST];

static void check_status(const MPI_Status *status, int tag, int length) {
    int count, cancelled;
    MPI_Get_count(status, MPI_BYTE, &count);
    MPI_Test_cancelled(status, &cancelled);
    CHECK(status->MPI_SOURCE == !rank && status->MPI_TAG == tag && count == length && !cancelled);
}

static void receive(MPI_Comm comm, int length, uint32_t seed) {
    MPI_Status status;
    MPI_Recv(in, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, TAG, comm, &status);
    check_status(&status, TAG, length);
    CHECK(holds(in, length, seed));
}

static void meet(void) {
    MPI_Sendrecv(NULL, 0, MPI_BYTE, !rank, GO, NULL, 0, MPI_BYTE, !rank, GO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void a_synchronous_send_waits_for_its_receive(int length) {
    MPI_Request request;
    int done;
    MPI_Issend(fill(out, length, 1), length, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, &request);
    meet();
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    meet();
    receive(MPI_COMM_WORLD, length, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void buffered_sends_need_no_receive(int length) {
    static uint8_t attached[3 * (LONGEST + MPI_BSEND_OVERHEAD)];
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Request request;
    MPI_Bsend(fill(out, length, 1), length, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD);
    MPI_Ibsend(fill(out, length, 2), length, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bsend_init(fill(out, length, 3), length, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    memset(out, 0, length);
    meet();
    for (int seed = 1; seed <= 3; seed++) receive(MPI_COMM_WORLD, length, seed);
    MPI_Buffer_detach(&(void *){0}, &(int){0});
}

static void a_buffered_send_with_no_room_fails(void) {
    int kind;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Bsend(out, LONGEST, MPI_BYTE, 0, TAG, MPI_COMM_SELF), &kind);
    CHECK(kind == MPI_ERR_BUFFER);
}

static void persistent_requests_outlive_their_type_and_communicator(int length) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_contiguous(length, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Recv_init(in, 1, type, !rank, MPI_ANY_TAG, comm, &requests[0]);
    MPI_Rsend_init(out, 1, type, !rank, TAG, comm, &requests[1]);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    for (int seed = 0; seed < 3; seed++) {
        fill(out, length, seed);
        MPI_Start(&requests[0]);
        meet();
        MPI_Start(&requests[1]);
        MPI_Waitall(2, requests, statuses);
        check_status(&statuses[0], TAG, length);
        CHECK(holds(in, length, seed));
    }
    MPI_Wait(&requests[0], &statuses[0]);
    CHECK(statuses[0].MPI_SOURCE == MPI_ANY_SOURCE && statuses[0].MPI_TAG == MPI_ANY_TAG);
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void a_freed_request_goes_on(int length) {
    MPI_Request request;
    MPI_Isend(fill(out, length, 4), length, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    meet();
    receive(MPI_COMM_WORLD, length, 4);
    meet();
}

static void a_matched_probe_sets_its_message_aside(int length) {
    MPI_Request requests[3];
    MPI_Message first;
    MPI_Status status;
    int found;
    MPI_Isend(fill(out, length, 5), length, MPI_BYTE, !rank, TAG + 2, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, length / 2, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Probe(!rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    check_status(&status, TAG + 2, length);
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &first, &status);
    CHECK(found);
    check_status(&status, TAG + 2, length);
    do MPI_Iprobe(!rank, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &status);
    while (!found);
    check_status(&status, TAG, length / 2);
    receive(MPI_COMM_WORLD, length / 2, 5);
    MPI_Imrecv(in, LONGEST, MPI_BYTE, &first, &requests[2]);
    MPI_Status statuses[3];
    MPI_Waitall(3, requests, statuses);
    check_status(&statuses[2], TAG + 2, length);
    CHECK(first == MPI_MESSAGE_NULL && holds(in, length, 5));
    meet();
}

static void one_test_ends_the_receive_of_a_rank_s_own_probed_message(int length) {
    MPI_Request sending, receiving;
    MPI_Message message;
    int done;
    MPI_Issend(fill(out, length, 7), length, MPI_BYTE, 0, TAG, MPI_COMM_SELF, &sending);
    MPI_Mprobe(0, TAG, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(in, length, MPI_BYTE, &message, &receiving);
    MPI_Test(&receiving, &done, MPI_STATUS_IGNORE);
    CHECK(done && holds(in, length, 7));
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
}

static void a_receive_is_cancelled_only_if_it_has_no_message(int length) {
    MPI_Request receiving;
    MPI_Status status;
    int cancelled;
    MPI_Recv_init(in, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &receiving);
    MPI_Start(&receiving);
    MPI_Cancel(&receiving);
    MPI_Wait(&receiving, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Request_free(&receiving);
    MPI_Irecv(in, LONGEST, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, &receiving);
    meet();
    MPI_Ssend(fill(out, length, 6), length, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD);
    meet();
    MPI_Cancel(&receiving);
    MPI_Wait(&receiving, &status);
    check_status(&status, TAG, length);
    CHECK(holds(in, length, 6));
}

// A scan is made of messages with negative tags.
static void a_wildcard_takes_only_its_own_communicator_s_messages(void) {
    MPI_Comm reversed;
    MPI_Request request;
    MPI_Status status;
    int *largest_tag, found, sum, from_world = -1;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest_tag, &found);
    MPI_Comm_split(MPI_COMM_WORLD, 0, !rank, &reversed);
    MPI_Irecv(&from_world, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    MPI_Scan(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Sendrecv(&sum, 1, MPI_INT, rank, 0, &found, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &status);
    CHECK(status.MPI_SOURCE == rank && found == !rank + 1);
    MPI_Send(&rank, 1, MPI_INT, !rank, *largest_tag, MPI_COMM_WORLD);
    MPI_Wait(&request, &status);
    check_status(&status, *largest_tag, sizeof(int));
    CHECK(from_world == !rank);
    MPI_Comm_free(&reversed);
}

// Programs count on short sends that need no receive. Rank 0 never waits, so nothing makes it look for credit.
static void a_long_run_of_short_sends_stays_eager(void) {
    enum { ROUNDS = 200, LENGTH = 30000 };
    for (int round = 0; round < ROUNDS; round++) {
        char mark[32];
        snprintf(mark, sizeof mark, "round-%d", round);
        if (rank == 0) {
            MPI_Send(out, LENGTH, MPI_BYTE, 1, TAG, MPI_COMM_WORLD);
            MPI_Send(NULL, 0, MPI_BYTE, 1, GO, MPI_COMM_WORLD);
            compute_until(mark);
        } else {
            MPI_Recv(NULL, 0, MPI_BYTE, 0, GO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Recv(in, LENGTH, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            tell(mark);
        }
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT(lengths); i++) {
        a_synchronous_send_waits_for_its_receive(lengths[i]);
        buffered_sends_need_no_receive(lengths[i]);
        persistent_requests_outlive_their_type_and_communicator(lengths[i]);
        a_freed_request_goes_on(lengths[i]);
        a_matched_probe_sets_its_message_aside(lengths[i]);
        one_test_ends_the_receive_of_a_rank_s_own_probed_message(lengths[i]);
        a_receive_is_cancelled_only_if_it_has_no_message(lengths[i]);
    }
    a_buffered_send_with_no_room_fails();
    a_wildcard_takes_only_its_own_communicator_s_messages();
    meet();
    a_long_run_of_short_sends_stays_eager();
    MPI_Finalize();
}
