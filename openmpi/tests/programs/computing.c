// One rank makes no MPI call until a file shows that the other has finished an operation with it.

#include <string.h>

#include "check.h"

enum { MOST_SENDS = 4000, EAGER = 32000, LONGEST = 3 << 20 };

static uint8_t out[LONGEST + MOST_SENDS], in[LONGEST];
static MPI_Request requests[MOST_SENDS];

static void start_sends(int count, int length) {
    for (int i = 0; i < count; i++) MPI_Isend(out + i, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
}

static void receive(int count, int length) {
    for (int i = 0; i < count; i++) {
        MPI_Recv(in, length, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(in, out + i, length));
    }
}

static void sends_arrive_while_their_sender_computes(int count, int length) {
    if (rank == 0) {
        start_sends(count, length);
        tell("started");
        compute_until("received");
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    } else {
        compute_until("started");
        receive(count, length);
        tell("received");
    }
}

static void access_window(MPI_Win window) {
    const int64_t one = 1;
    int64_t old;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 1, LONGEST, MPI_SUM, window);
    MPI_Put(out + 1, LONGEST, MPI_BYTE, 1, 0, LONGEST, MPI_BYTE, window);
    MPI_Win_flush(1, window);
    MPI_Get(in, LONGEST, MPI_BYTE, 1, 0, LONGEST, MPI_BYTE, window);
    MPI_Win_unlock(1, window);
    CHECK(old == 41 && !memcmp(in, out + 1, LONGEST));
}

static void a_window_is_reached_past_a_flood_while_its_owner_computes(void) {
    static int64_t memory[LONGEST / 8 + 1];
    memset(memory, 0, sizeof memory);
    memory[LONGEST / 8] = 41;
    MPI_Win window;
    MPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 0) {
        compute_until("computing");
        start_sends(MOST_SENDS, EAGER);
        access_window(window);
        tell("accessed");
        MPI_Waitall(MOST_SENDS, requests, MPI_STATUSES_IGNORE);
    } else {
        long before = peak_kib();
        tell("computing");
        compute_until("accessed");
        // Most of the flood has to wait at its sender.
        CHECK(peak_kib() - before < MOST_SENDS * EAGER / 1024 / 2);
        receive(MOST_SENDS, EAGER);
    }
    MPI_Win_free(&window);
    CHECK(rank == 0 || (memory[LONGEST / 8] == 42 && !memcmp(memory, out + 1, LONGEST)));
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    fill(out, sizeof out, 0);
    // The first of all has to wait for the connection.
    sends_arrive_while_their_sender_computes(20, 8);
    a_window_is_reached_past_a_flood_while_its_owner_computes();
    sends_arrive_while_their_sender_computes(1, 100000);
    sends_arrive_while_their_sender_computes(5, LONGEST);
    sends_arrive_while_their_sender_computes(MOST_SENDS, 8);
    sends_arrive_while_their_sender_computes(1000, EAGER);
    MPI_Finalize();
}
