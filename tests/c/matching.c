// The tag-matching example, in a job of three or more ranks.

#include "../../examples/matching/matching.h"

#include <unistd.h>

#include "expect.h"

enum { SMALL = 32 << 10, LARGE = (1 << 20) + 3, SIZE_COUNT = 6 };
static const size_t SIZES[SIZE_COUNT] = {LARGE, 0, SMALL + 1, 1, SMALL, 300};

static matcher *layer;
static int32_t rank, ranks, next, previous;
// A message starts at an offset that follows from its sender and its number, so each has bytes of its own.
static char pattern[2 * LARGE];

static const char *contents(int32_t sender, int number) { return pattern + 4099 * sender + number; }

static void barrier(void) { OK(cw_barrier(match_context(layer))); }

static void expect_message(match_request *receive, const char *buffer, int32_t sender, int32_t tag, int number,
                           size_t length) {
    OK(match_wait(layer, receive));
    EXPECT(receive->rank == sender && receive->tag == tag && receive->length == length);
    EXPECT(!memcmp(buffer, contents(sender, number), length));
}

static void wait_for_all(match_request *requests, int count) {
    for (int i = 0; i < count; i++) OK(match_wait(layer, &requests[i]));
}

// Message i has tag i. An empty one follows them, and its arrival shows that they have all been seen.
static void send_each_size(match_request *sends) {
    match_request last;
    for (int i = 0; i < SIZE_COUNT; i++) match_isend(layer, next, i, contents(rank, i), SIZES[i], &sends[i]);
    match_isend(layer, next, SIZE_COUNT, NULL, 0, &sends[SIZE_COUNT]);
    match_irecv(layer, previous, SIZE_COUNT, NULL, 0, &last);
    OK(match_wait(layer, &last));
}

static char buffers[SIZE_COUNT][LARGE];

static void posted_receives_match_in_order_whatever_the_sizes(void) {
    match_request sends[SIZE_COUNT + 1], receives[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++)
        match_irecv(layer, i % 2 ? previous : MATCH_ANY, MATCH_ANY, buffers[i], LARGE, &receives[i]);
    barrier();
    send_each_size(sends);
    for (int i = 0; i < SIZE_COUNT; i++) expect_message(&receives[i], buffers[i], previous, i, i, SIZES[i]);
    wait_for_all(sends, SIZE_COUNT + 1);
}

static void unexpected_messages_are_found_by_tag_or_else_oldest_first(void) {
    match_request sends[SIZE_COUNT + 1], receive;
    send_each_size(sends);
    EXPECT(sends[0].status == CW_QUEUED);
    barrier();
    const int order[SIZE_COUNT] = {4, 2, 0, 1, 3, 5};
    for (int i = 0; i < SIZE_COUNT; i++) {
        match_irecv(layer, MATCH_ANY, i < 2 ? order[i] : MATCH_ANY, buffers[0], LARGE, &receive);
        expect_message(&receive, buffers[0], previous, order[i], order[i], SIZES[order[i]]);
    }
    wait_for_all(sends, SIZE_COUNT + 1);
}

static void a_receive_that_names_a_rank_passes_over_the_others(void) {
    match_request send, receive;
    match_isend(layer, 0, 7, contents(rank, 0), 100, &send);
    for (int32_t sender = ranks - 1; rank == 0 && sender >= 0; sender--) {
        match_irecv(layer, sender, 7, buffers[0], LARGE, &receive);
        expect_message(&receive, buffers[0], sender, 7, 0, 100);
    }
    OK(match_wait(layer, &send));
}

// More than the transport and the backlog hold together, so that many are answered with retry. The short ones
// would fit sooner than the long ones before them.
static void a_flood_keeps_its_order(void) {
    enum { COUNT = 500 };
    static match_request sends[COUNT];
    match_request receive;
    for (int i = 0; i < COUNT; i++) match_isend(layer, next, i, contents(rank, i), i % 2 ? 8 : SMALL, &sends[i]);
    for (int i = 0; i < COUNT; i++) {
        match_irecv(layer, previous, MATCH_ANY, buffers[0], LARGE, &receive);
        expect_message(&receive, buffers[0], previous, i, i, i % 2 ? 8 : SMALL);
    }
    wait_for_all(sends, COUNT);
}

static void a_message_that_is_too_long_fails_its_receive(void) {
    const size_t lengths[] = {2, LARGE};
    for (int i = 0; i < 2; i++) {
        match_request send, receive;
        char byte = 'x';
        match_isend(layer, next, 0, pattern, lengths[i], &send);
        match_irecv(layer, previous, 0, &byte, 1, &receive);
        EXPECT_STATUS(match_wait(layer, &receive), CW_ERROR_LIMIT);
        EXPECT(receive.length == lengths[i] && byte == 'x');
        EXPECT_STATUS(match_wait(layer, &send), lengths[i] == LARGE ? CW_ERROR_DECLINED : CW_OK);
    }
}

static void a_bad_rank_or_tag_fails_the_request(void) {
    match_request requests[4];
    match_isend(layer, ranks, 0, NULL, 0, &requests[0]);
    match_isend(layer, next, MATCH_ANY, NULL, 0, &requests[1]);
    match_irecv(layer, ranks, 0, NULL, 0, &requests[2]);
    match_irecv(layer, next, -2, NULL, 0, &requests[3]);
    for (int i = 0; i < 4; i++) EXPECT_STATUS(match_wait(layer, &requests[i]), CW_ERROR_INVALID);
}

static void await_word_from_rank_0(void) {
    match_request word;
    match_irecv(layer, 0, 0, NULL, 0, &word);
    OK(match_wait(layer, &word));
}

// Tells `leaver` to end, and expects that to fail a receive from it, but not to lose its last message.
static void expect_end(int32_t leaver, cw_status end) {
    match_request word, never, last;
    match_irecv(layer, leaver, 1, NULL, 0, &never);
    match_isend(layer, leaver, 0, NULL, 0, &word);
    EXPECT_STATUS(match_wait(layer, &never), end);
    // On a network, the end may overtake word that this had arrived.
    EXPECT(word.status == CW_OK || word.status == end);
    match_irecv(layer, leaver, MATCH_ANY, buffers[0], LARGE, &last);
    expect_message(&last, buffers[0], leaver, 2, 0, 100);
    match_irecv(layer, leaver, MATCH_ANY, NULL, 0, &never);
    EXPECT_STATUS(never.status, end);
}

// Rank 2 dies, once every other but 0 has closed.
static void a_close_fails_the_receives_from_its_rank_and_a_death_also_those_from_any(void) {
    match_request request;
    if (rank != 0) {
        await_word_from_rank_0();
        match_isend(layer, 0, 2, contents(rank, 0), 100, &request);
        OK(match_wait(layer, &request));
        // The library's peers see a death, and neither the launcher nor valgrind sees a failure.
        if (rank == 2) EXPECT(execlp("true", "true", (char *)NULL) == 0);
        return;
    }
    match_irecv(layer, MATCH_ANY, 3, NULL, 0, &request);
    for (int32_t leaver = 1; leaver < ranks; leaver++)
        if (leaver != 2) expect_end(leaver, CW_ERROR_PEER_CLOSED);
    EXPECT_STATUS(request.status, CW_QUEUED);
    expect_end(2, CW_ERROR_PEER_DIED);
    EXPECT_STATUS(request.status, CW_ERROR_PEER_DIED);
}

int main(void) {
    for (uint32_t i = 0; i < sizeof pattern; i++) pattern[i] = (char)(i * 0x9e3779b1u >> 24);
    OK(match_join(&layer));
    rank = cw_rank(match_context(layer));
    ranks = cw_size(match_context(layer));
    EXPECT(ranks >= 3);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;

    void (*const cases[])(void) = {
        posted_receives_match_in_order_whatever_the_sizes,
        unexpected_messages_are_found_by_tag_or_else_oldest_first,
        a_receive_that_names_a_rank_passes_over_the_others,
        a_flood_keeps_its_order,
        a_message_that_is_too_long_fails_its_receive,
        a_bad_rank_or_tag_fails_the_request,
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cases[i]();
        barrier();
    }
    a_close_fails_the_receives_from_its_rank_and_a_death_also_those_from_any();
    OK(match_close(layer));
}
