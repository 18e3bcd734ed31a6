// Rank 1 stops polling while rank 0 floods it. Rank 0 must be told to retry, stay small, and go on talking to rank 2.

#define _GNU_SOURCE

#include <signal.h>
#include <unistd.h>

#include "footprint.h"
#include "letters.h"

enum { FLOODER, SLEEPER, BYSTANDER };
enum { CHATS = 40, PIECE = 2000, MOST_ACCEPTED = 1 << 20 };
// For the queues and a share of fragments, and for each of CW_LIMIT_OFFERS large messages.
enum { MOST_GROWTH = 8 << 20, OFFER_COST = 512 };

static struct regions regions;
static uint64_t chats;
static int has_room;

static cw_status try_tiny(void) { return try_letter(SLEEPER, 100); }
static cw_status try_small(void) { return try_letter(SLEEPER, 32768); }

static cw_status try_large(void) {
    cw_status status = cw_send(context, SLEEPER, TAG, NULL, 0, text_of(0, LARGE), LARGE, 0, NULL);
    EXPECT(status == CW_QUEUED || status == CW_RETRY);
    return status;
}

static void decline(cw_context *caller, const cw_message *message, void *arg) {
    EXPECT(!arg);
    OK(cw_decline(caller, message->offer));
}

static cw_status try_put(void) {
    cw_transfer put = transfer_at(&regions, 0, (void *)text_of(0, PIECE), PIECE);
    cw_status status = cw_put(context, &put, NULL);
    EXPECT(status >= 0);
    return status;
}

static void hear(cw_context *caller, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    EXPECT(caller && !arg && (event != CW_PEER_FAILED || status == CW_ERROR_PEER_CLOSED));
    has_room |= event == CW_PEER_ROOM && peer == SLEEPER;
}

static int is_set(void *flag) { return *(int *)flag; }

static size_t memory_held(void) {
    uint64_t committed = 0;
    (void)cw_counter(context, "shm.committed", &committed);
    return heap_bytes() + committed;
}

static void chat(void) {
    size_t length = chats % 8 ? 100 : 200000;
    if (rank == FLOODER) send_letter(BYSTANDER, length);
    await_letters(++chats);
    if (rank == BYSTANDER) send_letter(FLOODER, length);
}

static void flood(cw_status (*attempt)(void), pid_t sleeper, const sigset_t *signals) {
    size_t before = memory_held(), accepted = 0;
    int signal;
    // The sleeper may still need this side's progress to leave the barrier.
    for (struct timespec now = {0}; (signal = sigtimedwait(signals, NULL, &now)) < 0;) {
        (void)cw_wait(context, MILLISECOND);
    }
    for (int round = 0; round < CHATS; round++) {
        chat();
        while (attempt() != CW_RETRY) EXPECT(++accepted < MOST_ACCEPTED);
    }
    printf("%zu were accepted, in %zu KiB\n", accepted, (memory_held() - before) >> 10);
    size_t offers = attempt == try_large ? limit_of(context, CW_LIMIT_OFFERS) : 0;
    EXPECT(accepted > 0 && memory_held() < before + MOST_GROWTH + offers * OFFER_COST);
    has_room = 0;
    EXPECT(!kill(sleeper, signal));
    OK(cw_wait_until(context, is_set, &has_room, CW_FOREVER));
    OK(cw_flush_sent(context));
}

int main(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    EXPECT(!sigprocmask(SIG_BLOCK, &signals, NULL));
    join_job();
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    OK(cw_on_message(context, TAG, decline, NULL));
    OK(cw_on_peer(context, hear, NULL));
    regions = expose(REGISTERED, PIECE, CW_REGION_ALL_RIGHTS);
    pid_t own = getpid(), pids[3];
    OK(cw_allgatherv(context, NULL, 3, &own, sizeof own, (size_t[]){sizeof own, sizeof own, sizeof own}, pids));

    cw_status (*const attempts[])(void) = {try_tiny, try_small, try_large, try_put};
    for (size_t i = 0; i < sizeof attempts / sizeof *attempts; i++) {
        OK(cw_barrier(context));
        if (rank == FLOODER) {
            flood(attempts[i], pids[SLEEPER], &signals);
        } else if (rank == SLEEPER) {
            EXPECT(!kill(pids[FLOODER], SIGUSR1) && sigwaitinfo(&signals, NULL) == SIGUSR1);
        } else {
            for (int round = 0; round < CHATS; round++) chat();
        }
        OK(cw_sync(context));
    }

    uint64_t sent[3];
    size_t word = sizeof *sent;
    OK(cw_allgatherv(context, NULL, 3, &letters_to[SLEEPER], word, (size_t[]){word, word, word}, sent));
    if (rank == SLEEPER) {
        await_letters(sent[FLOODER]);
        EXPECT(letters_read == sent[FLOODER] && !memcmp(regions.own.base, text_of(0, PIECE), PIECE));
    }
    withdraw(&regions);
    leave_job();
}
