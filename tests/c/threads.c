// As one rank of a job: four threads share a context, and each streams to its twin on the next rank.

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdatomic.h>

#include "expect.h"

enum { THREADS = 4, MESSAGES = 2000, LARGE = 100000 };

// One thread's traffic. Its tag is its index.
struct lane {
    cw_context *context;
    uint32_t tag;
    uint32_t announced;
    atomic_uint received;
    unsigned char outgoing[LARGE], incoming[MESSAGES / 100][LARGE];
};

static atomic_int callbacks_running;

static size_t length_of(uint32_t number) {
    return number % 100 == 0 ? LARGE : number;
}

static void verify(struct lane *lane, uint32_t number, const unsigned char *bytes) {
    EXPECT(callbacks_running++ == 0);
    for (size_t at = 0; at < length_of(number); at++) EXPECT(bytes[at] == (number + lane->tag) % 256);
    callbacks_running--;
    lane->received++;
}

static void on_accepted(cw_context *context, cw_status status, void *const *state) {
    EXPECT(context && status == CW_OK);
    verify(state[0], (uintptr_t)state[1], state[2]);
}

static void on_message(cw_context *context, const cw_message *message, void *arg) {
    struct lane *lane = arg;
    uint32_t number = *(const uint32_t *)message->header;
    EXPECT(number == lane->announced++ && message->payload_length == length_of(number));
    if (message->offer) {
        unsigned char *buffer = lane->incoming[number / 100];
        cw_completion done = {sizeof done, on_accepted, {lane, (void *)(uintptr_t)number, buffer}};
        EXPECT_STATUS(cw_accept(context, message->offer, buffer, LARGE, &done), CW_QUEUED);
    } else {
        verify(lane, number, message->payload);
    }
}

static int has_received_all(void *lane) {
    return ((struct lane *)lane)->received == MESSAGES;
}

static void *stream(void *arg) {
    struct lane *lane = arg;
    cw_peer next = (cw_rank(lane->context) + 1) % cw_size(lane->context);
    char cause[32];
    snprintf(cause, sizeof cause, "no peer %u", 1000 + lane->tag);
    REFUSED(cw_check_peer(lane->context, 1000 + lane->tag), cause);

    for (uint32_t number = 0; number < MESSAGES; number++) {
        size_t length = length_of(number);
        memset(lane->outgoing, number + lane->tag, length);
        OK(cw_send_and_wait(lane->context, next, lane->tag, &number, sizeof number, lane->outgoing, length));
    }
    OK(cw_wait_until(lane->context, has_received_all, lane, CW_FOREVER));
    // Each thread has its own last error.
    EXPECT(strstr(cw_last_error(), cause));
    return NULL;
}

int main(void) {
    static struct lane lanes[THREADS];
    pthread_t threads[THREADS];
    cw_context *context;
    OK(cw_join(NULL, CW_OPEN_SHARED, &context));
    for (uint32_t tag = 0; tag < THREADS; tag++) {
        lanes[tag].context = context;
        lanes[tag].tag = tag;
        OK(cw_on_message(context, tag, on_message, &lanes[tag]));
        EXPECT(pthread_create(&threads[tag], NULL, stream, &lanes[tag]) == 0);
    }
    for (int i = 0; i < THREADS; i++) EXPECT(pthread_join(threads[i], NULL) == 0);
    OK(cw_flush_sent(context));
    OK(cw_barrier(context));
    OK(cw_close(context));
}
