// fi_domain(3), resource management: a sender that outruns its receiver is stopped, and loses nothing.

#include "node.h"

// The documented limits. An operation that starts below one may end above it.
enum { UNEXPECTED = 4 << 20, AWAITED = 4 << 20, COPIED = 1 << 20, LONGEST = 32 << 10 };

static void receive_directed(const struct node *node, void *bytes, size_t length, fi_addr_t source) {
    POST(node, fi_recv(node->ep, bytes, length, NULL, source, bytes));
}

// Rank 0 injects numbered messages, which no receive takes, until it is refused although all have come.
// Returns how many there are.
static size_t flood(const struct node *node) {
    size_t count = 0, before, *message = calloc(LONGEST, 1);
    do {
        before = count;
        for (ssize_t status;
             rank == 0 && (status = fi_inject(node->ep, message, LONGEST, node->peer)) != -FI_EAGAIN;) {
            OK(status);
            *message = ++count;
            EXPECT(count * LONGEST <= UNEXPECTED + LONGEST);
        }
        flush_to_rank_1(node);
        rank == 0 ? tell(&count, sizeof count) : hear(&count, sizeof count);
    } while (count > before);
    free(message);
    return count;
}

static void receive_flood(const struct node *node, size_t count) {
    size_t *message = malloc(LONGEST);
    for (size_t i = 0; i < count; i++) {
        receive_directed(node, message, LONGEST, node->peer);
        DONE(node->rx, message);
        EQUAL(*message, i);
    }
    free(message);
}

PAIR(unexpected_untagged_messages_stop_only_their_sender_while_a_directed_receive_waits) {
    struct node node = join((struct options){.caps = FI_DIRECTED_RECV});
    fi_addr_t self = insert(&node, name_of(node.ep));
    for (int round = 0; round < 2; round++) {
        char byte;
        receive_directed(&node, &byte, 1, self);
        size_t count = flood(&node);
        EXPECT(count > 0);
        POST(&node, fi_inject(node.ep, "x", 1, self));
        DONE(node.rx, &byte);
        if (rank == 1) receive_flood(&node, count);
        // The credit is back once a later message is.
        if (rank == 1) POST(&node, fi_inject(node.ep, "x", 1, node.peer));
        if (rank == 0) receive_directed(&node, &byte, 1, node.peer), DONE(node.rx, &byte);
    }
    leave(&node);
}

PAIR(directed_receives_take_all_that_a_closed_peer_has_left_and_then_fail) {
    struct node node = join((struct options){.caps = FI_DIRECTED_RECV});
    size_t count = flood(&node);
    if (rank == 0) return close_node(&node);
    char tagged, bytes[2];
    POST(&node, fi_trecv(node.ep, &tagged, 1, NULL, node.peer, 1, 0, &tagged));
    FAILED(node.rx, &tagged);
    char *messages = malloc(count * LONGEST);
    for (size_t i = 0; i < count; i++) receive_directed(&node, messages + i * LONGEST, LONGEST, node.peer);
    for (int i = 0; i < 2; i++) receive_directed(&node, &bytes[i], 1, node.peer);
    for (size_t i = 0; i < count; i++) DONE(node.rx, messages + i * LONGEST);
    for (int i = 0; i < 2; i++) FAILED(node.rx, &bytes[i]);
    close_node(&node);
}

PAIR(small_reads_stop_before_their_target_would_keep_too_many_answers) {
    struct node node = join((struct options){.caps = FI_RMA, .progress = FI_PROGRESS_MANUAL});
    char *bytes = patterned(LONGEST, rank);
    struct fid_mr *region = expose(&node, bytes, LONGEST, FI_REMOTE_READ, 1);
    meet(&node);
    size_t count = 0;
    for (ssize_t status; rank == 0 && (status = fi_read(node.ep, bytes, LONGEST, NULL, node.peer, 0, 1,
                                                        NULL)) != -FI_EAGAIN;) {
        OK(status);
        EXPECT(++count * LONGEST <= AWAITED + LONGEST);
    }
    while (count--) DONE(node.tx, NULL);
    EXPECT(has_pattern(bytes, LONGEST, 1));
    meet(&node);
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(injected_sends_that_await_their_match_stop_before_their_copies_are_too_many) {
    struct node node = join((struct options){0});
    char *bytes = patterned(LONGEST, 1);
    size_t count = 0;
    for (ssize_t status; rank == 0 && (status = tsend_with(&node, bytes, LONGEST, 1,
                                                           FI_INJECT | FI_MATCH_COMPLETE)) != -FI_EAGAIN;) {
        OK(status);
        EXPECT(++count * LONGEST <= COPIED + LONGEST);
    }
    rank == 0 ? tell(&count, sizeof count) : hear(&count, sizeof count);
    EXPECT(count > 0);
    while (count--) rank == 0 ? (void)DONE(node.tx, bytes) : receive_pattern(&node, LONGEST, 1);
    leave(&node);
}
