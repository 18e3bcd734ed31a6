// fi_msg(3): FI_MULTI_RECV.

#include "node.h"

static void post_buffer(const struct node *node, char *bytes, size_t length, uint64_t flags) {
    struct iovec part = {bytes, length};
    struct fi_msg message = {.msg_iov = &part, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = bytes};
    POST(node, fi_recvmsg(node->ep, &message, FI_MULTI_RECV | flags));
}

static void post_sends(const struct node *node, size_t count, size_t (*length)(size_t)) {
    for (size_t i = 0; i < count; i++)
        POST(node, fi_send(node->ep, patterned(length(i), i), length(i), NULL, node->peer, NULL));
}

static size_t small_lengths(size_t index) { return index * 37 % SMALL; }
static size_t mixed_lengths(size_t index) { return index % 7 == 3 ? 100000 - index : small_lengths(index); }

// Rank 1 keeps two buffers posted, and posts each again when it is released, as MPICH does.
static void stream(size_t (*length)(size_t), size_t largest, bool expected) {
    enum { MESSAGES = 60 };
    struct node node = join((struct options){.caps = FI_MULTI_RECV | FI_SOURCE, .min_multi_recv = largest});
    size_t room = 3 * largest;
    char *buffers[] = {malloc(room), malloc(room)};
    if (!expected) {
        if (rank == 0) post_sends(&node, MESSAGES, length);
        flush_to_rank_1(&node);
    }
    for (int i = 0; rank == 1 && i < 2; i++) post_buffer(&node, buffers[i], room, 0);
    meet(&node);
    if (rank == 0 && expected) post_sends(&node, MESSAGES, length);
    for (int i = 0; rank == 0 && i < MESSAGES; i++) DONE(node.tx, NULL);

    bool seen[MESSAGES] = {0};
    size_t used[2] = {0}, releases = 0;
    for (size_t received = 0; rank == 1 && received < MESSAGES;) {
        fi_addr_t source;
        struct fi_cq_tagged_entry entry = next_success(node.rx, &source, __FILE__, __LINE__);
        int which = entry.op_context == buffers[1];
        EQUAL(entry.op_context, buffers[which]);
        if (entry.flags != FI_MULTI_RECV) {
            EQUAL(entry.flags & ~FI_MULTI_RECV, FI_RECV | FI_MSG);
            EQUAL(source, node.peer);
            // No two messages have the same length.
            size_t index = 0;
            while (index < MESSAGES && length(index) != entry.len) index++;
            EXPECT(index < MESSAGES && !seen[index]);
            EXPECT((char *)entry.buf >= buffers[which] &&
                   (char *)entry.buf + entry.len <= buffers[which] + room);
            EXPECT(has_pattern(entry.buf, entry.len, index));
            seen[index] = true, received++, used[which] += entry.len;
        }
        if (entry.flags & FI_MULTI_RECV) {
            EXPECT(used[which] > largest);
            used[which] = 0, releases++;
            memset(buffers[which], 0, room);
            post_buffer(&node, buffers[which], room, 0);
        }
    }
    EXPECT(rank == 0 || releases >= 2);
    meet(&node);
    close_node(&node);
}

PAIR(multi_receive_buffers_take_a_stream_and_are_released_when_full) {
    stream(small_lengths, SMALL, true);
    stream(mixed_lengths, 100000, true);
}

PAIR(multi_receive_buffers_take_messages_that_came_before_them) {
    stream(small_lengths, SMALL, false);
    stream(mixed_lengths, 100000, false);
}

PAIR(a_multi_receive_buffer_s_release_is_reported_under_selective_completion) {
    struct node node = join(
        (struct options){.caps = FI_MULTI_RECV, .binding = FI_SELECTIVE_COMPLETION, .min_multi_recv = 64});
    size_t minimum, length = sizeof minimum;
    OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &length));
    EQUAL(minimum, 64);
    _Alignas(64) char buffer[3 * 64 + 63];
    for (int i = 0; rank == 0 && i < 3; i++) POST(&node, fi_inject(node.ep, patterned(64, i), 64, node.peer));
    if (rank == 1) {
        post_buffer(&node, buffer, sizeof buffer, 0);
        EXPECT(DONE(node.rx, buffer).flags & FI_MULTI_RECV);
        for (int i = 0; i < 3; i++) EXPECT(has_pattern(buffer + 64 * i, 64, i));
    }
    leave(&node);
}

PAIR(a_message_longer_than_a_multi_receive_buffer_is_truncated) {
    struct node node = join((struct options){.caps = FI_MULTI_RECV, .min_multi_recv = 16});
    char *bytes = rank == 0 ? patterned(SMALL, 1) : calloc(SMALL, 1);
    if (rank == 0) {
        POST(&node, fi_send(node.ep, bytes, SMALL, NULL, node.peer, NULL));
        DONE(node.tx, NULL);
    } else {
        post_buffer(&node, bytes, 64, 0);
        struct fi_cq_err_entry error = FAILED(node.rx, bytes);
        EQUAL(error.err, FI_ETRUNC);
        EQUAL(error.olen, SMALL - 64);
        EXPECT(has_pattern(bytes, 64, 1) && is_zero(bytes + 64, SMALL - 64));
        if (!(error.flags & FI_MULTI_RECV)) EQUAL(DONE(node.rx, bytes).flags, FI_MULTI_RECV);
    }
    leave(&node);
}

PAIR(a_multi_receive_buffer_that_is_partly_used_can_be_cancelled) {
    struct node node = join((struct options){.caps = FI_MULTI_RECV, .min_multi_recv = 16});
    char buffer[1000], next;
    if (rank == 0) POST(&node, fi_inject(node.ep, "a", 1, node.peer));
    if (rank == 1) {
        post_buffer(&node, buffer, sizeof buffer, 0);
        EQUAL(DONE(node.rx, buffer).flags, FI_RECV | FI_MSG);
        OK(fi_cancel(&node.ep->fid, buffer));
        EQUAL(FAILED(node.rx, buffer).err, FI_ECANCELED);
        POST(&node, fi_recv(node.ep, &next, 1, NULL, FI_ADDR_UNSPEC, &next));
    }
    meet(&node);
    if (rank == 0) POST(&node, fi_inject(node.ep, "b", 1, node.peer));
    if (rank == 1) EXPECT(DONE(node.rx, &next).len == 1 && next == 'b');
    leave(&node);
}
