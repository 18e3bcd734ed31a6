// A rank is stopped in the midst of traffic, for the seconds that the argument gives. Nobody takes it for dead,
// and it takes nobody for dead when it goes on.

#define _GNU_SOURCE

#include "traffic.h"

enum { STOPPED = 0, BUSY, QUIET, RANKS };
enum stage { TALKING = 2 };

static void be_stopped(void) {
    open_rank();
    meet(BUSY, ALL_DEEDS), meet(QUIET, 0);
    prove_alive(&links[BUSY], 50);
    reach(TALKING);
    WORK_UNTIL(board->cue);
    links[QUIET].deeds = ALL_DEEDS;
    for (int other = BUSY; other < RANKS; other++) prove_alive(&links[other], 50);
    for (int other = BUSY; other < RANKS; other++) part(&links[other]);
    OK(cw_close(context));
}

// All through the stop, one watcher has operations pending, and the other has none.
static void watch(void) {
    open_rank();
    struct link *link = meet(STOPPED, ALL_DEEDS);
    prove_alive(link, 50);
    if (rank == QUIET) link->deeds = 0;
    WORK_UNTIL(rank == BUSY || link->pending == 0);
    reach(TALKING);
    WORK_UNTIL(board->cue);
    link->deeds = ALL_DEEDS;
    prove_alive(link, 50);
    part(link);
    OK(cw_close(context));
}

int main(int count, char **arguments) {
    int status;
    EXPECT(count == 2);
    for (int number = 0; number < RANKS; number++) start(number, number == STOPPED ? be_stopped : watch);
    for (int number = 0; number < RANKS; number++) IDLE_UNTIL(has_reached(number, TALKING));
    EXPECT(kill(pids[STOPPED], SIGSTOP) == 0 && waitpid(pids[STOPPED], &status, WUNTRACED) > 0);
    EXPECT(WIFSTOPPED(status));
    pause_for(atof(arguments[1]) * 1000 * MILLISECOND);
    EXPECT(kill(pids[STOPPED], SIGCONT) == 0);
    board->cue = 1;
    finish();
}
