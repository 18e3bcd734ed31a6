// fi_endpoint(3): opening and closing, and peers that die.

#include <dirent.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "node.h"

ALONE(an_object_in_use_refuses_to_close) {
    struct node node = open_node((struct options){.counters = true});
    struct fid *used[] = {&node.tx->fid, &node.rx->fid,     &node.sends->fid,
                          &node.av->fid, &node.domain->fid, &node.fabric->fid};
    for (size_t i = 0; i < COUNT(used); i++) EQUAL(fi_close(used[i]), -FI_EBUSY);
    close_node(&node);
}

ALONE(an_endpoint_is_of_no_use_until_it_is_bound_and_enabled) {
    struct node node = open_node((struct options){0});
    fi_addr_t address = insert(&node, name_of(node.ep));
    struct fid_ep *ep;
    OK(fi_endpoint(node.domain, node.info, &ep, NULL));
    OK(fi_ep_bind(ep, &node.tx->fid, FI_TRANSMIT | FI_RECV));
    EXPECT(fi_ep_bind(ep, &node.rx->fid, FI_RECV) < 0);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    EQUAL(fi_inject(ep, "x", 1, address), -FI_EOPBADSTATE);
    OK(fi_close(&ep->fid));
    close_node(&node);
}

static void *mapped(size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(bytes != MAP_FAILED);
    return bytes;
}

// Returns whether the next entry is a success.
static bool ends(struct fid_cq *queue, void *context) {
    ssize_t read;
    while ((read = fi_cq_read(queue, &(struct fi_cq_tagged_entry){0}, 1)) == -FI_EAGAIN) usleep(100);
    if (read != 1) FAILED(queue, context);
    return read == 1;
}

PAIR(a_close_drops_outstanding_work_and_gives_its_buffers_back) {
    struct node node = join((struct options){0});
    for (int sender = 0; sender < 2; sender++)
        (rank == sender ? send_pattern : receive_pattern)(&node, SMALL, 0);
    char *bytes = mapped(4 * LARGE);
    if (rank == 0) {
        POST(&node, tsend_with(&node, bytes, LARGE, 1, 0));
        POST(&node, trecv_with(&node, bytes + LARGE, LARGE, 2, NULL, 0));
        POST(&node, fi_recv(node.ep, bytes + 2 * LARGE, LARGE, NULL, FI_ADDR_UNSPEC, NULL));
    }
    flush_to_rank_1(&node);
    if (rank == 0) {
        OK(fi_close(&node.ep->fid));
        node.ep = NULL;
        memset(bytes, 1, 4 * LARGE);
    }
    meet(&node);
    if (rank == 1) {
        // The message may have been copied already, but what its buffer holds now must not come.
        POST(&node, trecv_with(&node, bytes, LARGE, 1, bytes, 0));
        fi_cancel(&node.ep->fid, bytes);
        ends(node.rx, bytes);
        EXPECT(is_zero(bytes, LARGE));
        POST(&node, tsend_with(&node, bytes, LARGE, 2, FI_DELIVERY_COMPLETE));
        FAILED(node.tx, bytes);
    }
    meet(&node);
    for (size_t i = 0; rank == 0 && i < 4 * LARGE; i++) EQUAL(bytes[i], 1);
    leave(&node);
}

PAIR(both_sides_may_close_with_sends_that_nobody_will_receive) {
    struct node node = join((struct options){0});
    FOR_EACH_SIZE(size) POST(&node, tsend_with(&node, mapped(size), size, 1, 0));
    meet(&node);
    close_node(&node);
}

PAIR(a_send_that_has_completed_arrives_after_its_sender_has_closed) {
    enum { MESSAGES = 50 };
    struct node node = join((struct options){.op_flags = FI_TRANSMIT_COMPLETE});
    for (unsigned tag = 0; rank == 0 && tag < MESSAGES; tag++) {
        POST(&node, fi_tsend(node.ep, patterned(SMALL, tag), SMALL, NULL, node.peer, tag, NULL));
        DONE(node.tx, NULL);
    }
    if (rank == 1) {
        while (!peer_has_spoken()) progress(&node);
        await_peer_s_exit();
        for (unsigned tag = 0; tag < MESSAGES; tag++) receive_pattern(&node, SMALL, tag);
    }
    close_node(&node);
}

static void *close_endpoint(void *ep) {
    OK(fi_close(&((struct fid_ep *)ep)->fid));
    return NULL;
}

PAIR(a_close_waits_for_injected_messages_but_for_no_large_send_and_holds_up_no_sibling) {
    // Well past the time that a close gives a large send.
    enum { LONG_NAP_US = 400000 };
    OK(setenv("COREWIRE_HELPER_THREAD", "off", true));
    struct node node = join((struct options){.threading = FI_THREAD_SAFE});
    (rank == 0 ? send_pattern : receive_pattern)(&node, SMALL, 0);
    meet(&node);
    size_t size = node.info->tx_attr->inject_size, count = 0;
    char *bytes = rank == 0 ? patterned(size, 1) : malloc(size);
    if (rank == 0) {
        struct fid_ep *closing = node.ep;
        node.ep = open_sibling(&node);
        fi_addr_t sibling = insert(&node, name_of(node.ep));
        POST(&node, fi_tsend(closing, mapped(LARGE), LARGE, NULL, sibling, 1, NULL));
        while (fi_inject(closing, bytes, size, node.peer) == 0) count++;
        pthread_t thread;
        OK(pthread_create(&thread, NULL, close_endpoint, closing));
        usleep(LONG_NAP_US);
        node.peer = sibling;
        send_pattern(&node, SMALL, 2);
        receive_pattern(&node, SMALL, 2);
        tell(&count, sizeof count);
        OK(pthread_join(thread, NULL));
    } else {
        for (hear(&count, sizeof count); count > 0; count--) {
            POST(&node, fi_recv(node.ep, memset(bytes, 0, size), size, NULL, FI_ADDR_UNSPEC, bytes));
            EXPECT(DONE(node.rx, bytes).len == size && has_pattern(bytes, size, 1));
        }
    }
    leave(&node);
}

PAIR(a_target_that_closes_answers_all_that_it_has_served) {
    // The credit of an origin that reads no queue covers the requests, and not their answers.
    enum { READS = 15000, SIZE = 256 };
    struct node node = join(
        (struct options){.caps = FI_RMA | FI_RMA_EVENT, .progress = FI_PROGRESS_MANUAL, .counters = true});
    char *bytes = patterned(SIZE, rank), byte = 0;
    struct fid_mr *region = expose(&node, bytes, SIZE, FI_REMOTE_READ, 1);
    meet(&node);
    if (rank == 0) {
        for (int i = 0; i < READS; i++) {
            ssize_t status;
            // The helper thread sends what is queued.
            while ((status = fi_read(node.ep, bytes, SIZE, NULL, node.peer, 0, 1, NULL)) == -FI_EAGAIN)
                usleep(100);
            OK(status);
        }
        hear(&byte, 1);
        usleep(NAP_US);
        for (int i = 0; i < READS; i++) DONE(node.tx, NULL);
    } else {
        while (fi_cntr_read(node.remote_reads) < READS) progress(&node);
        tell(&byte, 1);
    }
    OK(fi_close(&region->fid));
    close_node(&node);
}

PAIR(a_large_write_to_a_target_that_closes_is_not_blamed_on_its_key) {
    struct node node = join((struct options){.caps = FI_RMA, .progress = FI_PROGRESS_MANUAL});
    char *bytes = mapped(LARGE), byte = 0;
    expose(&node, bytes, LARGE, FI_REMOTE_WRITE, 1);
    flush_to_rank_1(&node);
    if (rank == 0) {
        hear(&byte, 1);
        POST(&node, fi_write(node.ep, bytes, LARGE, NULL, node.peer, 0, 1, bytes));
        tell(&byte, 1);
        int error = FAILED(node.tx, bytes).err;
        EXPECT(error == FI_ENOTCONN || error == FI_ECONNRESET);
    } else {
        tell(&byte, 1);
        hear(&byte, 1);
        // The helper thread takes the offer, and serves nothing.
        usleep(NAP_US);
    }
    OK(fi_close(&node.ep->fid));
}

// Rank 1 dies, with no chance to say so. Rank 0 returns once it has.
static void lose_rank_1(const struct node *node) {
    meet(node);
    if (rank == 1) _exit(EXIT_SUCCESS);
    await_peer_s_exit();
}

PAIR(work_that_awaits_a_dead_peer_fails_and_so_does_new_work) {
    struct node node = join((struct options){.caps = FI_RMA | FI_ATOMIC, .op_flags = FI_DELIVERY_COMPLETE});
    char *bytes = mapped(LARGE);
    expose(&node, mapped(LARGE), LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
    if (rank == 0) POST(&node, tsend_with(&node, bytes, LARGE, 1, FI_DELIVERY_COMPLETE));
    flush_to_rank_1(&node);
    lose_rank_1(&node);
    struct fi_cq_err_entry error = FAILED(node.tx, bytes);
    EQUAL(error.flags, FI_SEND | FI_TAGGED);
    EXPECT(strlen(fi_cq_strerror(node.tx, error.prov_errno, error.err_data, NULL, 0)) > 0);

    FOR_EACH_SIZE(size) {
        POST(&node, fi_send(node.ep, bytes, size, NULL, node.peer, bytes));
        EQUAL(FAILED(node.tx, bytes).flags, FI_SEND | FI_MSG);
        POST(&node, fi_write(node.ep, bytes, size, NULL, node.peer, 0, 1, bytes));
        EQUAL(FAILED(node.tx, bytes).flags, FI_RMA | FI_WRITE);
        POST(&node, fi_read(node.ep, bytes, size, NULL, node.peer, 0, 1, bytes));
        EQUAL(FAILED(node.tx, bytes).flags, FI_RMA | FI_READ);
    }
    POST(&node, fi_atomic(node.ep, bytes, 1, NULL, node.peer, 0, 1, FI_UINT64, FI_SUM, bytes));
    FAILED(node.tx, bytes);
    POST(&node, fi_inject(node.ep, bytes, 1, node.peer));
    FAILED(node.tx, NULL);
}

PAIR(a_death_fails_the_receives_that_name_that_peer_and_no_others) {
    struct node node = join((struct options){.caps = FI_DIRECTED_RECV});
    char directed, any = 0;
    (rank == 1 ? send_pattern : receive_pattern)(&node, SMALL, 0);
    POST(&node, fi_trecv(node.ep, &directed, 1, NULL, node.peer, 1, 0, &directed));
    POST(&node, fi_trecv(node.ep, &any, 1, NULL, FI_ADDR_UNSPEC, 1, 0, &any));
    lose_rank_1(&node);
    EQUAL(FAILED(node.rx, &directed).flags, FI_RECV | FI_TAGGED);
    POST(&node, fi_tinject(node.ep, "x", 1, insert(&node, name_of(node.ep)), 1));
    EXPECT(DONE(node.rx, &any).len == 1 && any == 'x');
    close_node(&node);
}

PAIR(a_send_to_a_peer_that_died_before_any_contact_fails) {
    struct node node = open_node((struct options){0});
    struct name name = swap_names(node.ep);
    lose_rank_1(&node);
    node.peer = insert(&node, name);
    char byte = 0;
    POST(&node, tsend_with(&node, &byte, 1, 1, FI_TRANSMIT_COMPLETE));
    FAILED(node.tx, &byte);
    close_node(&node);
}

static size_t entries_in(const char *path) {
    size_t count = 0;
    DIR *directory = opendir(path);
    EXPECT(directory);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

PAIR(a_close_leaves_no_descriptor_and_no_thread) {
    size_t descriptors = 0, threads = 0;
    for (unsigned round = 0; round < 4; round++) {
        struct node node = join((struct options){.wait = FI_WAIT_FD, .counters = true});
        (rank == 0 ? send_pattern : receive_pattern)(&node, LARGE, round);
        leave(&node);
        // libfabric keeps some from its first use.
        if (round == 0) descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
    }
    EQUAL(entries_in("/proc/self/fd"), descriptors);
    // A thread is listed for a moment after it has been joined.
    while (entries_in("/proc/self/task") > threads) usleep(1000);
}
