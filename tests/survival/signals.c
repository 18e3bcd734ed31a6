// A host with a handler for every signal, none of which restarts system calls, and a timer that keeps firing.

#define _GNU_SOURCE

#include <sys/time.h>

#include "traffic.h"

enum { SURVIVORS = 2, QUITTER = SURVIVORS };
enum stage { READY = 2, WRITING };

static struct sigaction installed[NSIG];
static sigset_t mask;
static volatile sig_atomic_t alarms;

static void on_signal(int number) {
    static const char complaint[] = "a signal other than the timer's has come\n";
    if (number == SIGALRM) alarms++;
    else _exit(write(STDERR_FILENO, complaint, sizeof complaint - 1) ? 128 + number : EXIT_FAILURE);
}

static void take_every_signal(void) {
    const struct itimerval often = {{0, 300}, {0, 300}};
    for (int number = 1; number < NSIG; number++) {
        // It fails for those that cannot be caught.
        sigaction(number, &(struct sigaction){.sa_handler = on_signal}, NULL);
        sigaction(number, NULL, &installed[number]);
    }
    sigaddset(&mask, SIGUSR2);
    EXPECT(sigprocmask(SIG_SETMASK, &mask, NULL) == 0 && setitimer(ITIMER_REAL, &often, NULL) == 0);
}

static void expect_signals_untouched(void) {
    sigset_t blocked;
    EXPECT(sigprocmask(SIG_SETMASK, NULL, &blocked) == 0);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction found = {0};
        sigaction(number, NULL, &found);
        EXPECT(found.sa_handler == installed[number].sa_handler && found.sa_flags == installed[number].sa_flags);
        EXPECT(sigismember(&blocked, number) == sigismember(&mask, number));
    }
}

static int never(void *arg) { return arg != NULL; }

static void a_wait_lasts_its_whole_time(void) {
    int64_t start = now();
    int before = alarms;
    EXPECT_STATUS(cw_wait_until(context, never, NULL, 50 * MILLISECOND), CW_ERROR_TIMED_OUT);
    EXPECT(now() - start >= 50 * MILLISECOND && alarms > before);
}

// It does not poll while the peer goes, so it writes to a socket whose other end has closed, and then does so again.
static void writing_to_a_closed_socket_raises_no_signal(struct link *link) {
    link->deeds = 0;
    WORK_UNTIL(link->pending == 0);
    gather(SURVIVORS, READY);
    reach(WRITING);
    IDLE_UNTIL(board->cue);
    for (int round = 0; round < 5; round++, pause_for(NAP)) {
        cw_status status = cw_send(context, link->peer, NEVER_ANSWERED, NULL, 0, "word", 4, 0, NULL);
        EXPECT(status >= 0 || status == CW_ERROR_PEER_DIED);
    }
    WORK_UNTIL(link->failure);
    EXPECT_STATUS(link->failure, CW_ERROR_PEER_DIED);
}

static void host(void) {
    take_every_signal();
    open_rank();
    expect_signals_untouched();
    struct link *other = meet(1 - rank, ALL_DEEDS);
    if (!is_on("datagram")) prove_alive(meet(QUITTER, ALL_DEEDS), 50);
    prove_alive(other, 500);
    a_wait_lasts_its_whole_time();
    if (links[QUITTER].is_open) writing_to_a_closed_socket_raises_no_signal(&links[QUITTER]);
    part(other);
    expect_signals_untouched();
    OK(cw_close(context));
    expect_signals_untouched();
}

static void serve(void) {
    open_rank();
    for (int survivor = 0; survivor < SURVIVORS; survivor++) meet(survivor, 0);
    WORK_UNTIL(0);
}

int main(void) {
    for (int number = 0; number < SURVIVORS; number++) start(number, host);
    // datagram has no connection that could break.
    if (!is_on("datagram")) {
        start(QUITTER, serve);
        for (int number = 0; number < SURVIVORS; number++) IDLE_UNTIL(has_reached(number, WRITING));
        kill_rank(QUITTER);
        board->cue = 1;
    }
    finish();
}
