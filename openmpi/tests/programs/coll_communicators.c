// Collectives on communicators that come and go. The argument is how many are made and freed in a row.

#include <pthread.h>

#include "coll.h"

static void a_communicator_has_a_group_only_between_its_first_collective_and_its_end(void) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK(groups() == 0);
    check_sum_of_ranks(copy, 1);
    CHECK(groups() == 1 && ran_on_corewire());
    MPI_Comm_free(&copy);
    CHECK(groups() == 0);
}

static void make_and_free(void *copies) {
    for (int i = 0; i < *(int *)copies; i++) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        if (i % 3) check_sum_of_ranks(copy, i % 3 == 1);
        MPI_Comm_free(&copy);
    }
}

// A leak would take a block of 32 bytes or more, for at least every third.
static void many_copies_leave_nothing(int copies) {
    CHECK(steady_growth(make_and_free, &copies) < 8L * copies && groups() == 0 && ran_on_corewire());
}

// The others start only once rank 0 has freed all that it may, and used its arrays for something else.
static void a_collective_outlasts_its_arguments(void) {
    enum { MOST_RANKS = 8 };
    int all[2 * MOST_RANKS] = {0}, counts[MOST_RANKS], places[MOST_RANKS];
    for (int other = 0; other < ranks; other++) counts[other] = 1, places[other] = other;
    MPI_Comm copy;
    MPI_Datatype spaced;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);

    if (rank > 0) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iallgatherv(&rank, 1, MPI_INT, all, counts, places, spaced, copy, &request);
    MPI_Type_free(&spaced);
    MPI_Comm_free(&copy);
    for (int other = 0; other < ranks; other++) counts[other] = places[other] = 0;
    if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int other = 0; other < ranks; other++) CHECK(all[2 * other] == other && all[2 * other + 1] == 0);
    CHECK(ran_on_corewire());
}

// Open MPI's own steps come before the collectives on the ranks that make progress first, and after them on rank 0.
static void collectives_go_on_beside_a_copy_in_the_making(void) {
    for (int round = 0; round < 20; round++) {
        MPI_Comm copy;
        MPI_Request request;
        int is_made;
        MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
        for (int i = 0; i < rank; i++) MPI_Request_get_status(request, &is_made, MPI_STATUS_IGNORE);
        check_sum_of_ranks(MPI_COMM_WORLD, round % 2);
        check_sum_of_ranks(MPI_COMM_WORLD, round / 2 % 2);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_sum_of_ranks(copy, 1);
        MPI_Comm_free(&copy);
    }
}

// The others enter the barrier only once rank 0's library has taken its later steps, from inside that barrier.
static void a_blocking_collective_keeps_open_mpis_own_going(void) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
    if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank > 0) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_free(&copy);
}

// The two halves of a split have one id, and their ranks are in reverse.
static void parts_of_a_communicator_are_apart(void) {
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    int first = rank, highest = ranks - 1 - (ranks - 1 - rank) % 2;
    MPI_Bcast(&first, 1, MPI_INT, 0, half);
    CHECK(first == highest);
    MPI_Comm_free(&half);
}

static void *keep_summing(void *comm) {
    for (int round = 0; round < 100; round++) check_sum_of_ranks(*(MPI_Comm *)comm, round % 3);
    MPI_Comm_free(comm);
    return NULL;
}

static void threads_run_collectives_at_once(void) {
    pthread_t threads[3];
    MPI_Comm copies[COUNT(threads)];
    for (int i = 0; i < COUNT(threads); i++) MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
    for (int i = 0; i < COUNT(threads); i++) CHECK(!pthread_create(&threads[i], NULL, keep_summing, &copies[i]));
    for (int i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
}

// Rank 0 has more communicators, so its own number for each new one is another.
static void communicators_from_a_group_are_told_apart(void) {
#if OMPI_MAJOR_VERSION == 5
    MPI_Comm extra = MPI_COMM_NULL, made[2];
    MPI_Group world;
    MPI_Request requests[2];
    if (rank == 0) MPI_Comm_dup(MPI_COMM_SELF, &extra);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int i = 0; i < 2; i++)
        MPI_Comm_create_from_group(world, i ? "second" : "first", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made[i]);
    ran_on_corewire();
    int words[2] = {rank ? 0 : 5, rank ? 0 : 6};
    for (int turn = 0, i; i = (turn + rank) % 2, turn < 2; turn++)
        MPI_Ibcast(&words[i], 1, MPI_INT, 0, made[i], &requests[i]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(words[0] == 5 && words[1] == 6 && ran_on_corewire());
    for (int i = 0; i < 2; i++) MPI_Comm_free(&made[i]);
    if (rank == 0) MPI_Comm_free(&extra);
    MPI_Group_free(&world);
#endif
}

static void a_spawned_job_merges_with_its_parent(MPI_Comm both, int is_child) {
    MPI_Comm merged;
    MPI_Intercomm_merge(both, is_child, &merged);
    unsigned long long before = groups();
    for (int blocks = 0; blocks < 2; blocks++) check_sum_of_ranks(merged, blocks);
    CHECK(groups() == before + 2);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&both);
}

int main(int count, char **arguments) {
    start_counting(MPI_THREAD_MULTIPLE);
    MPI_Comm parent, children;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        a_spawned_job_merges_with_its_parent(parent, 1);
        return finish_counting();
    }
    CHECK(count == 2 && ranks > 1 && ranks <= 8);
    a_communicator_has_a_group_only_between_its_first_collective_and_its_end();
    many_copies_leave_nothing(atoi(arguments[1]));
    a_collective_outlasts_its_arguments();
    collectives_go_on_beside_a_copy_in_the_making();
    a_blocking_collective_keeps_open_mpis_own_going();
    parts_of_a_communicator_are_apart();
    threads_run_collectives_at_once();
    communicators_from_a_group_are_told_apart();
    MPI_Comm_spawn(arguments[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    a_spawned_job_merges_with_its_parent(children, 0);
    return finish_counting();
}
