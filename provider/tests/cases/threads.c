// fi_domain(3): the threading levels.

#include <pthread.h>
#include <stdatomic.h>

#include "node.h"

enum { THREADS = 4, ROUNDS = 100 };

struct worker {
    struct node node;
    unsigned index;
    pthread_t thread;
};

// Any thread may read any entry, so each context is a flag that the reader sets.
static void await(const struct node *node, atomic_bool *flag) {
    while (!*flag) {
        struct fid_cq *queues[] = {node->tx, node->rx};
        for (size_t i = 0; i < COUNT(queues); i++) {
            struct fi_cq_tagged_entry entries[3];
            ssize_t read = fi_cq_read(queues[i], entries, COUNT(entries));
            EXPECT(read > 0 || read == -FI_EAGAIN);
            while (read-- > 0) EXPECT(!atomic_exchange((atomic_bool *)entries[read].op_context, true));
        }
        sched_yield();
    }
}

static void *exchange(void *argument) {
    const struct worker *worker = argument;
    const struct node *node = &worker->node;
    for (unsigned round = 0; round < ROUNDS; round++) {
        size_t size = round % 10 ? SMALL : LARGE / 8;
        char *sent = patterned(size, round + worker->index), *received = malloc(size);
        atomic_bool has_sent = false, has_received = false;
        struct fid_mr *region = expose(node, received, size, FI_REMOTE_WRITE, worker->index);
        POST(node, fi_trecv(node->ep, received, size, NULL, FI_ADDR_UNSPEC, worker->index, 0, &has_received));
        POST(node, fi_tsend(node->ep, sent, size, NULL, node->peer, worker->index, &has_sent));
        await(node, &has_sent);
        await(node, &has_received);
        EXPECT(has_pattern(received, size, round + worker->index));
        OK(fi_close(&region->fid));
        free(sent);
        free(received);
    }
    return NULL;
}

static void run(struct worker workers[THREADS]) {
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i].index = i;
        OK(pthread_create(&workers[i].thread, NULL, exchange, &workers[i]));
    }
    for (unsigned i = 0; i < THREADS; i++) OK(pthread_join(workers[i].thread, NULL));
}

PAIR(threads_share_an_endpoint_and_its_queues) {
    struct node node = join((struct options){.caps = FI_RMA, .threading = FI_THREAD_SAFE});
    struct worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++) workers[i].node = node;
    run(workers);
    leave(&node);
}

PAIR(threads_with_their_own_endpoints_and_queues_share_a_domain) {
    struct node node = join((struct options){.caps = FI_RMA, .threading = FI_THREAD_COMPLETION});
    struct worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        struct node *own = &workers[i].node;
        *own = node;
        OK(fi_cq_open(node.domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &own->tx, NULL));
        own->rx = own->tx;
        own->ep = open_sibling(own);
        own->peer = insert(own, swap_names(own->ep));
    }
    run(workers);
    meet(&node);
    for (unsigned i = 0; i < THREADS; i++) {
        OK(fi_close(&workers[i].node.ep->fid));
        OK(fi_close(&workers[i].node.tx->fid));
    }
    leave(&node);
}

PAIR(threads_with_their_own_domains_need_no_lock) {
    struct worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++)
        workers[i].node = join((struct options){.caps = FI_RMA, .threading = FI_THREAD_DOMAIN});
    run(workers);
    for (unsigned i = 0; i < THREADS; i++) leave(&workers[i].node);
}

static atomic_bool has_finished;

static void *read_queue(void *queue) {
    while (!has_finished) EXPECT_EMPTY(queue);
    return NULL;
}

ALONE(control_calls_are_safe_beside_a_thread_that_has_the_domain_to_itself) {
    struct node node = open_node((struct options){.threading = FI_THREAD_DOMAIN});
    pthread_t thread;
    OK(pthread_create(&thread, NULL, read_queue, node.rx));
    for (int round = 0; round < 5; round++) {
        struct fid_ep *ep = open_sibling(&node);
        for (int i = 0; i < 1000; i++) name_of(ep);
        OK(fi_close(&ep->fid));
    }
    has_finished = true;
    OK(pthread_join(thread, NULL));
    close_node(&node);
}
