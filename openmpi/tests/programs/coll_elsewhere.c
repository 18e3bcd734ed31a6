// One reduction that the component leaves to Open MPI, whichever of its components has it.

#include "check.h"

int main(void) {
    start(MPI_THREAD_SINGLE);
    struct {
        double value;
        int rank;
    } own = {rank, rank}, most = {0, 0};
    MPI_Reduce(&own, &most, 1, MPI_DOUBLE_INT, MPI_MAXLOC, 0, MPI_COMM_WORLD);
    CHECK(rank > 0 || most.rank == ranks - 1);
    MPI_Finalize();
}
