// fi_tagged(3): FI_PEEK, FI_CLAIM and FI_DISCARD. fi_endpoint(3): fi_cancel.

#include "node.h"

enum { TAG = 9, DATA = 77 };

// Leaves two messages with one tag waiting at rank 1: `patterned(size, 0)`, and `patterned(size - 1, TAG)`.
static void leave_two_waiting(const struct node *node, size_t size) {
    for (size_t i = 0; rank == 0 && i < 2; i++)
        POST(node, fi_tsenddata(node->ep, patterned(size - i, i * TAG), size - i, NULL, DATA, node->peer, TAG,
                                NULL));
    flush_to_rank_1(node);
    for (int i = 0; rank == 0 && i < 2; i++) DONE(node->tx, NULL);
}

static void expect_to_peek(const struct node *node, size_t size, struct fi_context *context, uint64_t flags) {
    POST(node, trecv_with(node, NULL, 0, TAG, context, FI_PEEK | flags));
    fi_addr_t source;
    struct fi_cq_tagged_entry entry = next_success(node->rx, &source, __FILE__, __LINE__);
    EQUAL(entry.op_context, context);
    EQUAL(entry.flags & (FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA), FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    EQUAL(entry.len, size);
    EQUAL(entry.tag, TAG);
    EQUAL(entry.data, DATA);
    EQUAL(source, node->peer);
}

static void expect_nothing_to_peek(const struct node *node, uint64_t tag, uint64_t flags) {
    struct fi_context context;
    POST(node, trecv_with(node, NULL, 0, tag, &context, FI_PEEK | flags));
    EQUAL(FAILED(node->rx, &context).err, FI_ENOMSG);
}

// Calls `take` at rank 1, with two messages waiting. It is to leave none.
static void with_two_waiting(void (*take)(const struct node *node, size_t size)) {
    struct node node = join((struct options){.caps = FI_SOURCE | FI_DIRECTED_RECV});
    FOR_EACH_SIZE(size) {
        leave_two_waiting(&node, size);
        if (rank == 1) take(&node, size), expect_nothing_to_peek(&node, TAG, 0);
        meet(&node);
    }
    leave(&node);
}

static void peek_and_receive(const struct node *node, size_t size) {
    struct fi_context context;
    expect_nothing_to_peek(node, TAG + 1, 0);
    expect_nothing_to_peek(node, TAG + 1, FI_CLAIM);
    expect_nothing_to_peek(node, TAG + 1, FI_DISCARD);
    for (int i = 0; i < 2; i++) expect_to_peek(node, size, &context, 0);
    char *bytes = malloc(size);
    POST(node, trecv_with(node, bytes, size, TAG, bytes, 0));
    EXPECT(DONE(node->rx, bytes).len == size && has_pattern(bytes, size, 0));
    receive_pattern(node, size - 1, TAG);
}

PAIR(a_peek_describes_the_first_match_and_leaves_it) { with_two_waiting(peek_and_receive); }

static void claim_and_receive(const struct node *node, size_t size) {
    struct fi_context claim;
    expect_to_peek(node, size, &claim, FI_CLAIM);
    receive_pattern(node, size - 1, TAG);
    char *bytes = malloc(size);
    POST(node, trecv_with(node, bytes, size, TAG, &claim, FI_CLAIM));
    struct fi_cq_tagged_entry entry = DONE(node->rx, &claim);
    EXPECT(entry.len == size && entry.tag == TAG && entry.data == DATA && has_pattern(bytes, size, 0));
}

PAIR(a_claimed_message_goes_only_to_its_claim) { with_two_waiting(claim_and_receive); }

static void claim_both_and_truncate(const struct node *node, size_t size) {
    struct fi_context claims[2];
    for (size_t i = 0; i < 2; i++) expect_to_peek(node, size - i, &claims[i], FI_CLAIM);
    for (size_t i = 2; i--;) {
        char bytes[20] = {0};
        POST(node, trecv_with(node, bytes, 10, TAG, &claims[i], FI_CLAIM));
        struct fi_cq_err_entry error = FAILED(node->rx, &claims[i]);
        EXPECT(error.err == FI_ETRUNC && error.olen == size - i - 10);
        EXPECT(has_pattern(bytes, 10, i * TAG) && is_zero(bytes + 10, 10));
    }
}

PAIR(claims_are_taken_in_any_order_and_may_be_truncated) { with_two_waiting(claim_both_and_truncate); }

static void discard_both(const struct node *node, size_t size) {
    struct fi_context context;
    expect_to_peek(node, size, &context, FI_DISCARD);
    expect_to_peek(node, size - 1, &context, FI_CLAIM);
    char ignored[SMALL] = {0};
    POST(node, trecv_with(node, ignored, sizeof ignored, TAG, &context, FI_CLAIM | FI_DISCARD));
    DONE(node->rx, &context);
    EXPECT(is_zero(ignored, sizeof ignored));
}

PAIR(a_discarded_message_is_gone_and_its_send_completes) { with_two_waiting(discard_both); }

PAIR(a_cancelled_receive_is_an_error_and_takes_no_message) {
    struct node node = join((struct options){.caps = FI_DIRECTED_RECV, .binding = FI_SELECTIVE_COMPLETION});
    char buffers[4] = {0}, unknown;
    if (rank == 1) {
        POST(&node, fi_recv(node.ep, &buffers[0], 1, NULL, FI_ADDR_UNSPEC, &buffers[0]));
        POST(&node, fi_trecv(node.ep, &buffers[1], 1, NULL, node.peer, TAG, 0, &buffers[1]));
        POST(&node, fi_trecv(node.ep, &buffers[2], 1, NULL, FI_ADDR_UNSPEC, 0, 0xff, &buffers[2]));
        POST(&node, trecv_with(&node, &buffers[3], 1, TAG, &buffers[3], FI_COMPLETION));
        fi_cancel(&node.ep->fid, &unknown);
        for (int i = 0; i < 3; i++) {
            OK(fi_cancel(&node.ep->fid, &buffers[i]));
            struct fi_cq_err_entry error = FAILED(node.rx, &buffers[i]);
            EQUAL(error.err, FI_ECANCELED);
            EQUAL(error.flags, FI_RECV | (i ? FI_TAGGED : FI_MSG));
        }
    }
    meet(&node);
    if (rank == 0) {
        POST(&node, fi_inject(node.ep, "u", 1, node.peer));
        POST(&node, fi_tinject(node.ep, "t", 1, node.peer, TAG));
    } else {
        DONE(node.rx, &buffers[3]);
        EXPECT(is_zero(buffers, 3) && buffers[3] == 't');
        // It is over, so this adds no entry.
        fi_cancel(&node.ep->fid, &buffers[3]);
    }
    leave(&node);
}

PAIR(a_cancel_that_races_with_a_message_gives_one_entry_and_loses_nothing) {
    struct node node = join((struct options){0});
    char *bytes = malloc(LARGE);
    for (unsigned tag = 0; tag < 40; tag++) {
        size_t size = tag % 2 ? SMALL : LARGE;
        meet(&node);
        if (rank == 0) {
            send_pattern(&node, size, tag);
            continue;
        }
        POST(&node, trecv_with(&node, bytes, size, tag, bytes, 0));
        for (unsigned i = 0; i < tag / 2; i++) progress(&node);
        fi_cancel(&node.ep->fid, bytes);
        ssize_t read;
        while ((read = fi_cq_read(node.rx, &(struct fi_cq_tagged_entry){0}, 1)) == -FI_EAGAIN)
            progress(&node);
        if (read == 1) {
            EXPECT(has_pattern(bytes, size, tag));
        } else {
            EQUAL(FAILED(node.rx, bytes).err, FI_ECANCELED);
            receive_pattern(&node, size, tag);
        }
    }
    leave(&node);
}
