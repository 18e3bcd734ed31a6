// Ranks start children in every way, in the midst of traffic.

#define _GNU_SOURCE

#include <spawn.h>

#include "descriptors.h"
#include "traffic.h"

enum { RANKS = 3 };

// Runs this program to check what it has inherited.
static char *const inspector[] = {"/proc/self/exe", "inspect", NULL};

static int inspect(void) {
    int inherited = 0;
    for (int descriptor = STDERR_FILENO + 1; descriptor < DESCRIPTORS; descriptor++) {
        if (*target_of(descriptor)) inherited += fprintf(stderr, "a program has inherited %s\n", target_of(descriptor));
    }
    return inherited ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void just_exit(void) {}

static void close_the_context(void) { OK(cw_close(context)); }

static void run_a_program(void) { EXPECT(execv(inspector[0], inspector) == 0); }

static void use_a_context_of_its_own(void) {
    cw_context *own;
    OK(cw_open(NULL, 0, &own));
    OK(cw_send_and_wait(own, 0, LETTER, NULL, 0, "word", 4));
    OK(cw_close(own));
}

static void overwrite_the_buffers(void) {
    memset(beds, 0, sizeof beds);
    memset(links, 0, sizeof links);
}

static void expect_success(pid_t child) {
    int status = 0;
    WORK_UNTIL(waitpid(child, &status, WNOHANG) == child);
    EXPECT(status == 0);
    for (int other = 0; other < RANKS; other++) {
        if (other != rank) prove_alive(&links[other], 20);
    }
}

static void be_a_parent(void) {
    void (*const errands[])(void) = {run_a_program, just_exit, close_the_context, use_a_context_of_its_own,
                                     overwrite_the_buffers};
    pid_t child;
    int descriptor;
    open_rank();
    OK(cw_descriptor(context, &descriptor));
    for (int other = 0; other < RANKS; other++) {
        if (other != rank) meet(other, ALL_DEEDS);
    }
    for (int other = 0; other < RANKS; other++) {
        if (other != rank) prove_alive(&links[other], LANES);
    }
    // Unlike a fork, this runs no hook.
    EXPECT(posix_spawn(&child, inspector[0], NULL, NULL, inspector, environ) == 0);
    expect_success(child);
    for (size_t errand = 0; errand < sizeof errands / sizeof *errands; errand++) {
        EXPECT((child = fork()) >= 0);
        if (child == 0) errands[errand](), exit(EXIT_SUCCESS);
        expect_success(child);
    }
    gather(RANKS, 2);
    for (int other = 0; other < RANKS; other++) links[other].deeds = 0;
    for (int other = 0; other < RANKS; other++) {
        if (other != rank) part(&links[other]);
    }
    OK(cw_close(context));
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], inspector[1])) return inspect();
    closefrom(STDERR_FILENO + 1);
    for (int number = 0; number < RANKS; number++) start(number, be_a_parent);
    finish();
}
