#include "node.h"

#include <sched.h>
#include <stdio.h>

// No case uses this tag for its own messages.
enum { FLUSH_TAG = 0xf1005 };

// Well short of the watchdog, which could not say where a case was waiting.
enum { PATIENCE_MS = 30000 };

struct fi_info *plain_hints(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    EXPECT(hints);
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    return hints;
}

static struct fid_cntr *bind_counter(const struct node *node, enum fi_wait_obj wait, uint64_t events) {
    struct fid_cntr *counter;
    struct fi_cntr_attr attributes = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = wait};
    OK(fi_cntr_open(node->domain, &attributes, &counter, NULL));
    OK(fi_ep_bind(node->ep, &counter->fid, events));
    return counter;
}

static struct fid_ep *bound_endpoint(const struct node *node, uint64_t binding) {
    struct fid_ep *ep;
    OK(fi_endpoint(node->domain, node->info, &ep, NULL));
    OK(fi_ep_bind(ep, &node->av->fid, 0));
    OK(fi_ep_bind(ep, &node->tx->fid, FI_TRANSMIT | binding));
    OK(fi_ep_bind(ep, &node->rx->fid, FI_RECV | binding));
    return ep;
}

struct node open_node(struct options options) {
    struct node node = {.peer = FI_ADDR_NOTAVAIL};
    struct fi_info *hints = plain_hints(FI_MSG | FI_TAGGED | options.caps);
    hints->tx_attr->op_flags = options.op_flags;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | options.order;
    hints->domain_attr->av_type = options.av_type;
    hints->domain_attr->threading = options.threading;
    hints->domain_attr->data_progress = options.progress;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = options.mr_mode;
    OK(fi_getinfo(API, NULL, NULL, 0, hints, &node.info));
    fi_freeinfo(hints);
    node.info->domain_attr->mr_mode |= options.mr_mode;

    OK(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
    OK(fi_domain(node.fabric, node.info, &node.domain, NULL));
    OK(fi_av_open(node.domain, &(struct fi_av_attr){.type = options.av_type}, &node.av, NULL));
    struct fi_cq_attr queue = {.size = options.queue_size,
                               .format = options.format ?: FI_CQ_FORMAT_TAGGED,
                               .wait_obj = options.wait};
    OK(fi_cq_open(node.domain, &queue, &node.tx, NULL));
    OK(fi_cq_open(node.domain, &queue, &node.rx, NULL));
    node.ep = bound_endpoint(&node, options.binding);
    if (options.counters) {
        node.sends = bind_counter(&node, options.wait, FI_SEND);
        node.receives = bind_counter(&node, options.wait, FI_RECV);
        node.reads = bind_counter(&node, options.wait, FI_READ);
        node.writes = bind_counter(&node, options.wait, FI_WRITE);
    }
    if (options.counters && options.caps & FI_RMA_EVENT) {
        node.remote_reads = bind_counter(&node, options.wait, FI_REMOTE_READ);
        node.remote_writes = bind_counter(&node, options.wait, FI_REMOTE_WRITE);
    }
    if (options.min_multi_recv)
        OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &options.min_multi_recv,
                     sizeof(size_t)));
    OK(fi_enable(node.ep));
    return node;
}

void close_node(struct node *node) {
    if (node->ep) OK(fi_close(&node->ep->fid));
    struct fid_cntr *counters[] = {node->sends,  node->receives,     node->reads,
                                   node->writes, node->remote_reads, node->remote_writes};
    for (size_t i = 0; i < COUNT(counters); i++)
        if (counters[i]) OK(fi_close(&counters[i]->fid));
    OK(fi_close(&node->rx->fid));
    OK(fi_close(&node->tx->fid));
    OK(fi_close(&node->av->fid));
    OK(fi_close(&node->domain->fid));
    OK(fi_close(&node->fabric->fid));
    fi_freeinfo(node->info);
}

struct fid_ep *open_sibling(const struct node *node) {
    struct fid_ep *ep = bound_endpoint(node, 0);
    OK(fi_enable(ep));
    return ep;
}

struct name name_of(struct fid_ep *ep) {
    struct name name = {.length = sizeof name.bytes};
    OK(fi_getname(&ep->fid, name.bytes, &name.length));
    return name;
}

struct name swap_names(struct fid_ep *ep) {
    struct name name = name_of(ep);
    tell(&name, sizeof name);
    hear(&name, sizeof name);
    return name;
}

fi_addr_t insert(const struct node *node, struct name name) {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    EQUAL(fi_av_insert(node->av, name.bytes, 1, &address, 0, NULL), 1);
    EXPECT(address != FI_ADDR_NOTAVAIL);
    return address;
}

struct node join(struct options options) {
    struct node node = open_node(options);
    node.peer = insert(&node, swap_names(node.ep));
    meet(&node);
    return node;
}

void leave(struct node *node) {
    meet(node);
    EXPECT_EMPTY(node->tx);
    EXPECT_EMPTY(node->rx);
    close_node(node);
}

void progress(const struct node *node) {
    fi_cq_read(node->tx, NULL, 0);
    fi_cq_read(node->rx, NULL, 0);
    sched_yield();
}

void meet(const struct node *node) {
    char byte = 0;
    tell(&byte, 1);
    while (!peer_has_spoken()) progress(node);
    hear(&byte, 1);
}

void flush_to_rank_1(const struct node *node) {
    // Sends keep their order, so a peek that finds the last has seen them all come.
    struct fi_context context;
    if (rank == 0) POST(node, fi_tinject(node->ep, NULL, 0, node->peer, FLUSH_TAG));
    for (ssize_t read = 0; rank == 1 && read != 1; progress(node)) {
        POST(node, trecv_with(node, NULL, 0, FLUSH_TAG, &context, FI_PEEK | FI_DISCARD | FI_COMPLETION));
        struct fi_cq_tagged_entry entry;
        while ((read = fi_cq_read(node->rx, &entry, 1)) == -FI_EAGAIN) progress(node);
        if (read == 1) EQUAL(entry.op_context, &context);
        else EQUAL(FAILED(node->rx, &context).err, FI_ENOMSG);
    }
    meet(node);
}

static ssize_t read_patiently(struct fid_cq *queue, struct fi_cq_tagged_entry *entry, fi_addr_t *source) {
    ssize_t read;
    int64_t start = milliseconds();
    do read = source ? fi_cq_readfrom(queue, entry, 1, source) : fi_cq_read(queue, entry, 1);
    while (read == -FI_EAGAIN && !sched_yield() && milliseconds() - start < PATIENCE_MS);
    return read;
}

struct fi_cq_tagged_entry next_success(struct fid_cq *queue, fi_addr_t *source, const char *file, int line) {
    struct fi_cq_tagged_entry entry = {0};
    ssize_t read = read_patiently(queue, &entry, source);
    struct fi_cq_err_entry error = {0};
    if (read == -FI_EAVAIL && fi_cq_readerr(queue, &error, 0) == 1)
        fprintf(stderr, "%s: %s\n", fi_strerror(error.err),
                fi_cq_strerror(queue, error.prov_errno, error.err_data, NULL, 0));
    expect_equal(read, 1, "the queue's answer", file, line);
    return entry;
}

struct fi_cq_tagged_entry done(struct fid_cq *queue, const void *context, const char *file, int line) {
    struct fi_cq_tagged_entry entry = next_success(queue, NULL, file, line);
    expect_equal((intptr_t)entry.op_context, (intptr_t)context, "the entry's context", file, line);
    return entry;
}

struct fi_cq_err_entry failed(struct fid_cq *queue, const void *context, const char *file, int line) {
    struct fi_cq_tagged_entry entry;
    expect_equal(read_patiently(queue, &entry, NULL), -FI_EAVAIL, "the queue's answer", file, line);
    // libfabric 2's entry is longer, and a program that was built for 1.17 has no room for the rest.
    struct {
        struct fi_cq_err_entry error;
        uint64_t beyond;
    } guarded = {0};
    expect_equal(fi_cq_readerr(queue, &guarded.error, 0), 1, "fi_cq_readerr", file, line);
    expect_equal(guarded.beyond, 0, "the word after the entry", file, line);
    expect_equal((intptr_t)guarded.error.op_context, (intptr_t)context, "the error's context", file, line);
    expect(guarded.error.err > 0, "err > 0", file, line);
    return guarded.error;
}

ssize_t tsend_with(const struct node *node, void *buffer, size_t length, uint64_t tag, uint64_t flags) {
    struct iovec part = {buffer, length};
    struct fi_msg_tagged message = {
        .msg_iov = &part, .iov_count = 1, .addr = node->peer, .tag = tag, .context = buffer};
    return fi_tsendmsg(node->ep, &message, flags);
}

ssize_t trecv_with(const struct node *node, void *buffer, size_t length, uint64_t tag, void *context,
                   uint64_t flags) {
    struct iovec part = {buffer, length};
    struct fi_msg_tagged message = {.msg_iov = &part,
                                    .iov_count = buffer != NULL,
                                    .addr = FI_ADDR_UNSPEC,
                                    .tag = tag,
                                    .context = context};
    return fi_trecvmsg(node->ep, &message, flags);
}

void send_pattern(const struct node *node, size_t length, uint64_t tag) {
    void *bytes = patterned(length, tag);
    POST(node, tsend_with(node, bytes, length, tag, FI_COMPLETION));
    DONE(node->tx, bytes);
    free(bytes);
}

void receive_pattern(const struct node *node, size_t length, uint64_t tag) {
    void *bytes = calloc(length + 1, 1);
    POST(node, trecv_with(node, bytes, length + 1, tag, bytes, FI_COMPLETION));
    EQUAL(DONE(node->rx, bytes).len, length);
    EXPECT(has_pattern(bytes, length, tag));
    free(bytes);
}

struct fid_mr *expose(const struct node *node, void *bytes, size_t length, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(node->domain, bytes, length, access, 0, key, 0, &region, NULL));
    if (node->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        OK(fi_mr_bind(region, &node->ep->fid, 0));
        OK(fi_mr_enable(region));
    }
    return region;
}
