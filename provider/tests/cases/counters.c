// fi_cntr(3).

#include <pthread.h>
#include <unistd.h>

#include "node.h"

static const struct options COUNTED = {.caps = FI_RMA | FI_ATOMIC,
                                       .binding = FI_SELECTIVE_COMPLETION,
                                       .counters = true,
                                       .wait = FI_WAIT_UNSPEC,
                                       .threading = FI_THREAD_SAFE};

static void expect_count(struct fid_cntr *counter, uint64_t count) {
    OK(fi_cntr_wait(counter, count, -1));
    EQUAL(fi_cntr_read(counter), count);
    EQUAL(fi_cntr_readerr(counter), 0);
}

PAIR(each_counter_counts_its_own_kind_with_no_queue_read) {
    struct node node = join(COUNTED);
    uint64_t words[4] = {0}, one = 1, fetched[3];
    struct fid_mr *region = expose(&node, words, sizeof words, FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
    char *sent = patterned(LARGE, 1), *received = malloc(LARGE), small[2];
    meet(&node);

    POST(&node, fi_trecv(node.ep, received, LARGE, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
    for (int i = 0; i < 2; i++) POST(&node, fi_recv(node.ep, &small[i], 1, NULL, FI_ADDR_UNSPEC, NULL));
    POST(&node, fi_tsend(node.ep, sent, LARGE, NULL, node.peer, 1, NULL));
    POST(&node, fi_send(node.ep, sent, 1, NULL, node.peer, NULL));
    POST(&node, fi_inject(node.ep, sent, 1, node.peer));
    POST(&node, fi_write(node.ep, &one, 8, NULL, node.peer, 0, 1, NULL));
    POST(&node, fi_inject_write(node.ep, &one, 8, node.peer, 8, 1));
    POST(&node, fi_atomic(node.ep, &one, 1, NULL, node.peer, 16, 1, FI_UINT64, FI_SUM, NULL));
    POST(&node, fi_inject_atomic(node.ep, &one, 1, node.peer, 16, 1, FI_UINT64, FI_SUM));
    POST(&node, fi_read(node.ep, &fetched[0], 8, NULL, node.peer, 24, 1, NULL));
    POST(&node, fi_fetch_atomic(node.ep, &one, 1, NULL, &fetched[1], NULL, node.peer, 16, 1, FI_UINT64,
                                FI_SUM, NULL));
    POST(&node, fi_compare_atomic(node.ep, &one, 1, NULL, &one, NULL, &fetched[2], NULL, node.peer, 24, 1,
                                  FI_UINT64, FI_CSWAP, NULL));

    while (fi_cntr_read(node.receives) < 3) usleep(100);
    EXPECT(has_pattern(received, LARGE, 1));
    expect_count(node.receives, 3);
    expect_count(node.sends, 3);
    expect_count(node.writes, 4);
    expect_count(node.reads, 3);
    meet(&node);
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(a_target_counts_the_accesses_to_its_endpoint_and_the_writes_to_a_region) {
    struct node node = open_node((struct options){.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
                                                  .binding = FI_SELECTIVE_COMPLETION,
                                                  .counters = true,
                                                  .wait = FI_WAIT_UNSPEC});
    struct fid_cntr *region_s;
    OK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &region_s, NULL));
    char *exposed = calloc(LARGE + 8, 1), *written = patterned(LARGE, 1);
    struct fid_mr *regions[] = {expose(&node, exposed, LARGE, FI_REMOTE_WRITE, 1),
                                expose(&node, exposed + LARGE, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 2)};
    OK(fi_mr_bind(regions[0], &region_s->fid, FI_REMOTE_WRITE));
    node.peer = insert(&node, swap_names(node.ep));

    uint64_t one = 1, fetched;
    POST(&node, fi_write(node.ep, written, LARGE, NULL, node.peer, 0, 1, NULL));
    POST(&node, fi_inject_atomic(node.ep, &one, 1, node.peer, 0, 2, FI_UINT64, FI_SUM));
    POST(&node, fi_read(node.ep, &fetched, 8, NULL, node.peer, 0, 2, NULL));
    expect_count(region_s, 1);
    EXPECT(has_pattern(exposed, LARGE, 1));
    expect_count(node.remote_writes, 2);
    expect_count(node.remote_reads, 1);
    expect_count(node.writes, 2);
    expect_count(node.reads, 1);
    meet(&node);
    EQUAL(fi_close(&region_s->fid), -FI_EBUSY);
    for (size_t i = 0; i < COUNT(regions); i++) OK(fi_close(&regions[i]->fid));
    OK(fi_close(&region_s->fid));
    leave(&node);
}

static void *send_later(void *node) {
    usleep(NAP_US);
    send_pattern(node, SMALL, 1);
    return NULL;
}

ALONE(a_failure_is_counted_apart_and_ends_a_wait) {
    struct node node = open_node(COUNTED);
    node.peer = insert(&node, name_of(node.ep));
    // Only a change ends a wait, so one that began too late is tried again.
    for (int status = -FI_ETIMEDOUT; status != -FI_EAVAIL;) {
        char byte;
        pthread_t thread;
        OK(fi_cntr_seterr(node.receives, 0));
        POST(&node, trecv_with(&node, &byte, 1, 1, &byte, 0));
        OK(pthread_create(&thread, NULL, send_later, &node));
        status = fi_cntr_wait(node.receives, 1, 5000);
        OK(pthread_join(thread, NULL));
        EQUAL(FAILED(node.rx, &byte).err, FI_ETRUNC);
        EXPECT(fi_cntr_read(node.receives) == 0 && fi_cntr_readerr(node.receives) == 1);
    }
    close_node(&node);
}

static void *add_later(void *counter) {
    usleep(NAP_US);
    OK(fi_cntr_add(counter, 5));
    return NULL;
}

ALONE(a_counter_can_be_set_and_added_to_and_a_wait_times_out) {
    struct node node = open_node(COUNTED);
    OK(fi_cntr_set(node.sends, 10));
    OK(fi_cntr_add(node.sends, 5));
    expect_count(node.sends, 15);
    int64_t start = milliseconds();
    EQUAL(fi_cntr_wait(node.sends, 16, 30), -FI_ETIMEDOUT);
    EXPECT(milliseconds() - start >= 29);

    pthread_t thread;
    OK(pthread_create(&thread, NULL, add_later, node.sends));
    expect_count(node.sends, 20);
    OK(pthread_join(thread, NULL));

    OK(fi_cntr_seterr(node.sends, 2));
    OK(fi_cntr_adderr(node.sends, 1));
    EXPECT(fi_cntr_readerr(node.sends) == 3 && fi_cntr_read(node.sends) == 20);
    close_node(&node);
}
