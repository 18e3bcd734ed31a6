// A rank sends to itself.

#include "check.h"

int main(void) {
    start(MPI_THREAD_SINGLE);
    exchange(MPI_COMM_SELF, 0, 0);
    MPI_Finalize();
}
