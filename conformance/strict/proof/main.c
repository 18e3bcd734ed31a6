// Shows that the layer catches each breach, and lets correct use pass. Every run is a process of its own.

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "claim.h"

enum { WATCHDOG_SECONDS = 30 };

bool wrong;

struct ending {
    int status;
    char said[1024];
};

static struct ending run(const struct claim *claim, const char *demands, bool makes_mistake) {
    int ends[2];
    EXPECT(!pipe(ends) && !fflush(stdout));
    pid_t child = fork();
    EXPECT(child >= 0);
    if (!child) {
        dup2(ends[1], STDERR_FILENO);
        // An abort is expected, so it must leave no core, and meet none of the handlers that libfabric
        // brings.
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGABRT, SIG_DFL);
        alarm(WATCHDOG_SECONDS);
        setenv("STRICT_DEMANDS", demands, true);
        wrong = makes_mistake;
        claim->run();
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    struct ending ending = {0};
    EXPECT(waitpid(child, &ending.status, 0) == child);
    EXPECT(read(ends[0], ending.said, sizeof ending.said - 1) >= 0);
    close(ends[0]);
    return ending;
}

static bool holds(const struct claim *claim) {
    struct ending good = run(claim, claim->demands, false);
    struct ending bad = run(claim, claim->breach ? claim->demands : "", claim->breach);
    bool caught = claim->breach ? WIFSIGNALED(bad.status) && strstr(bad.said, claim->breach)
                                : WIFEXITED(bad.status) && WEXITSTATUS(bad.status) == EXIT_FAILURE;
    bool held = !good.status && caught;
    printf("%s %s [%s]\n", held ? "ok    " : "FAILED", claim->name, claim->demands);
    if (good.status) printf("  the correct run ended with status %#x: %s\n", good.status, good.said);
    if (!caught) printf("  the other run ended with status %#x: %s\n", bad.status, bad.said);
    return held;
}

// Starting libfabric is slow, so the children share one start. Asking for its parameters brings that about.
static void start_libfabric(void) {
    // By default each endpoint spends tens of milliseconds on its buffers.
    setenv("FI_OFI_RXM_BUFFER_SIZE", "1024", true);
    void *real = dlopen(getenv("STRICT_LIBRARY") ?: "libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
    EXPECT(real);
    typeof(fi_getparams) *get_parameters = dlsym(real, "fi_getparams");
    EXPECT(!get_parameters(&(struct fi_param *){0}, &(int){0}));
}

int main(void) {
    start_libfabric();
    const struct claim *lists[] = {OFFER_CLAIMS, MESSAGE_CLAIMS, ORDER_CLAIMS, MEMORY_CLAIMS, DEVICE_CLAIMS};
    bool all_hold = true;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        for (const struct claim *claim = lists[i]; claim->name; claim++) all_hold &= holds(claim);
    return all_hold ? EXIT_SUCCESS : EXIT_FAILURE;
}
