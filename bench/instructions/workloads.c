/* The work whose instructions `count` reports. Two contexts take turns in one thread, so no call waits, and every
 * run takes the same path. Each batch ends with a dump of callgrind's counts, labelled "NAME OPERATIONS". */
#include <corewire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

enum { BATCHES = 5, OPERATIONS = 4096, BURST = 64, TAG = 0 };

struct side {
    cw_context *context;
    cw_peer other;
    uint64_t sent, received;
};

static struct side sides[2];
static struct side *const origin = &sides[0], *const target = &sides[1];

/* What the one-sided operations act on. */
static cw_region region;
static cw_peer owner;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static cw_status check(cw_status status) {
    if (status < 0) fail(cw_last_error());
    return status;
}

static void started(cw_status status) {
    if (check(status) == CW_RETRY) fail("a call found no room");
}

static void on_word(cw_context *context, const cw_message *message, void *arg) {
    (void)context;
    struct side *side = arg;
    if (*(const uint64_t *)message->payload != ++side->received) fail("wrong data in a message");
}

static void send_bare(struct side *from) {
    from->sent++;
    started(cw_send(from->context, from->other, TAG, NULL, 0, &from->sent, 8, 0, NULL));
}

static void send_with_header(struct side *from) {
    static const uint64_t header[2];
    from->sent++;
    started(cw_send(from->context, from->other, TAG, header, sizeof header, &from->sent, 8, 0, NULL));
}

static void send_kibibyte(struct side *from) {
    static uint64_t payload[128];
    payload[0] = ++from->sent;
    started(cw_send(from->context, from->other, TAG, NULL, 0, payload, sizeof payload, 0, NULL));
}

static void send_reserved(struct side *from) {
    cw_reservation reservation = { .size = sizeof reservation };
    started(cw_reserve(from->context, from->other, 8, &reservation));
    *(uint64_t *)reservation.data = ++from->sent;
    check(cw_commit(from->context, reservation.id, TAG, 0, 8, 0, NULL));
}

static void deliver(const struct side *from, struct side *to) {
    while (to->received < from->sent) check(cw_progress(to->context));
}

static void exchange(void (*send)(struct side *)) {
    for (int turn = 0; turn < OPERATIONS; turn++) {
        send(&sides[turn % 2]);
        deliver(&sides[turn % 2], &sides[1 - turn % 2]);
    }
}

static void flow(void (*send)(struct side *)) {
    for (int sent = 1; sent <= OPERATIONS; sent++) {
        send(origin);
        if (sent % BURST == 0) deliver(origin, target);
    }
    /* It takes in the grants of credit. */
    check(cw_progress(origin->context));
}

static void pingpong(void) { exchange(send_bare); }
static void pingpong_with_header(void) { exchange(send_with_header); }
static void pingpong_reserved(void) { exchange(send_reserved); }
static void pingpong_kibibyte(void) { exchange(send_kibibyte); }
static void stream(void) { flow(send_bare); }
static void stream_with_header(void) { flow(send_with_header); }

static void cross(void) {
    for (int round = 0; round < OPERATIONS / 2; round++) {
        send_with_header(origin);
        send_with_header(target);
        deliver(origin, target);
        deliver(target, origin);
    }
}

static void on_received(cw_context *context, cw_status status, void *const *state) {
    (void)context;
    check(status);
    ((struct side *)state[0])->received++;
}

static void post_receive(struct side *side, uint64_t bits) {
    static uint64_t word;
    const cw_match match = { .size = sizeof match, .peer = side->other, .bits = bits };
    const cw_completion done = { sizeof done, on_received, { side } };
    side->received += check(cw_match_receive(side->context, &match, &word, 8, NULL, &done, NULL, NULL)) == CW_OK;
}

static void send_matched(struct side *from, uint64_t bits) {
    from->sent++;
    check(cw_match_send(from->context, from->other, bits, 0, &from->sent, 8, NULL, 0, NULL));
}

static void matched_cross(void) {
    for (int round = 0; round < OPERATIONS / 2; round++) {
        for (int rank = 0; rank < 2; rank++) {
            post_receive(&sides[rank], 0);
            send_matched(&sides[rank], 0);
        }
        deliver(origin, target);
        deliver(target, origin);
    }
}

/* Bursts of messages come in the opposite order to their receives. */
static void matched_queue(int unexpected) {
    for (int sent = 0; sent < OPERATIONS; sent += BURST) {
        for (int bits = BURST; bits--;) send_matched(origin, bits);
        while (unexpected && check(cw_progress(target->context))) {
        }
        for (int bits = 0; bits < BURST; bits++) post_receive(target, bits);
        deliver(origin, target);
    }
    check(cw_progress(origin->context));
}

static void matched_posted(void) { matched_queue(0); }
static void matched_unexpected(void) { matched_queue(1); }

static void idle(void) {
    for (int pass = 0; pass < OPERATIONS; pass++) check(cw_progress(origin->context));
}

/* The target serves the operation first, so the flush finds its answer at the first look. */
static void complete(uint64_t outcome) {
    while (*(volatile uint64_t *)region.base != outcome) check(cw_progress(target->context));
    check(cw_flush(origin->context, owner));
}

static void put_flush(void) {
    uint64_t word = *(uint64_t *)region.base;
    const cw_transfer put = { .size = sizeof put, .peer = owner, .key = region.key,
                              .remote = (uintptr_t)region.base, .local = &word, .length = 8 };
    for (int done = 0; done < OPERATIONS; done++) {
        word++;
        started(cw_put(origin->context, &put, NULL));
        complete(word);
    }
}

static void fetch_add(void) {
    uint64_t one = 1, old = 0, sum = *(uint64_t *)region.base;
    const cw_atomic_request add = { .size = sizeof add, .peer = owner, .key = region.key,
                                    .remote = (uintptr_t)region.base, .op = CW_ATOMIC_ADD,
                                    .type = CW_TYPE_U64, .operand = &one, .result = &old };
    for (int done = 0; done < OPERATIONS; done++) {
        started(cw_atomic(origin->context, &add, NULL));
        complete(++sum);
        if (old != sum - 1) fail("wrong data from an atomic");
    }
}

static const struct workload {
    const char *name;
    void (*batch)(void);
    uint32_t open_flags;
    enum { NO_REGION, PEERS_HEAP, OWN_ALLOCATION } memory;
} workloads[] = {
    { "pingpong_8", pingpong, 0, NO_REGION },
    { "pingpong_8_header16", pingpong_with_header, 0, NO_REGION },
    { "pingpong_8_reserved", pingpong_reserved, 0, NO_REGION },
    { "pingpong_8_shared", pingpong, CW_OPEN_SHARED, NO_REGION },
    { "pingpong_1024", pingpong_kibibyte, 0, NO_REGION },
    { "exchange_8_header16", cross, 0, NO_REGION },
    { "stream_8", stream, 0, NO_REGION },
    { "stream_8_header16", stream_with_header, 0, NO_REGION },
    { "matched_exchange_8", matched_cross, 0, NO_REGION },
    { "matched_posted_8", matched_posted, 0, NO_REGION },
    { "matched_unexpected_8", matched_unexpected, 0, NO_REGION },
    { "idle_progress", idle, 0, NO_REGION },
    { "put_flush_8", put_flush, 0, PEERS_HEAP },
    { "fetch_add_8", fetch_add, 0, PEERS_HEAP },
    /* valgrind refuses the mremap that maps a peer's allocation. */
    { "own_put_flush_8", put_flush, 0, OWN_ALLOCATION },
    { "own_fetch_add_8", fetch_add, 0, OWN_ALLOCATION },
};

static void open_sides(uint32_t flags) {
    cw_options *options;
    check(cw_options_create(&options));
    check(cw_options_set(options, "transports", "self,shm"));
    /* Housekeeping goes by the clock, so its share would depend on the machine's load. */
    check(cw_options_set(options, "shm_tick", "1 h"));
    for (int rank = 0; rank < 2; rank++) {
        sides[rank] = (struct side){ 0 };
        check(cw_open(options, flags, &sides[rank].context));
        check(cw_on_message(sides[rank].context, TAG, on_word, &sides[rank]));
    }
    cw_options_destroy(options);
    for (int rank = 0; rank < 2; rank++) {
        const void *address;
        size_t length;
        check(cw_address(sides[1 - rank].context, &address, &length));
        check(cw_connect(sides[rank].context, address, length, &sides[rank].other));
    }
    for (int rank = 0; rank < 2; rank++) {
        send_bare(&sides[rank]);
        while (!sides[1 - rank].received) check(cw_wait(sides[1 - rank].context, CW_FOREVER));
    }
}

static void run(const struct workload *workload) {
    static uint64_t heap_word;
    open_sides(workload->open_flags);
    region = (cw_region){ .size = sizeof region };
    owner = workload->memory == PEERS_HEAP ? origin->other : (cw_peer)cw_rank(origin->context);
    if (workload->memory == PEERS_HEAP)
        check(cw_register(target->context, &heap_word, 8, CW_REGION_ALL_RIGHTS, &region));
    if (workload->memory == OWN_ALLOCATION) check(cw_allocate(origin->context, 8, CW_REGION_ALL_RIGHTS, &region));

    /* A busy pair watches each other's streams. */
    pingpong();
    workload->batch();
    char label[64];
    snprintf(label, sizeof label, "%s %d", workload->name, OPERATIONS);
    for (int batch = 0; batch < BATCHES; batch++) {
        CALLGRIND_ZERO_STATS;
        workload->batch();
        CALLGRIND_DUMP_STATS_AT(label);
    }
    for (int rank = 0; rank < 2; rank++) check(cw_close(sides[rank].context));
}

int main(int argc, char **argv) {
    const struct workload *const end = workloads + sizeof workloads / sizeof *workloads, *workload;
    if (argc == 1)
        for (workload = workloads; workload < end; workload++) run(workload);
    while (*++argv) {
        for (workload = workloads; workload < end && strcmp(workload->name, *argv);) workload++;
        if (workload == end) {
            fprintf(stderr, "%s is not among:", *argv);
            for (workload = workloads; workload < end; workload++) fprintf(stderr, " %s", workload->name);
            fail("");
        }
        run(workload);
    }
    return 0;
}
