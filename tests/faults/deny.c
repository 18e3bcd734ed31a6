// Usage: deny SYSTEM_CALL... -- COMMAND...

#define _GNU_SOURCE

#include <unistd.h>

#include "seccomp.h"

#define CALL(name) {#name, SYS_##name}

static const struct {
    const char *name;
    unsigned number;
} CALLS[] = {CALL(memfd_create), CALL(pidfd_getfd), CALL(userfaultfd)};

int main(int count, char **words) {
    for (words++; --count && strcmp(*words, "--"); words++) {
        size_t call = 0;
        while (strcmp(CALLS[call].name, *words)) EXPECT(++call < sizeof CALLS / sizeof *CALLS);
        deny(CALLS[call].number);
    }
    EXPECT(count > 1);
    execvp(words[1], words + 1);
    perror(words[1]);
    return EXIT_FAILURE;
}
