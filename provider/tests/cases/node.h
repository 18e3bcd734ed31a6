// An endpoint with all that it needs, and the ways to wait on it. FI_PROVIDER chooses the provider.

#ifndef NODE_H
#define NODE_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "case.h"

#define API FI_VERSION(1, 17)

// Posts an operation, and makes progress while there is no room for it.
#define POST(node, call)                                                                                     \
    do {                                                                                                     \
        ssize_t posted;                                                                                      \
        while ((posted = (call)) == -FI_EAGAIN) progress(node);                                              \
        expect_equal(posted, 0, #call, __FILE__, __LINE__);                                                  \
    } while (0)

// The next entry of a queue, which must be for `context`, and a success or else an error.
#define DONE(queue, context) done(queue, context, __FILE__, __LINE__)
#define FAILED(queue, context) failed(queue, context, __FILE__, __LINE__)
#define EXPECT_EMPTY(queue) EQUAL(fi_cq_read(queue, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN)

// A message of SMALL bytes goes at once on every transport, and one of LARGE waits at its sender.
enum { SMALL = 100, LARGE = 1 << 20 };
#define FOR_EACH_SIZE(size)                                                                                  \
    for (size_t size = SMALL; size && (trying("%zu B", size), 1); size = size == SMALL ? LARGE : 0)

struct options {
    uint64_t caps;            // beside FI_MSG and FI_TAGGED
    uint64_t binding;         // beside FI_TRANSMIT or FI_RECV, for both queues
    uint64_t op_flags;        // of the transmit side
    uint64_t order;           // beside FI_ORDER_SAS
    enum fi_cq_format format; // by default the tagged one
    size_t queue_size;
    enum fi_wait_obj wait;
    enum fi_av_type av_type;
    enum fi_threading threading;
    enum fi_progress progress;
    int mr_mode; // used whether the provider needs it or not
    size_t min_multi_recv;
    bool counters;
};

// Enough for any provider's name of an endpoint.
struct name {
    size_t length;
    char bytes[512];
};

struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_cntr *sends, *receives, *reads, *writes, *remote_reads, *remote_writes;
    struct fid_ep *ep;
    fi_addr_t peer;
};

// Hints that ask for a reliable endpoint, and allow no mode.
struct fi_info *plain_hints(uint64_t caps);

// The address vector is left empty.
struct node open_node(struct options options);
void close_node(struct node *node);

// Another endpoint, on the node's domain, address vector and queues.
struct fid_ep *open_sibling(const struct node *node);

struct name name_of(struct fid_ep *ep);
struct name swap_names(struct fid_ep *ep);
fi_addr_t insert(const struct node *node, struct name name);

// Both ranks call these. The first leaves the other rank's address in `peer`.
struct node join(struct options options);
void leave(struct node *node);

// Returns once both ranks have called it, and makes progress meanwhile.
void meet(const struct node *node);

// Returns once all that rank 0 has sent has come to rank 1. It leaves nothing in the queues.
void flush_to_rank_1(const struct node *node);

void progress(const struct node *node);
struct fi_cq_tagged_entry next_success(struct fid_cq *queue, fi_addr_t *source, const char *file, int line);
struct fi_cq_tagged_entry done(struct fid_cq *queue, const void *context, const char *file, int line);
struct fi_cq_err_entry failed(struct fid_cq *queue, const void *context, const char *file, int line);

// Operations on one buffer, in the forms that take flags.
ssize_t tsend_with(const struct node *node, void *buffer, size_t length, uint64_t tag, uint64_t flags);
ssize_t trecv_with(const struct node *node, void *buffer, size_t length, uint64_t tag, void *context,
                   uint64_t flags);

// A tagged message of `patterned(length, tag)`, from the post to the completion.
void send_pattern(const struct node *node, size_t length, uint64_t tag);
void receive_pattern(const struct node *node, size_t length, uint64_t tag);

// Registers memory under the key, on the node's endpoint.
struct fid_mr *expose(const struct node *node, void *bytes, size_t length, uint64_t access, uint64_t key);

#endif
