// As one rank of a job: eight threads each stream to their twin on the next rank. First they share the job's
// context, and then each opens its own.

#define _POSIX_C_SOURCE 200809L

#include <stdatomic.h>

#include "job.h"

enum { THREADS = 8, MESSAGES = 500, OFFER_EVERY = 50, OFFERED = 100000, ADDRESS = 1024 };

struct address {
    size_t length;
    char bytes[ADDRESS];
};

// One thread's traffic. Its tag is its index.
struct lane {
    cw_context *context;
    uint32_t tag, announced;
    cw_peer twin;
    atomic_uint received;
    unsigned char outgoing[OFFERED], incoming[MESSAGES / OFFER_EVERY][OFFERED];
};

static struct lane lanes[THREADS];
static struct address addresses[MOST_RANKS][THREADS];
static pthread_barrier_t in_step;
static atomic_int callbacks_running;

static size_t length_of(uint32_t number) { return number % OFFER_EVERY == 0 ? OFFERED : 4 * number; }

static unsigned char byte_of(cw_peer author, const struct lane *lane, uint32_t number, size_t at) {
    return pattern(author, at + 3 * number + 29 * lane->tag);
}

static void verify(struct lane *lane, uint32_t number, const unsigned char *bytes) {
    EXPECT(callbacks_running++ == 0 || lane->context != context);
    for (size_t at = 0; at < length_of(number); at++) EXPECT(bytes[at] == byte_of(previous_rank, lane, number, at));
    callbacks_running--;
    lane->received++;
}

static void on_accepted(cw_context *caller, cw_status status, void *const *state) {
    EXPECT(caller && status == CW_OK);
    verify(state[0], (uintptr_t)state[1], state[2]);
}

static void on_message(cw_context *caller, const cw_message *message, void *arg) {
    struct lane *lane = arg;
    uint32_t number = *(const uint32_t *)message->header;
    EXPECT(caller == lane->context && number == lane->announced++ && message->payload_length == length_of(number));
    if (message->offer) {
        unsigned char *buffer = lane->incoming[number / OFFER_EVERY];
        cw_completion done = {sizeof done, on_accepted, {lane, (void *)(uintptr_t)number, buffer}};
        EXPECT_STATUS(cw_accept(caller, message->offer, buffer, OFFERED, &done), CW_QUEUED);
    } else {
        verify(lane, number, message->payload);
    }
}

static int has_received_all(void *lane) { return ((struct lane *)lane)->received == MESSAGES; }

static void *stream(void *arg) {
    struct lane *lane = arg;
    char cause[32];
    snprintf(cause, sizeof cause, "no peer %u", 1000 + lane->tag);
    REFUSED(cw_check_peer(lane->context, 1000 + lane->tag), cause);

    OK(cw_on_message(lane->context, lane->tag, on_message, lane));
    for (uint32_t number = 0; number < MESSAGES; number++) {
        size_t length = length_of(number);
        for (size_t at = 0; at < length; at++) lane->outgoing[at] = byte_of(rank, lane, number, at);
        OK(cw_send_and_wait(lane->context, lane->twin, lane->tag, &number, sizeof number, lane->outgoing, length));
    }
    OK(cw_wait_until(lane->context, has_received_all, lane, CW_FOREVER));
    // Each thread has its own last error.
    EXPECT(strstr(cw_last_error(), cause));
    return NULL;
}

static void swap_addresses(void) {
    size_t lengths[MOST_RANKS];
    for (size_t i = 0; i < MOST_RANKS; i++) lengths[i] = sizeof *addresses;
    OK(cw_allgatherv(context, NULL, ranks, addresses[rank], sizeof *addresses, lengths, addresses));
    OK(cw_barrier(context));
}

static void *open_and_stream(void *arg) {
    struct lane *lane = arg;
    struct address *own = &addresses[rank][lane->tag], *twin = &addresses[next_rank][lane->tag];
    const void *address;
    OK(cw_open(NULL, 0, &lane->context));
    OK(cw_address(lane->context, &address, &own->length));
    EXPECT(own->length <= ADDRESS);
    memcpy(own->bytes, address, own->length);
    if (pthread_barrier_wait(&in_step) == PTHREAD_BARRIER_SERIAL_THREAD) swap_addresses();
    pthread_barrier_wait(&in_step);
    OK(cw_connect(lane->context, twin->bytes, twin->length, &lane->twin));
    stream(lane);
    return close_context(lane->context);
}

static void run_threads(void *(*run)(void *lane)) {
    pthread_t threads[THREADS];
    for (uint32_t tag = 0; tag < THREADS; tag++) {
        lanes[tag] = (struct lane){.context = context, .tag = tag, .twin = next_rank};
        EXPECT(pthread_create(&threads[tag], NULL, run, &lanes[tag]) == 0);
    }
    for (int i = 0; i < THREADS; i++) EXPECT(pthread_join(threads[i], NULL) == 0);
    OK(cw_sync(context));
}

int main(void) {
    EXPECT(pthread_barrier_init(&in_step, NULL, THREADS) == 0);
    join_job_with(CW_OPEN_SHARED);
    run_threads(stream);
    run_threads(open_and_stream);
    leave_job();
}
