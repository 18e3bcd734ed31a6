// Lengths that differ fail a collective on every rank that needs it. With an argument, rank 1 is then killed while the
// others wait for it, and mpirun is kept from noticing.

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "coll.h"

enum { MOST_RANKS = 8, WORDS = 4 };
enum mistake { SHORT_RECEIVER, SHORT_OWN_PART, SHORT_OWN_VARYING_PART, MISTAKES };

// It is rank 1 that errs.
static void lengths_that_differ_are_a_truncation(enum mistake mistake, int blocks) {
    int own[WORDS] = {1, 2, 3, 4}, all[MOST_RANKS * WORDS] = {0}, counts[MOST_RANKS], places[MOST_RANKS];
    int words = rank == 1 ? WORDS - 1 : WORDS, error;
    for (int other = 0; other < ranks; other++) counts[other] = words, places[other] = other * WORDS;
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);

    if (mistake == SHORT_RECEIVER) {
        error = EITHER(blocks, Bcast, Ibcast, rank ? all : own, words, MPI_INT, 0, copy);
        CHECK(rank != 1 || (error == MPI_ERR_TRUNCATE && all[WORDS - 1] == 0));
    } else if (mistake == SHORT_OWN_PART) {
        error = EITHER(blocks, Allgather, Iallgather, own, WORDS, MPI_INT, all, words, MPI_INT, copy);
        CHECK(error == MPI_ERR_TRUNCATE);
    } else {
        error = EITHER(blocks, Allgatherv, Iallgatherv, own, WORDS, MPI_INT, all, counts, places, MPI_INT, copy);
        CHECK(error == MPI_ERR_TRUNCATE);
    }
    CHECK(EITHER(blocks, Barrier, Ibarrier, copy) == MPI_ERR_TRUNCATE);
    MPI_Comm_free(&copy);
    check_sum_of_ranks(MPI_COMM_WORLD, blocks);
}

int main(int count, char **arguments) {
    (void)arguments;
    // The process that mpirun watches is the parent, which outlives the rank until mpirun ends the job.
    if (count > 1 && !strcmp(getenv("OMPI_COMM_WORLD_RANK"), "1") && fork() > 0) pause();

    start(MPI_THREAD_SINGLE);
    CHECK(ranks > 1 && ranks <= MOST_RANKS);
    // Open MPI 4.1 gives the error of any collective's request to this one's handler.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (enum mistake mistake = 0; mistake < MISTAKES; mistake++) {
        for (int blocks = 0; blocks < 2; blocks++) lengths_that_differ_are_a_truncation(mistake, blocks);
    }
    if (count > 1) {
        if (rank == 1) raise(SIGKILL);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK(!"a dead rank entered a barrier");
    }
    MPI_Finalize();
}
