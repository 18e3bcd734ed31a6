// Matched messages, in a job of any size. Each rank sends to the next.

#include "job.h"

enum { SMALL = 32 << 10, WORDS = 20000 };
static const size_t LENGTHS[] = {0, 1, 24, 25, 1000, SMALL, SMALL + 1, LARGE};
enum { LENGTH_COUNT = sizeof LENGTHS / sizeof *LENGTHS };
static unsigned char out[LARGE], in[LARGE];

static cw_match from_previous(uint64_t bits) {
    return (cw_match){.size = sizeof(cw_match), .peer = previous_rank, .bits = bits};
}

static uint64_t count_of(const char *name) {
    uint64_t value;
    OK(cw_counter(context, name, &value));
    return value;
}

// A send that may need its receive.
struct send {
    struct outcome outcome;
    cw_status status;
};

static void start(struct send *send, uint64_t bits, const void *payload, size_t length, const cw_layout *layout,
                  uint32_t flags) {
    cw_completion done = recording(&send->outcome);
    STARTS(send->status = cw_match_send(context, next_rank, bits, ~bits, payload, length, layout, flags, &done));
}

static void finish(struct send *send) {
    if (send->status == CW_QUEUED) OK(cw_wait_until(context, has_ended, &send->outcome, CW_FOREVER));
    EXPECT(send->outcome.count == (send->status == CW_QUEUED) && send->outcome.status == CW_OK);
}

static void a_posted_receive_gets_its_message_and_a_receipt(void) {
    for (size_t i = 0; i < LENGTH_COUNT; i++) {
        struct outcome received;
        cw_completion done = recording(&received);
        cw_match match = {sizeof match, CW_ANY_PEER, 0xab00, 0xff, 0};
        cw_receipt receipt = {.size = sizeof receipt};
        uint64_t operation = 0;
        memset(in, 0, sizeof in);
        EXPECT_STATUS(cw_match_receive(context, &match, in, LARGE, NULL, &done, &receipt, &operation), CW_QUEUED);
        OK(cw_barrier(context));
        OK(cw_match_send_and_wait(context, next_rank, 0xab00 + i, 7, out, LENGTHS[i], NULL, i % 2 ? CW_SEND_SYNCHRONOUS : 0));
        OK(cw_wait_until(context, has_ended, &received, CW_FOREVER));
        OK(cw_cancel(context, operation));
        EXPECT(operation && received.count == 1 && received.status == CW_OK && receipt.size == sizeof receipt);
        EXPECT(receipt.peer == previous_rank && receipt.bits == 0xab00 + i && receipt.word == 7);
        EXPECT(receipt.length == LENGTHS[i] && is_from(previous_rank, in, LENGTHS[i]));
        EXPECT(is_zero(in + LENGTHS[i], LARGE - LENGTHS[i]));
    }
}

static void messages_wait_for_their_receives_in_any_order(void) {
    struct send sends[LENGTH_COUNT];
    for (size_t i = 0; i < LENGTH_COUNT; i++) start(&sends[i], i, out, LENGTHS[i], NULL, 0);
    for (size_t i = LENGTH_COUNT; i--;) {
        cw_match match = from_previous(i);
        cw_receipt receipt = {.size = sizeof receipt};
        memset(in, 0, sizeof in);
        OK(cw_match_receive_and_wait(context, &match, in, LARGE, NULL, CW_FOREVER, &receipt));
        EXPECT(receipt.word == ~i && receipt.length == LENGTHS[i] && is_from(previous_rank, in, LENGTHS[i]));
    }
    for (size_t i = 0; i < LENGTH_COUNT; i++) finish(&sends[i]);
}

static void a_small_message_that_has_come_is_received_at_once_unless_it_is_cut(void) {
    struct outcome received;
    cw_completion done = recording(&received);
    cw_match match = from_previous(1);
    cw_receipt receipt = {.size = sizeof receipt};
    for (size_t capacity = 100; capacity >= 99; capacity--) {
        memset(in, 0, 200);
        STARTS(cw_match_send(context, next_rank, 1, 0, out, 100, NULL, CW_SEND_NO_QUEUE, NULL));
        OK(cw_match_probe_and_wait(context, &match, CW_FOREVER, &receipt, NULL));
        cw_status status = cw_match_receive(context, &match, in, capacity, NULL, &done, &receipt, NULL);
        EXPECT_STATUS(status, capacity == 100 ? CW_OK : CW_QUEUED);
        if (capacity < 100) FAILS(ending(status, &received), CW_ERROR_TRUNCATED, "100 bytes");
        EXPECT(receipt.length == 100 && is_from(previous_rank, in, capacity) && in[capacity] == 0);
    }
}

static void a_claim_is_received_or_discarded_once(void) {
    struct send sends[2];
    uint64_t claims[2];
    cw_match match = from_previous(2);
    cw_receipt receipt = {.size = sizeof receipt};
    for (int i = 0; i < 2; i++) start(&sends[i], 2, out, LARGE - i, NULL, 0);
    OK(cw_match_probe_and_wait(context, &match, CW_FOREVER, &receipt, &claims[0]));
    while (cw_match_probe(context, &match, &receipt, &claims[1]) == CW_RETRY) EXPECT(cw_progress(context) >= 0);
    EXPECT_STATUS(cw_match_probe(context, &match, &receipt, NULL), CW_RETRY);
    EXPECT(receipt.length == LARGE - 1);
    // These wait as offers, which no handler was given.
    for (uint64_t id = 1; id < 16; id++) REFUSED(cw_decline(context, (uint64_t)(id / 4 * 2 + 1) << 32 | id % 4), "offer");
    OK(cw_cancel(context, claims[0]));
    match.claim = claims[1];
    OK(cw_match_receive_and_wait(context, &match, in, LARGE, NULL, 0, NULL));
    EXPECT(is_from(previous_rank, in, LARGE - 1));
    for (int i = 0; i < 2; i++) {
        match.claim = claims[i];
        REFUSED(cw_match_receive_and_wait(context, &match, in, LARGE, NULL, 0, NULL), "`claim`");
        finish(&sends[i]);
    }
}

static void a_receive_is_cancelled_or_times_out(void) {
    struct outcome received;
    cw_completion done = recording(&received);
    cw_match match = from_previous(3);
    uint64_t operation;
    char dump[4096];
    cw_status status = cw_match_receive(context, &match, in, 8, NULL, &done, NULL, &operation);
    OK(cw_dump(context, dump, sizeof dump));
    EXPECT(strstr(dump, "1 receives wait for it, one for bits 0x3"));
    OK(cw_cancel(context, operation));
    OK(cw_cancel(context, operation));
    FAILS(ending(status, &received), CW_ERROR_CANCELLED, "cancelled");
    FAILS(cw_match_receive_and_wait(context, &match, in, 8, NULL, MILLISECOND, NULL), CW_ERROR_TIMED_OUT, "no message");
}

static void unpack_negated(void *data, size_t offset, const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) ((unsigned char *)data)[offset + i] = ~((const unsigned char *)bytes)[i];
}

static void each_side_has_its_own_layout(void) {
    const cw_layout column = {.size = sizeof column, .kind = CW_LAYOUT_STRIDED, .block = 8, .stride = 24},
                    negated = {.size = sizeof negated, .kind = CW_LAYOUT_PACKED, .unpack = unpack_negated};
    for (size_t words = 2; words <= WORDS; words *= 100) {
        struct send send;
        cw_match match = from_previous(4);
        start(&send, 4, out, 8 * words, &column, 0);
        OK(cw_match_receive_and_wait(context, &match, in, 8 * words, &negated, CW_FOREVER, NULL));
        for (size_t i = 0; i < 8 * words; i++) EXPECT((in[i] ^ pattern(previous_rank, i / 8 * 24 + i % 8)) == 0xff);
        finish(&send);
    }
}

static void try_to_wait(void *match) {
    cw_receipt receipt = {.size = sizeof receipt};
    REFUSED(cw_match_send_and_wait(context, next_rank, 5, 0, NULL, 0, NULL, 0), "may not");
    REFUSED(cw_match_receive_and_wait(context, match, NULL, 0, NULL, 0, NULL), "may not");
    REFUSED(cw_match_probe_and_wait(context, match, 0, &receipt, NULL), "may not");
    EXPECT_STATUS(cw_match_probe(context, match, &receipt, NULL), CW_RETRY);
}

static void bad_arguments_are_named_and_change_nothing(void) {
    struct outcome never;
    const cw_completion done = recording(&never), unsized_done = {0};
    const cw_layout unknown = {.size = sizeof unknown, .kind = 9};
    cw_match match = from_previous(5), unsized = {0}, stranger = {.size = sizeof stranger, .peer = 99};
    cw_receipt receipt = {.size = sizeof receipt}, unsized_receipt = {0};
    uint64_t words[2] = {0}, *misaligned = (uint64_t *)((uintptr_t)words + 1);

    REFUSED(cw_match_send(NULL, next_rank, 5, 0, out, 8, NULL, 0, NULL), "`context`");
    REFUSED(cw_match_send(context, 99, 5, 0, out, 8, NULL, 0, NULL), "no peer 99");
    REFUSED(cw_match_send(context, CW_ANY_PEER, 5, 0, out, 8, NULL, 0, NULL), "no peer");
    REFUSED(cw_match_send(context, next_rank, 5, 0, NULL, 8, NULL, 0, NULL), "`payload`");
    REFUSED(cw_match_send(context, next_rank, 5, 0, out, SIZE_MAX, NULL, 0, NULL), "`payload`");
    REFUSED(cw_match_send(context, next_rank, 5, 0, out, 8, &unknown, 0, NULL), "`kind`");
    REFUSED(cw_match_send(context, next_rank, 5, 0, out, 8, NULL, CW_REMOTE, NULL), "`flags`");
    REFUSED(cw_match_send(context, next_rank, 5, 0, out, 8, NULL, CW_SEND_NO_QUEUE | CW_SEND_SYNCHRONOUS, NULL), "`flags`");
    REFUSED(cw_match_send(context, next_rank, 5, 0, out, 8, NULL, 0, &unsized_done), "`completion->size`");
    FAILS(cw_match_send(context, next_rank, 5, 0, out, LARGE, NULL, CW_SEND_NO_QUEUE, NULL), CW_ERROR_LIMIT, "queued");
    REFUSED(cw_match_send_and_wait(context, next_rank, 5, 0, out, 8, NULL, CW_SEND_NO_QUEUE), "`flags`");

    REFUSED(cw_match_receive(context, NULL, in, 8, NULL, &done, NULL, NULL), "`match`");
    REFUSED(cw_match_receive(context, &unsized, in, 8, NULL, &done, NULL, NULL), "`match->size`");
    REFUSED(cw_match_receive(context, &stranger, in, 8, NULL, &done, NULL, words), "no peer 99");
    REFUSED(cw_match_receive(context, &match, NULL, 8, NULL, &done, NULL, NULL), "`buffer`");
    REFUSED(cw_match_receive(context, &match, in, 8, &unknown, &done, NULL, NULL), "`kind`");
    REFUSED(cw_match_receive(context, &match, in, 8, NULL, NULL, NULL, NULL), "`completion`");
    REFUSED(cw_match_receive(context, &match, in, 8, NULL, &done, &unsized_receipt, NULL), "`receipt->size`");
    REFUSED(cw_match_receive(context, &match, in, 8, NULL, &done, NULL, misaligned), "`operation`");
    REFUSED(cw_match_receive_and_wait(context, &match, in, 8, NULL, -2, NULL), "`timeout_ns`");

    REFUSED(cw_match_probe(context, &stranger, &receipt, NULL), "no peer 99");
    REFUSED(cw_match_probe(context, &match, NULL, NULL), "`receipt`");
    REFUSED(cw_match_probe(context, &match, &receipt, misaligned), "`claim`");
    REFUSED(cw_match_probe_and_wait(context, &match, -2, &receipt, NULL), "`timeout_ns`");
    REFUSED(cw_cancel(NULL, 1), "`context`");
    REFUSED(cw_cancel(context, 12345), "`operation`");
    in_handler(try_to_wait, &match);

    OK(cw_barrier(context));
    OK(cw_flush_received(context));
    EXPECT(!never.count && !words[0] && !count_of("matching.posted") && !count_of("matching.unexpected"));
}

int main(void) {
    join_job();
    fill(out, LARGE);
    EXPECT(limit_of(context, CW_LIMIT_UNEXPECTED) >= SMALL);
    a_posted_receive_gets_its_message_and_a_receipt();
    messages_wait_for_their_receives_in_any_order();
    a_small_message_that_has_come_is_received_at_once_unless_it_is_cut();
    a_claim_is_received_or_discarded_once();
    a_receive_is_cancelled_or_times_out();
    each_side_has_its_own_layout();
    bad_arguments_are_named_and_change_nothing();
    leave_job();
}
