// fi_mr(3) and fi_rma(3): keys, reads and writes.

#include "node.h"

#define ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

// What the other rank calls the first byte of its `bytes`.
static uint64_t base_at_peer(const struct node *node, const void *bytes) {
    uint64_t base = node->info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC) ? (uintptr_t)bytes : 0;
    tell(&base, sizeof base);
    hear(&base, sizeof base);
    return base;
}

// Each rank writes into the middle of the other's region, and reads it back.
static void write_and_read(int mr_mode, uint64_t key) {
    enum { MARGIN = 3 };
    struct node node =
        join((struct options){.caps = FI_RMA, .mr_mode = mr_mode, .op_flags = FI_DELIVERY_COMPLETE});
    for (size_t size = 1; size < 4 * LARGE; size = size * 11 + 2) {
        trying("%zu B, mr_mode %#x", size, node.info->domain_attr->mr_mode);
        char *exposed = calloc(size + 2 * MARGIN, 1), *written = patterned(size, rank),
             *read = calloc(size, 1);
        struct fid_mr *region = expose(&node, exposed, size + 2 * MARGIN, ACCESS, key);
        uint64_t peer_s_key = fi_mr_key(region);
        if (!(mr_mode & (FI_MR_PROV_KEY | FI_MR_BASIC))) EQUAL(peer_s_key, key);
        tell(&peer_s_key, sizeof peer_s_key);
        hear(&peer_s_key, sizeof peer_s_key);
        uint64_t target = base_at_peer(&node, exposed) + MARGIN;

        POST(&node, fi_write(node.ep, written, size, NULL, node.peer, target, peer_s_key, written));
        EQUAL(DONE(node.tx, written).flags, FI_RMA | FI_WRITE);
        meet(&node);
        EXPECT(is_zero(exposed, MARGIN) && has_pattern(exposed + MARGIN, size, !rank) &&
               is_zero(exposed + MARGIN + size, MARGIN));
        POST(&node, fi_read(node.ep, read, size, NULL, node.peer, target, peer_s_key, read));
        EQUAL(DONE(node.tx, read).flags, FI_RMA | FI_READ);
        EXPECT(has_pattern(read, size, rank));
        meet(&node);
        OK(fi_close(&region->fid));
    }
    leave(&node);
}

PAIR(a_key_of_the_user_s_choice_reaches_its_region_by_offset) {
    write_and_read(0, 0);
    write_and_read(FI_MR_ENDPOINT, 0xfedcba9876543210);
}

PAIR(a_region_is_reached_by_address_in_the_modes_that_say_so) {
    write_and_read(FI_MR_VIRT_ADDR, 7);
    write_and_read(FI_MR_BASIC, 0);
    write_and_read(FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT, 0);
}

ALONE(a_key_in_use_is_refused_until_its_region_is_closed) {
    struct node node = open_node((struct options){.caps = FI_RMA});
    char bytes[2];
    struct fid_mr *first = expose(&node, &bytes[0], 1, ACCESS, 5), *second;
    EQUAL(fi_mr_reg(node.domain, &bytes[1], 1, ACCESS, 0, 5, 0, &second, NULL), -FI_ENOKEY);
    OK(fi_close(&first->fid));
    OK(fi_close(&expose(&node, &bytes[1], 1, ACCESS, 5)->fid));
    close_node(&node);
}

static void expect_refused(const struct node *node, uint64_t direction, size_t size, uint64_t offset,
                           uint64_t key) {
    char *bytes = patterned(size, 9);
    if (direction == FI_WRITE)
        POST(node, fi_write(node->ep, bytes, size, NULL, node->peer, offset, key, bytes));
    else POST(node, fi_read(node->ep, bytes, size, NULL, node->peer, offset, key, bytes));
    struct fi_cq_err_entry error = FAILED(node->tx, bytes);
    EQUAL(error.err, FI_EACCES);
    EQUAL(error.flags, FI_RMA | direction);
    EXPECT(has_pattern(bytes, size, 9));
    free(bytes);
}

static void write_pattern(const struct node *node, size_t size, uint64_t key) {
    char *bytes = patterned(size, key);
    POST(node, fi_write(node->ep, bytes, size, NULL, node->peer, 0, key, bytes));
    DONE(node->tx, bytes);
    free(bytes);
}

PAIR(a_bad_key_range_or_right_is_an_error_that_touches_nothing) {
    enum { BOTH = 1, READ_ONLY, WRITE_ONLY, UNKNOWN };
    struct node node = join((struct options){.caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE});
    FOR_EACH_SIZE(size) {
        char *exposed = calloc(size + 1, 1);
        struct fid_mr *regions[] = {expose(&node, exposed, size, ACCESS, BOTH),
                                    expose(&node, exposed, size, FI_REMOTE_READ, READ_ONLY),
                                    expose(&node, exposed, size, FI_REMOTE_WRITE, WRITE_ONLY)};
        meet(&node);
        for (int writes = 0; writes < 2; writes++) {
            uint64_t direction = writes ? FI_WRITE : FI_READ;
            expect_refused(&node, direction, size, 0, UNKNOWN);
            expect_refused(&node, direction, size, 0, writes ? READ_ONLY : WRITE_ONLY);
            expect_refused(&node, direction, size, 1, BOTH);
            expect_refused(&node, direction, size, UINT64_MAX - 1, BOTH);
        }
        meet(&node);
        EXPECT(is_zero(exposed, size + 1));
        meet(&node);
        write_pattern(&node, size, BOTH);
        meet(&node);
        EXPECT(has_pattern(exposed, size, BOTH));
        for (size_t i = 0; i < COUNT(regions); i++) OK(fi_close(&regions[i]->fid));
    }
    leave(&node);
}

PAIR(a_key_ends_with_its_region_and_can_then_name_another) {
    enum { KEY = 3 };
    struct node node = join((struct options){.caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE});
    for (int round = 0; round < 3; round++) {
        FOR_EACH_SIZE(size) {
            char *exposed = calloc(size, 1);
            struct fid_mr *region = expose(&node, exposed, size, ACCESS, KEY);
            meet(&node);
            write_pattern(&node, size, KEY);
            meet(&node);
            EXPECT(has_pattern(exposed, size, KEY));
            OK(fi_close(&region->fid));
            // In the other rounds the origin learns nothing between two regions.
            if (round != 1) continue;
            meet(&node);
            expect_refused(&node, FI_WRITE, size, 0, KEY);
            meet(&node);
            EXPECT(has_pattern(exposed, size, KEY));
        }
    }
    leave(&node);
}

PAIR(a_read_or_a_write_may_have_several_parts_on_both_sides) {
    struct node node = join((struct options){.caps = FI_RMA});
    size_t targets = node.info->tx_attr->rma_iov_limit > 1 ? 2 : 1;
    FOR_EACH_SIZE(size) {
        char *exposed = calloc(size, 1), *written = patterned(size, 1), *read = calloc(size, 1);
        size_t first = size / targets;
        struct fid_mr *regions[] = {expose(&node, exposed, size, ACCESS, 1),
                                    expose(&node, exposed + size / 2, size / 2, ACCESS, 2)};
        meet(&node);
        for (int writes = 1; writes >= 0; writes--) {
            char *bytes = writes ? written : read;
            struct iovec parts[] = {{bytes, 7}, {bytes + 7, 0}, {bytes + 7, size - 7}};
            struct fi_rma_iov remote[] = {{0, first, 1}, {0, size - first, 2}};
            struct fi_msg_rma message = {parts, NULL, COUNT(parts), node.peer, remote, targets, bytes, 0};
            POST(&node, writes ? fi_writemsg(node.ep, &message, FI_DELIVERY_COMPLETE)
                               : fi_readmsg(node.ep, &message, 0));
            memset(parts, 0xff, sizeof parts);
            memset(remote, 0xff, sizeof remote);
            DONE(node.tx, bytes);
            meet(&node);
        }
        EXPECT(has_pattern(exposed, size, 1) && has_pattern(read, size, 1));
        for (size_t i = 0; i < COUNT(regions); i++) OK(fi_close(&regions[i]->fid));
    }
    leave(&node);
}

PAIR(injected_writes_free_their_buffer_at_once_and_have_landed_once_they_are_counted) {
    enum { WRITES = 300 };
    struct node node = join((struct options){
        .caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE, .counters = true, .wait = FI_WAIT_UNSPEC});
    size_t size = node.info->tx_attr->inject_size;
    char *exposed = calloc(WRITES, size);
    struct fid_mr *region = expose(&node, exposed, WRITES * size, ACCESS, 1);
    meet(&node);
    for (size_t i = 0; i < WRITES; i++) {
        char *bytes = patterned(size, i);
        POST(&node, fi_inject_write(node.ep, bytes, size, node.peer, i * size, 1));
        memset(bytes, 0, size);
        free(bytes);
    }
    OK(fi_cntr_wait(node.writes, WRITES, -1));
    meet(&node);
    for (size_t i = 0; i < WRITES; i++) EXPECT(has_pattern(exposed + i * size, size, i));
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(a_write_with_data_has_landed_when_its_target_sees_the_entry) {
    struct node node = join((struct options){.caps = FI_RMA});
    for (size_t size = 0; size < 2 * LARGE; size = size * 100 + 100) {
        trying("%zu B", size);
        char *exposed = calloc(size + 1, 1);
        struct fid_mr *region = expose(&node, exposed, size + 1, ACCESS, 1);
        meet(&node);
        POST(&node, fi_writedata(node.ep, patterned(size, 6), size, NULL, 42, node.peer, 0, 1, exposed));
        struct fi_cq_tagged_entry entry = DONE(node.rx, NULL);
        EXPECT(has_pattern(exposed, size, 6));
        EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        EXPECT(entry.data == 42 && entry.len == size);
        DONE(node.tx, exposed);
        meet(&node);
        OK(fi_close(&region->fid));
    }
    leave(&node);
}

PAIR(a_target_with_automatic_progress_needs_no_calls) {
    struct node node = join((struct options){.caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE});
    EQUAL(node.info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    FOR_EACH_SIZE(size) {
        char *exposed = calloc(size, 1), byte = 0;
        struct fid_mr *region = expose(&node, exposed, size, ACCESS, 1);
        meet(&node);
        if (rank == 0) write_pattern(&node, size, 1), tell(&byte, 1);
        if (rank == 1) hear(&byte, 1), EXPECT(has_pattern(exposed, size, 1));
        OK(fi_close(&region->fid));
    }
    leave(&node);
}
