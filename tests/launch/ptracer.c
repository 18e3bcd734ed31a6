// Opens a context, and prints each ptracer that was named meanwhile. It watches the call, so it needs no Yama.

#define _GNU_SOURCE

#include <linux/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../c/expect.h"

int prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d) {
    if (option == PR_SET_PTRACER) {
        char link[64], program[4096] = "";
        snprintf(link, sizeof link, "/proc/%lu/exe", a);
        EXPECT(a > 1 && readlink(link, program, sizeof program - 1) > 0);
        printf("ptracer %s\n", strrchr(program, '/') + 1);
        fflush(stdout);
    }
    return syscall(SYS_prctl, option, a, b, c, d);
}

int main(void) {
    cw_context *context;
    OK(cw_open(NULL, 0, &context));
    OK(cw_close(context));
}
