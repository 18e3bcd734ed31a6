// Ranks that are children of the test program. It directs them, and can stop or kill one, which would end a job
// under a launcher. They keep in step through shared memory, so that a rank can wait without the library.

#ifndef CREW_H
#define CREW_H

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../c/expect.h"

enum { MOST_RANKS = 6, MILLISECOND = 1000000, NAP = 2 * MILLISECOND };

// What a rank shows to the others.
struct seat {
    // Only grows. Each test gives the numbers their meaning, and 1 means that the rest of this is set.
    atomic_int stage;
    // Whatever a test has the rank tell.
    atomic_llong note;
    size_t address_length;
    char address[1024];
    cw_region region;
};

static struct board {
    // The director's stage.
    atomic_int cue;
    struct seat seats[MOST_RANKS];
} *board;

static pid_t pids[MOST_RANKS];
static int rank;

static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * (int64_t)MILLISECOND + time.tv_nsec;
}

static inline void pause_for(int64_t nanoseconds) {
    struct timespec left = {nanoseconds / (1000 * MILLISECOND), nanoseconds % (1000 * MILLISECOND)};
    while (nanosleep(&left, &left) != 0) {}
}

static inline void reach(int stage) { board->seats[rank].stage = stage; }

static inline int has_reached(int other, int stage) { return board->seats[other].stage >= stage; }

// Ends the director if a rank has failed, since it might otherwise wait for that rank for ever.
static inline void check_ranks(void) {
    for (int other = 0; other < MOST_RANKS; other++) {
        siginfo_t end = {0};
        if (pids[other]) EXPECT(waitid(P_PID, pids[other], &end, WEXITED | WNOHANG | WNOWAIT) == 0);
        if (end.si_pid && end.si_status != 0) {
            const char *how = end.si_code == CLD_EXITED ? "status" : "signal";
            fprintf(stderr, "rank %d has ended with %s %d\n", other, how, end.si_status);
            exit(EXIT_FAILURE);
        }
    }
}

// Waits, and makes no call to the library.
#define IDLE_UNTIL(condition) \
    while (!(condition)) check_ranks(), pause_for(NAP)

// Starts a rank, which does not outlive the director.
static inline void start(int number, void (*role)(void)) {
    if (!board) {
        board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        EXPECT(board != MAP_FAILED);
    }
    pid_t director = getpid(), child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        EXPECT(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == director);
        memset(pids, 0, sizeof pids);
        rank = number;
        role();
        exit(EXIT_SUCCESS);
    }
    pids[number] = child;
}

// Returns the status of a child, once it has ended.
static inline int reap(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) != child) EXPECT(errno == EINTR);
    return status;
}

static inline void kill_rank(int number) {
    EXPECT(kill(pids[number], SIGKILL) == 0);
    int status = reap(pids[number]);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    pids[number] = 0;
}

// Expects every rank that is left to succeed, and clears the board for another crew.
static inline void finish(void) {
    for (int other = 0; other < MOST_RANKS; other++) {
        int status = 0;
        IDLE_UNTIL(!pids[other] || waitpid(pids[other], &status, WNOHANG) == pids[other]);
        if (status != 0) fprintf(stderr, "rank %d has ended with the wait status %#x\n", other, status);
        EXPECT(status == 0);
        pids[other] = 0;
    }
    memset(board, 0, sizeof *board);
}

// Forks a child that holds all that it has inherited until the test ends, and longer than its parent lives.
static inline void leave_a_child(void) {
    pid_t director = getppid(), child = fork();
    EXPECT(child >= 0);
    if (child > 0) return;
    while (kill(director, 0) == 0) pause_for(50 * MILLISECOND);
    _exit(EXIT_SUCCESS);
}

#endif
