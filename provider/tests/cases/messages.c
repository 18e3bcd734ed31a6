// fi_msg(3) and fi_tagged(3): sends and receives.

#include "node.h"

static const size_t SIZES[] = {0, 1, 8, 24, 25, 240, 241, 1024, 4097, 32768, 32769, 65537, 3 * LARGE + 5};

static ssize_t post_send(const struct node *node, uint64_t kind, void *bytes, size_t length) {
    return kind == FI_MSG ? fi_send(node->ep, bytes, length, NULL, node->peer, bytes)
                          : fi_tsend(node->ep, bytes, length, NULL, node->peer, 5, bytes);
}

static ssize_t post_receive(const struct node *node, uint64_t kind, void *bytes, size_t length) {
    return kind == FI_MSG ? fi_recv(node->ep, bytes, length, NULL, FI_ADDR_UNSPEC, bytes)
                          : fi_trecv(node->ep, bytes, length, NULL, FI_ADDR_UNSPEC, 5, 0, bytes);
}

// Rank 0 sends `length` bytes to a receive of `room`, which is posted before or after they come.
static void transfer(const struct node *node, uint64_t kind, size_t length, size_t room, bool expected) {
    trying("%zu B into %zu, %s, %s", length, room, kind == FI_MSG ? "untagged" : "tagged",
           expected ? "expected" : "unexpected");
    char *bytes = rank == 0 ? patterned(length, 1) : calloc(length + room + 1, 1);
    if (rank == 1 && expected) POST(node, post_receive(node, kind, bytes, room));
    meet(node);
    if (rank == 0) POST(node, post_send(node, kind, bytes, length));
    if (!expected) flush_to_rank_1(node);
    if (rank == 1 && !expected) POST(node, post_receive(node, kind, bytes, room));

    size_t placed = length < room ? length : room;
    if (rank == 0) {
        EQUAL(DONE(node->tx, bytes).flags, FI_SEND | kind);
    } else if (length <= room) {
        struct fi_cq_tagged_entry entry = DONE(node->rx, bytes);
        EQUAL(entry.flags, FI_RECV | kind);
        EQUAL(entry.len, length);
        if (kind == FI_TAGGED) EQUAL(entry.tag, 5);
    } else {
        struct fi_cq_err_entry error = FAILED(node->rx, bytes);
        EQUAL(error.err, FI_ETRUNC);
        EQUAL(error.flags, FI_RECV | kind);
        EQUAL(error.len, room);
        EQUAL(error.olen, length - room);
        if (kind == FI_TAGGED) EQUAL(error.tag, 5);
    }
    if (rank == 1) EXPECT(has_pattern(bytes, placed, 1) && is_zero(bytes + placed, length + room - placed));
    meet(node);
    free(bytes);
}

static void transfer_in_every_way(const struct node *node, size_t length, size_t room) {
    for (int expected = 0; expected < 2; expected++) {
        transfer(node, FI_MSG, length, room, expected);
        transfer(node, FI_TAGGED, length, room, expected);
    }
}

PAIR(a_message_of_any_size_arrives_whole) {
    struct node node = join((struct options){0});
    for (size_t i = 0; i < COUNT(SIZES); i++) transfer_in_every_way(&node, SIZES[i], SIZES[i] + i % 2);
    leave(&node);
}

PAIR(a_truncated_receive_is_an_error_that_fills_only_its_buffer) {
    struct node node = join((struct options){0});
    FOR_EACH_SIZE(size) {
        transfer_in_every_way(&node, size, size - 1);
        transfer_in_every_way(&node, size, 10);
        transfer_in_every_way(&node, size, 0);
    }
    transfer_in_every_way(&node, SMALL, SMALL);
    leave(&node);
}

// Cuts a buffer into `count` parts. The first is `first` bytes long, and the second is empty.
static struct iovec *cut(char *bytes, size_t length, size_t count, size_t first) {
    struct iovec *parts = calloc(count, sizeof *parts);
    for (size_t i = 0, place = 0; i < count; place += parts[i++].iov_len)
        parts[i] = (struct iovec){bytes + place, i == count - 1 ? length - place : i == 0 ? first : i - 1};
    return parts;
}

PAIR(vectors_may_be_cut_differently_on_each_side_and_freed_once_posted) {
    struct node node = join((struct options){0});
    size_t count = rank == 0 ? node.info->tx_attr->iov_limit : node.info->rx_attr->iov_limit;
    EXPECT(count >= 4);
    for (size_t length = 1000; length < 4 * LARGE; length *= 12) {
        trying("%zu B", length);
        char *bytes = rank == 0 ? patterned(length, 2) : calloc(length, 1);
        struct iovec *parts = cut(bytes, length, count, rank == 0 ? 3 : length / 2);
        if (rank == 0) POST(&node, fi_tsendv(node.ep, parts, NULL, count, node.peer, 1, bytes));
        else POST(&node, fi_trecvv(node.ep, parts, NULL, count, FI_ADDR_UNSPEC, 1, 0, bytes));
        memset(parts, 0xff, count * sizeof *parts);
        struct fi_cq_tagged_entry entry = DONE(rank == 0 ? node.tx : node.rx, bytes);
        if (rank == 1) EXPECT(entry.len == length && has_pattern(bytes, length, 2));
    }
    leave(&node);
}

PAIR(an_inject_frees_its_buffer_at_once_and_has_an_entry_only_as_a_flag) {
    struct node node = join((struct options){0});
    size_t limit = node.info->tx_attr->inject_size;
    EXPECT(limit >= 64);
    for (unsigned tag = 0; tag < 300; tag++) {
        if (rank == 1) {
            receive_pattern(&node, limit, tag);
            continue;
        }
        char *bytes = patterned(limit, tag);
        if (tag % 100 < 99) POST(&node, fi_tinject(node.ep, bytes, limit, node.peer, tag));
        else POST(&node, tsend_with(&node, bytes, limit, tag, FI_INJECT));
        memset(bytes, 0, limit);
        if (tag % 100 == 99) DONE(node.tx, bytes);
        free(bytes);
    }
    leave(&node);
}

PAIR(a_request_past_a_limit_is_refused) {
    struct node node = join((struct options){0});
    size_t length = node.info->tx_attr->inject_size + 1, count = node.info->tx_attr->iov_limit + 1;
    char *bytes = patterned(length + LARGE, 0);
    EQUAL(fi_inject(node.ep, bytes, length, node.peer), -FI_EMSGSIZE);
    EQUAL(fi_sendv(node.ep, cut(bytes, LARGE, count, 1), NULL, count, node.peer, NULL), -FI_EINVAL);
    count = node.info->rx_attr->iov_limit + 1;
    EQUAL(fi_recvv(node.ep, cut(bytes, LARGE, count, 1), NULL, count, node.peer, NULL), -FI_EINVAL);
    EQUAL(fi_send(node.ep, bytes, 1, NULL, node.peer + 1, NULL), -FI_EINVAL);
    EQUAL(fi_send(node.ep, bytes, 1, NULL, FI_ADDR_NOTAVAIL, NULL), -FI_EINVAL);
    transfer(&node, FI_MSG, SMALL, SMALL, true);
    leave(&node);
}

PAIR(messages_match_in_the_order_of_their_sends_whatever_their_sizes) {
    struct node node = join((struct options){0});
    char *buffers[COUNT(SIZES)];
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        size_t length = SIZES[i * 5 % COUNT(SIZES)];
        buffers[i] = rank == 0 ? patterned(length, i) : calloc(length + 1, 1);
        POST(&node, (rank == 0 ? post_send : post_receive)(&node, FI_TAGGED, buffers[i], length));
    }
    for (size_t i = 0; i < COUNT(SIZES); i++)
        next_success(rank == 0 ? node.tx : node.rx, NULL, __FILE__, __LINE__);
    for (size_t i = 0; i < COUNT(SIZES); i++) EXPECT(has_pattern(buffers[i], SIZES[i * 5 % COUNT(SIZES)], i));
    leave(&node);
}

PAIR(tagged_and_untagged_messages_never_match_each_other) {
    struct node node = join((struct options){0});
    char any_tag = 0, untagged = 0;
    if (rank == 1) POST(&node, fi_trecv(node.ep, &any_tag, 1, NULL, FI_ADDR_UNSPEC, 0, ~0ull, &any_tag));
    meet(&node);
    if (rank == 0) {
        POST(&node, fi_inject(node.ep, "u", 1, node.peer));
        POST(&node, fi_tinject(node.ep, "t", 1, node.peer, 0));
        POST(&node, fi_tinject(node.ep, "t", 1, node.peer, 0));
        POST(&node, fi_inject(node.ep, "v", 1, node.peer));
    } else {
        DONE(node.rx, &any_tag);
        EQUAL(any_tag, 't');
        for (const char *letter = "uv"; *letter; letter++) {
            POST(&node, post_receive(&node, FI_MSG, &untagged, 1));
            DONE(node.rx, &untagged);
            EQUAL(untagged, *letter);
        }
    }
    leave(&node);
}

PAIR(each_bit_of_the_tag_format_tells_messages_apart_unless_it_is_ignored) {
    struct node node = join((struct options){0});
    int bits = 64 - __builtin_clzll(node.info->ep_attr->mem_tag_format);
    EXPECT(bits >= 62);
    for (int bit = 0; bit < bits; bit++) {
        trying("bit %d", bit);
        uint64_t tag = 1ull << bit, sent[] = {0, tag, tag};
        for (size_t i = 0; rank == 0 && i < COUNT(sent); i++)
            POST(&node, fi_tinject(node.ep, NULL, 0, node.peer, sent[i]));
        if (rank == 0) continue;
        POST(&node, fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
        EQUAL(DONE(node.rx, NULL).tag, tag);
        POST(&node, fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, tag, NULL));
        EQUAL(DONE(node.rx, NULL).tag, 0);
        POST(&node, fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, tag, NULL));
        EQUAL(DONE(node.rx, NULL).tag, tag);
    }
    leave(&node);
}

// Each rank posts a receive from itself and one from its peer. Returns which of them the peer's message
// takes.
static int receive_taken_by_the_peer(uint64_t caps) {
    struct node node = join((struct options){.caps = caps});
    fi_addr_t self = insert(&node, name_of(node.ep));
    int senders[2] = {-1, -1};
    POST(&node, fi_trecv(node.ep, &senders[0], sizeof(int), NULL, self, 1, 0, &senders[0]));
    POST(&node, fi_trecv(node.ep, &senders[1], sizeof(int), NULL, node.peer, 1, 0, &senders[1]));
    POST(&node, fi_tinject(node.ep, &rank, sizeof rank, node.peer, 1));
    int taken = (int *)next_success(node.rx, NULL, __FILE__, __LINE__).op_context - senders;
    POST(&node, fi_tinject(node.ep, &rank, sizeof rank, self, 1));
    DONE(node.rx, &senders[!taken]);
    EXPECT(senders[taken] == !rank && senders[!taken] == rank);
    leave(&node);
    return taken;
}

PAIR(a_receive_s_source_counts_only_with_directed_receive) {
    EQUAL(receive_taken_by_the_peer(FI_DIRECTED_RECV), 1);
    EQUAL(receive_taken_by_the_peer(0), 0);
}

PAIR(completion_data_comes_only_with_the_messages_that_have_it) {
    struct node node = join((struct options){0});
    uint64_t data = 0xfedcba9876543210 >> (64 - 8 * node.info->domain_attr->cq_data_size);
    char *bytes = patterned(LARGE, 0);
    FOR_EACH_SIZE(size) {
        if (rank == 0) {
            POST(&node, fi_senddata(node.ep, bytes, size, NULL, data, node.peer, NULL));
            POST(&node, fi_tsenddata(node.ep, bytes, size, NULL, data, node.peer, 5, NULL));
            POST(&node, fi_injectdata(node.ep, bytes, 8, 0, node.peer));
            POST(&node, fi_tinjectdata(node.ep, bytes, 8, 0, node.peer, 5));
            POST(&node, fi_inject(node.ep, bytes, 8, node.peer));
            POST(&node, fi_tinject(node.ep, bytes, 8, node.peer, 5));
            for (int i = 0; i < 2; i++) DONE(node.tx, NULL);
        }
        for (int i = 0; rank == 1 && i < 6; i++) {
            uint64_t kind = i % 2 ? FI_TAGGED : FI_MSG;
            POST(&node, post_receive(&node, kind, bytes, size));
            struct fi_cq_tagged_entry entry = DONE(node.rx, bytes);
            EQUAL(entry.flags, FI_RECV | kind | (i < 4 ? FI_REMOTE_CQ_DATA : 0));
            if (i < 4) EQUAL(entry.data, i < 2 ? data : 0);
        }
    }
    leave(&node);
}

PAIR(a_send_with_delivery_complete_is_in_the_posted_buffer_when_it_completes) {
    struct node node = join((struct options){0});
    FOR_EACH_SIZE(size) {
        char *bytes = rank == 0 ? patterned(size, 3) : calloc(size, 1);
        if (rank == 1) POST(&node, post_receive(&node, FI_TAGGED, bytes, size));
        meet(&node);
        if (rank == 0) {
            POST(&node, tsend_with(&node, bytes, size, 5, FI_DELIVERY_COMPLETE));
            DONE(node.tx, bytes);
        }
        meet(&node);
        EXPECT(has_pattern(bytes, size, 3));
        if (rank == 1) DONE(node.rx, bytes);
    }
    leave(&node);
}

PAIR(a_send_with_delivery_complete_needs_no_receive) {
    struct node node = join((struct options){.op_flags = FI_DELIVERY_COMPLETE});
    char *bytes = patterned(SMALL, 5);
    if (rank == 0) {
        POST(&node, post_send(&node, FI_TAGGED, bytes, SMALL));
        DONE(node.tx, bytes);
    }
    meet(&node);
    if (rank == 1) receive_pattern(&node, SMALL, 5);
    leave(&node);
}

PAIR(a_flood_of_unexpected_messages_both_ways_loses_none) {
    enum { MESSAGES = 3000, WORDS = 512 };
    struct node node = join((struct options){0});
    uint64_t (*sent)[WORDS] = calloc(MESSAGES, sizeof *sent), received[WORDS];
    for (int i = 0; i < MESSAGES; i++) {
        sent[i][WORDS - 1] = i;
        POST(&node, post_send(&node, FI_TAGGED, sent[i], sizeof *sent));
    }
    meet(&node);
    for (int i = 0; i < MESSAGES; i++) {
        POST(&node, post_receive(&node, FI_TAGGED, received, sizeof received));
        DONE(node.rx, received);
        EQUAL(received[WORDS - 1], i);
    }
    for (int i = 0; i < MESSAGES; i++) next_success(node.tx, NULL, __FILE__, __LINE__);
    leave(&node);
}

ALONE(an_endpoint_sends_to_itself_and_to_a_sibling_on_the_same_queues) {
    struct node node = open_node((struct options){0});
    struct fid_ep *receivers[] = {node.ep, open_sibling(&node)};
    for (size_t i = 0; i < COUNT(receivers); i++) {
        node.peer = insert(&node, name_of(receivers[i]));
        FOR_EACH_SIZE(size) {
            char *sent = patterned(size, 4), *received = calloc(size, 1);
            POST(&node, post_send(&node, FI_MSG, sent, size));
            POST(&node, fi_recv(receivers[i], received, size, NULL, FI_ADDR_UNSPEC, received));
            DONE(node.rx, received);
            DONE(node.tx, sent);
            EXPECT(has_pattern(received, size, 4));
        }
    }
    OK(fi_close(&receivers[1]->fid));
    close_node(&node);
}
