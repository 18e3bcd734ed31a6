// Sleeping and waking. The transport's timer is put off, so that it cannot cover for a lost wake-up.

#define _POSIX_C_SOURCE 200809L

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "pair.h"

enum { MILLISECOND = 1000000 };

static int is_set(void *flag) {
    return atomic_load((atomic_int *)flag);
}

static int is_readable(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) == 1;
}

static void arm(cw_context *context) {
    cw_status status;
    while ((status = cw_arm(context)) == CW_RETRY) EXPECT(cw_progress(context) >= 0);
    OK(status);
}

// The library's own short timers also make the descriptor readable, but an idle context must run out of them.
static void arm_and_fall_quiet(cw_context *context, int descriptor) {
    int rounds = 0;
    do {
        EXPECT(cw_progress(context) >= 0 && rounds++ < 100);
        arm(context);
    } while (is_readable(descriptor, 3));
}

static void a_wait_for_nothing_times_out(struct pair *pair) {
    atomic_int never = 0, already = 1;
    FAILS(cw_wait_until(pair->receiver, is_set, &never, 5 * MILLISECOND), CW_ERROR_TIMED_OUT, "5ms");
    FAILS(cw_wait(pair->receiver, MILLISECOND), CW_ERROR_TIMED_OUT, "nothing happened");
    FAILS(cw_wait(pair->receiver, 0), CW_ERROR_TIMED_OUT, "nothing happened");
    OK(cw_wait_until(pair->receiver, is_set, &already, 0));
    REFUSED(cw_wait(pair->receiver, -2), "`timeout_ns` is -2");
    REFUSED(cw_wait_until(pair->receiver, is_set, &never, INT64_MIN), "only `CW_FOREVER`");
}

static void a_wake_before_the_wait_is_not_lost(struct pair *pair) {
    OK(cw_wake(pair->receiver));
    OK(cw_wait(pair->receiver, CW_FOREVER));
}

struct alarm {
    struct pair *pair;
    atomic_int rung;
};

static void pause_while_the_other_falls_asleep(void) {
    nanosleep(&(struct timespec){.tv_nsec = 20 * MILLISECOND}, NULL);
}

static void *wake_then_send(void *arg) {
    struct alarm *alarm = arg;
    pause_while_the_other_falls_asleep();
    alarm->rung = 1;
    OK(cw_wake(alarm->pair->receiver));
    pause_while_the_other_falls_asleep();
    OK(cw_send_and_wait(alarm->pair->sender, alarm->pair->peer, TAG, NULL, 0, NULL, 0));
    return NULL;
}

static void another_thread_or_a_message_wakes_a_sleeper(struct pair *pair) {
    struct alarm alarm = {pair, 0};
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, wake_then_send, &alarm) == 0);
    OK(cw_wait_until(pair->receiver, is_set, &alarm.rung, CW_FOREVER));
    EXPECT(alarm.rung);
    while (pair->inbox.count == 0) OK(cw_wait(pair->receiver, CW_FOREVER));
    EXPECT(pthread_join(thread, NULL) == 0);
}

static void a_message_or_a_wake_makes_the_quiet_descriptor_readable(struct pair *pair) {
    int descriptor;
    OK(cw_descriptor(pair->receiver, &descriptor));
    for (int round = 1; round <= 50; round++) {
        arm_and_fall_quiet(pair->receiver, descriptor);
        OK(cw_send_and_wait(pair->sender, pair->peer, TAG, NULL, 0, NULL, 0));
        EXPECT(is_readable(descriptor, 60000));
        PROGRESS_UNTIL(pair, pair->inbox.count == round);
    }
    arm_and_fall_quiet(pair->receiver, descriptor);
    OK(cw_wake(pair->receiver));
    EXPECT(is_readable(descriptor, 60000));
}

static void arming_answers_retry_while_a_message_waits(struct pair *pair) {
    OK(cw_send(pair->sender, pair->peer, TAG, NULL, 0, NULL, 0, 0, NULL));
    EXPECT_STATUS(cw_arm(pair->receiver), CW_RETRY);
    arm(pair->receiver);
    EXPECT(pair->inbox.count == 1);
}

static void *await_a_message(void *arg) {
    struct pair *pair = arg;
    while (pair->inbox.count == 0) OK(cw_wait(pair->sender, CW_FOREVER));
    return NULL;
}

static void an_event_loop_sleeps_beside_a_thread_that_waits(void) {
    struct pair pair;
    pthread_t waiter;
    int descriptor;
    open_pair(&pair, CW_OPEN_SHARED);
    OK(cw_on_message(pair.sender, TAG, record_message, &pair.inbox));
    OK(cw_descriptor(pair.sender, &descriptor));
    EXPECT(pthread_create(&waiter, NULL, await_a_message, &pair) == 0);
    for (int quiet = 0; quiet < 5;) {
        pause_while_the_other_falls_asleep();
        quiet = cw_arm(pair.sender) == CW_OK && !is_readable(descriptor, 0) ? quiet + 1 : 0;
    }
    OK(cw_send_and_wait(pair.receiver, pair.inbox.message.peer, TAG, NULL, 0, NULL, 0));
    EXPECT(is_readable(descriptor, 60000) && pthread_join(waiter, NULL) == 0);
    close_pair(&pair);
}

int main(void) {
    setenv("COREWIRE_SHM_TICK", "1 h", 1);
    WITH_PAIR(a_wait_for_nothing_times_out);
    WITH_PAIR(a_wake_before_the_wait_is_not_lost);
    WITH_PAIR(another_thread_or_a_message_wakes_a_sleeper);
    WITH_PAIR(a_message_or_a_wake_makes_the_quiet_descriptor_readable);
    WITH_PAIR(arming_answers_retry_while_a_message_waits);
    an_event_loop_sleeps_beside_a_thread_that_waits();
}
