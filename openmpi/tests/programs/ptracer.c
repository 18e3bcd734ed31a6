// Prints the program of the last ptracer that MPI_Init has named. It watches the call, so it needs no Yama.

#include <linux/prctl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static unsigned long ptracer;

int prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d) {
    if (option == PR_SET_PTRACER) ptracer = a;
    return syscall(SYS_prctl, option, a, b, c, d);
}

int main(void) {
    char link[64], program[4096] = "";
    start(MPI_THREAD_SINGLE);
    snprintf(link, sizeof link, "/proc/%lu/exe", ptracer);
    CHECK(readlink(link, program, sizeof program - 1) > 0);
    printf("ptracer %s\n", strrchr(program, '/') + 1);
    MPI_Finalize();
}
