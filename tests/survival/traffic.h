// Messages, puts, gets and atomics between the ranks of a crew. Every byte is checked, and every ending counted.

#ifndef TRAFFIC_H
#define TRAFFIC_H

#include "crew.h"

enum { LANES = 4, LARGEST = 300000 };
enum tag { LETTER, FAREWELL, NEVER_ANSWERED };

// A lane runs these in turn, one at a time. A get reads back what the put before it wrote.
enum deed { SEND, PUT, GET, ADD, DEEDS };

// The part of a rank's region that one lane of one other rank works on.
struct bed {
    uint64_t tally;
    unsigned char bytes[LARGEST];
};

struct lane {
    struct link *link;
    enum deed deed;
    int is_busy;
    uint64_t rounds, old_tally;
    unsigned char bytes[LARGEST];
};

// One rank's dealings with another.
struct link {
    int is_open;
    cw_peer peer;
    cw_region region;
    // A bit for each deed that the lanes are to start.
    unsigned deeds;
    // Letters. One is announced when its handler runs, and received when all its bytes have been checked.
    uint64_t sent, announced, received;
    // Operations that are unfinished, that have succeeded and that have failed.
    uint64_t pending, succeeded, failed;
    int has_said_farewell;
    // What the listener has heard, or CW_OK.
    cw_status failure;
    char cause[256];
    struct lane lanes[LANES];
};

enum { ALL_DEEDS = (1 << DEEDS) - 1 };

static cw_context *context;
static struct link links[MOST_RANKS];
static struct bed beds[MOST_RANKS][LANES];

static inline size_t length_of(uint64_t number) {
    static const size_t lengths[] = {8, LARGEST, 0, 1000, 32 << 10, 200, (32 << 10) + 1};
    return lengths[number % (sizeof lengths / sizeof *lengths)];
}

static inline void write_pattern(unsigned char *bytes, size_t length, uint64_t seed) {
    for (size_t at = 0; at < length; at++) bytes[at] = (at + seed) % 251;
}

static inline int has_pattern(const unsigned char *bytes, size_t length, uint64_t seed) {
    size_t at = 0;
    while (at < length && bytes[at] == (at + seed) % 251) at++;
    return at == length;
}

static inline struct link *link_to(cw_peer peer) {
    for (struct link *link = links; link < links + MOST_RANKS; link++) {
        if (link->is_open && link->peer == peer) return link;
    }
    fprintf(stderr, "rank %d has heard from peer %u, which is no rank\n", rank, peer);
    exit(EXIT_FAILURE);
}

static inline void count_ending(struct link *link, cw_status status) {
    EXPECT(link->pending > 0 && link->failure == CW_OK);
    link->pending--;
    ++*(status == CW_OK ? &link->succeeded : &link->failed);
}

static inline void on_accepted(cw_context *caller, cw_status status, void *const *state) {
    struct link *link = state[0];
    uint64_t number = (uintptr_t)state[1];
    EXPECT(caller == context && (status != CW_OK || has_pattern(state[2], length_of(number), number)));
    link->received += status == CW_OK;
    count_ending(link, status);
    free(state[2]);
}

static inline void on_letter(cw_context *caller, const cw_message *message, void *arg) {
    struct link *link = link_to(message->peer);
    uint64_t number = link->announced++;
    EXPECT(!arg && link->failure == CW_OK && *(const uint64_t *)message->header == number);
    EXPECT(message->payload_length == length_of(number));
    if (!message->offer) {
        EXPECT(has_pattern(message->payload, message->payload_length, number));
        link->received++;
        return;
    }
    void *buffer = malloc(message->payload_length);
    cw_completion done = {sizeof done, on_accepted, {link, (void *)(uintptr_t)number, buffer}};
    cw_status status = cw_accept(caller, message->offer, buffer, message->payload_length, &done);
    link->pending++;
    if (status != CW_QUEUED) on_accepted(caller, status, done.state);
}

static inline void on_farewell(cw_context *caller, const cw_message *message, void *arg) {
    struct link *link = link_to(message->peer);
    EXPECT(caller == context && !arg && *(const uint64_t *)message->header == link->announced);
    link->has_said_farewell = 1;
}

static inline void on_peer(cw_context *caller, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    struct link *link = link_to(peer);
    if (event != CW_PEER_FAILED) return;
    EXPECT(caller == context && !arg && status < 0 && link->failure == CW_OK && link->pending == 0);
    link->failure = status;
    snprintf(link->cause, sizeof link->cause, "%s", cw_last_error());
}

static inline void on_done(cw_context *caller, cw_status status, void *const *state) {
    struct lane *lane = state[0];
    EXPECT(caller == context && lane->is_busy);
    lane->is_busy = 0;
    count_ending(lane->link, status);
    if (status != CW_OK) {
        lane->link->deeds = 0;
        return;
    }
    if (lane->deed == GET) EXPECT(has_pattern(lane->bytes, length_of(lane->rounds), lane->rounds));
    if (lane->deed == ADD) EXPECT(lane->old_tally == lane->rounds++);
    lane->deed = (lane->deed + 1) % DEEDS;
}

static inline cw_status start_deed(struct lane *lane, const cw_completion *done) {
    static const uint64_t one = 1;
    struct link *link = lane->link;
    uint64_t bed = (uintptr_t)link->region.base + (rank * LANES + (lane - link->lanes)) * sizeof(struct bed);
    size_t length = length_of(lane->deed == SEND ? link->sent : lane->rounds);
    cw_transfer transfer = {sizeof transfer, link->peer, CW_REMOTE, link->region.key,
                            bed + offsetof(struct bed, bytes), lane->bytes, length, 0};
    cw_atomic_request add = {sizeof add, link->peer, 0, link->region.key, bed,
                             CW_ATOMIC_ADD, CW_TYPE_U64, &one, NULL, &lane->old_tally};
    switch (lane->deed) {
    case SEND:
        write_pattern(lane->bytes, length, link->sent);
        return cw_send(context, link->peer, LETTER, &link->sent, sizeof link->sent, lane->bytes, length, 0, done);
    case PUT:
        write_pattern(lane->bytes, length, lane->rounds);
        return cw_put(context, &transfer, done);
    case GET:
        memset(lane->bytes, 0xff, length);
        return cw_get(context, &transfer, done);
    default:
        return cw_atomic(context, &add, done);
    }
}

// Starts something on each lane of `link` that is free.
static inline void feed(struct link *link) {
    for (struct lane *lane = link->lanes; lane < link->lanes + LANES && link->deeds && !link->failure; lane++) {
        if (lane->is_busy) continue;
        while (!(link->deeds & 1 << lane->deed)) lane->deed = (lane->deed + 1) % DEEDS;
        cw_completion done = {sizeof done, on_done, {lane}};
        cw_status status = start_deed(lane, &done);
        if (status == CW_RETRY) return;
        link->sent += lane->deed == SEND && status >= 0;
        link->pending++;
        lane->is_busy = 1;
        if (status != CW_QUEUED) on_done(context, status, done.state);
    }
}

// Keeps every link busy for a moment.
static inline void work(void) {
    for (struct link *link = links; link < links + MOST_RANKS; link++) feed(link);
    cw_status status = cw_wait(context, NAP);
    if (status != CW_ERROR_TIMED_OUT) OK(status);
}

#define WORK_UNTIL(condition) \
    while (!(condition)) work()

// Works until each of the first `ranks` ranks has reached `stage`, and so needs nothing more of this one.
static inline void gather(int ranks, int stage) {
    reach(stage);
    for (int other = 0; other < ranks; other++) WORK_UNTIL(has_reached(other, stage));
}

// Works until `count` more operations with `link` have succeeded.
static inline void prove_alive(struct link *link, uint64_t count) {
    uint64_t goal = link->succeeded + count;
    WORK_UNTIL(link->succeeded >= goal || link->failure);
    if (link->failure) fprintf(stderr, "rank %d has lost a live peer: %s\n", rank, link->cause);
    EXPECT(link->failure == CW_OK && link->failed == 0);
}

// Makes `opened` this rank's context, and returns the region that others work on.
static inline cw_region adopt(cw_context *opened) {
    cw_region region = {.size = sizeof region};
    context = opened;
    OK(cw_on_message(context, LETTER, on_letter, NULL));
    OK(cw_on_message(context, FAREWELL, on_farewell, NULL));
    OK(cw_on_peer(context, on_peer, NULL));
    OK(cw_register(context, beds, sizeof beds, CW_REGION_ALL_RIGHTS, &region));
    return region;
}

// Opens this rank's context, and shows the others how to reach it.
static inline void open_rank(void) {
    struct seat *seat = &board->seats[rank];
    const void *address;
    OK(cw_open(NULL, 0, &context));
    seat->region = adopt(context);
    OK(cw_address(context, &address, &seat->address_length));
    EXPECT(seat->address_length <= sizeof seat->address);
    memcpy(seat->address, address, seat->address_length);
    reach(1);
}

static inline struct link *open_link(int other, cw_peer peer, cw_region region, unsigned deeds) {
    struct link *link = &links[other];
    link->is_open = 1, link->peer = peer, link->region = region, link->deeds = deeds;
    for (int lane = 0; lane < LANES; lane++) link->lanes[lane].link = link;
    return link;
}

// Connects to a rank, once it has opened. It makes no progress.
static inline struct link *meet(int other, unsigned deeds) {
    const struct seat *seat = &board->seats[other];
    cw_peer peer;
    IDLE_UNTIL(has_reached(other, 1));
    OK(cw_connect(context, seat->address, seat->address_length, &peer));
    return open_link(other, peer, seat->region, deeds);
}

// Both ends call it: stops the traffic, and expects that none of it was lost, and that nothing has failed.
static inline void part(struct link *link) {
    link->deeds = 0;
    WORK_UNTIL(link->pending == 0);
    OK(cw_send_and_wait(context, link->peer, FAREWELL, &link->sent, sizeof link->sent, NULL, 0));
    WORK_UNTIL((link->has_said_farewell && link->pending == 0) || link->failure);
    EXPECT(link->has_said_farewell && link->received == link->announced && link->failed == 0);
    EXPECT(link->failure == CW_OK || link->failure == CW_ERROR_PEER_CLOSED);
}

// Every way to start an operation with a peer that has failed gives that failure.
static inline void expect_refusals(struct link *link) {
    struct lane *lane = link->lanes;
    cw_reservation reservation = {.size = sizeof reservation};
    for (lane->deed = SEND; lane->deed < DEEDS; lane->deed++) EXPECT_STATUS(start_deed(lane, NULL), link->failure);
    EXPECT_STATUS(cw_reserve(context, link->peer, 8, &reservation), link->failure);
    EXPECT_STATUS(cw_check_peer(context, link->peer), link->failure);
}

#endif
