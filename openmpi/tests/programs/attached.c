// Rank 0 works on one page of a dynamic window, while rank 1 attaches and detaches others below it. The argument,
// if there is one, is the number of rounds.

#include "check.h"

enum { PAGE = 4096, PAGES = 1000, SHIFTING = 8 };

// 5.0 takes no lock to search the regions, and so may miss one that is there, on any transport.
#define UNTIL_FOUND(call)                                                                                    \
    for (int error; (error = (call)) != MPI_SUCCESS;) CHECK(OMPI_MAJOR_VERSION == 5 && error == MPI_ERR_RMA_RANGE)

static void work_on(MPI_Aint page, int rounds, MPI_Win window) {
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    for (int64_t round = 0, one = 1, found, before; round < rounds; round++) {
        UNTIL_FOUND(MPI_Put(&round, 1, MPI_INT64_T, 1, page, 1, MPI_INT64_T, window));
        CHECK(MPI_Win_flush(1, window) == MPI_SUCCESS);
        UNTIL_FOUND(MPI_Get(&found, 1, MPI_INT64_T, 1, page, 1, MPI_INT64_T, window));
        UNTIL_FOUND(MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 1, page + sizeof one, MPI_SUM, window));
        CHECK(MPI_Win_flush(1, window) == MPI_SUCCESS);
        CHECK(found == round && before == round);
    }
    MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
}

static void shift_until_told(char (*pages)[PAGE], MPI_Win window) {
    MPI_Request told;
    MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &told);
    for (int step = 0, is_told = 0; !is_told || step % (2 * SHIFTING); step++) {
        char *page = pages[step % SHIFTING];
        step / SHIFTING % 2 ? MPI_Win_attach(window, page, PAGE) : MPI_Win_detach(window, page);
        MPI_Test(&told, &is_told, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    static _Alignas(PAGE) char pages[PAGES][PAGE];
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int i = 0; i < PAGES; i++) MPI_Win_attach(window, pages[i], PAGE);
    MPI_Aint page;
    MPI_Get_address(pages[PAGES - 1], &page);
    MPI_Bcast(&page, 1, MPI_AINT, 1, MPI_COMM_WORLD);

    MPI_Win_lock_all(0, window);
    rank == 0 ? work_on(page, argc > 1 ? atoi(argv[1]) : 3000, window) : shift_until_told(pages, window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < PAGES; i++) MPI_Win_detach(window, pages[i]);
    MPI_Win_free(&window);
    MPI_Finalize();
}
