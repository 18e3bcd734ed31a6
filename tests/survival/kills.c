// Four ranks are killed, each in another state and at a random moment, while two survivors talk to them and to
// each other. Prints how long each survivor took to hear of each death.

#define _GNU_SOURCE

#include "traffic.h"

enum { SURVIVORS = 2, CONNECTING = SURVIVORS, MESSAGING, PUTTING, ASLEEP, RANKS };
enum stage { READY = 2 };

static const char *const states[RANKS] = {[CONNECTING] = "connecting", "messaging", "putting", "asleep"};

static void on_unanswered(cw_context *caller, cw_status status, void *const *state) {
    EXPECT(caller == context && status < 0);
    count_ending(state[0], status);
}

// Leaves one operation pending for certain, whatever the moment of the kill.
static void offer_in_vain(struct link *link) {
    static char payload[LARGEST];
    cw_completion done = {sizeof done, on_unanswered, {link}};
    EXPECT_STATUS(cw_send(context, link->peer, NEVER_ANSWERED, NULL, 0, payload, LARGEST, 0, &done), CW_QUEUED);
    link->pending++;
}

static unsigned deeds_with(int victim) {
    return victim == ASLEEP ? 0 : victim == MESSAGING ? 1 << SEND : victim == PUTTING ? 1 << PUT : ALL_DEEDS;
}

static void be_killed(void) {
    open_rank();
    for (int survivor = 0; survivor < SURVIVORS; survivor++) meet(survivor, deeds_with(rank));
    if (rank == CONNECTING) {
        // One survivor has been called, and the other only calls.
        feed(&links[0]);
        reach(READY);
        IDLE_UNTIL(0);
    }
    for (struct link *link = links; link < links + SURVIVORS; link++) {
        link->deeds = link->deeds ? link->deeds : 1 << SEND;
        prove_alive(link, 4 * LANES);
        link->deeds = deeds_with(rank);
    }
    if (rank == ASLEEP) leave_a_child();
    reach(READY);
    while (rank == ASLEEP) OK(cw_wait(context, CW_FOREVER));
    WORK_UNTIL(0);
}

// The time allowed: a second where the kernel tells, and else the silence and the probe that finds it.
static int64_t allowance(void) {
    return (is_on("datagram") ? atoi(getenv("COREWIRE_SILENCE")) + 1 : 1) * 1000 * (int64_t)MILLISECOND;
}

static void survive(void) {
    int64_t waited[RANKS] = {0}, heard[RANKS] = {0};
    open_rank();
    struct link *other = meet(1 - rank, ALL_DEEDS);
    for (int victim = SURVIVORS; victim < RANKS; victim++) offer_in_vain(meet(victim, deeds_with(victim)));
    reach(READY);
    for (int left = RANKS - SURVIVORS; left > 0;) {
        int64_t before = now();
        work();
        // The time for which a loaded machine kept this rank from running is not the library's.
        int64_t spent = now() - before < 2 * NAP ? now() - before : 2 * NAP;
        for (int victim = SURVIVORS; victim < RANKS; victim++) {
            if (heard[victim]) continue;
            if (board->seats[victim].note) waited[victim] += spent;
            EXPECT(waited[victim] < allowance());
            if (links[victim].failure) heard[victim] = now(), left--;
        }
    }
    for (int victim = SURVIVORS; victim < RANKS; victim++) {
        struct link *link = &links[victim];
        int never_answered = victim == CONNECTING && link->failure == CW_ERROR_UNREACHABLE;
        IDLE_UNTIL(board->seats[victim].note);
        printf("%s: %s after %lld ms: %s\n", states[victim], cw_status_name(link->failure),
               (heard[victim] - board->seats[victim].note) / MILLISECOND, link->cause);
        EXPECT(board->cue && (link->failure == CW_ERROR_PEER_DIED || never_answered) && link->failed > 0);
        expect_refusals(link);
    }
    prove_alive(other, 100);
    part(other);
    OK(cw_close(context));
}

int main(void) {
    srand(now());
    for (int number = 0; number < RANKS; number++) start(number, number < SURVIVORS ? survive : be_killed);
    for (int number = 0; number < RANKS; number++) IDLE_UNTIL(has_reached(number, READY));
    board->cue = 1;
    for (int victim = SURVIVORS; victim < RANKS; victim++) {
        pause_for(rand() % (20 * MILLISECOND));
        kill_rank(victim);
        board->seats[victim].note = now();
    }
    finish();
}
