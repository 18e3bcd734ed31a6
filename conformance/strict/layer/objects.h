// The objects that the user holds. Each starts with libfabric's public part, and wraps a real one.
// Address vectors are the real provider's own.

#ifndef OBJECTS_H
#define OBJECTS_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <sys/queue.h>

#include "demands.h"
#include "library.h"

TAILQ_HEAD(operations, operation);

struct domain {
    struct fid_domain public, *real;
    uint64_t caps;
    unsigned number, regions;
};

struct queue {
    struct fid_cq public, *real;
    size_t entry_size;
    // How often it has been read: the layer's clock.
    uint64_t reads;
    // Operations that complete here: those held back, and those that failed when they were let go.
    struct operations held, failed;
    // For `rx_cq_data`: a receive that the real provider has not been given, and a write that waits for one.
    struct operations spare;
    struct fi_cq_tagged_entry write;
    // Operations under way whose registration has been closed.
    unsigned orphans;
};

// The sending or the receiving half of an endpoint.
struct side {
    struct queue *queue;
    bool selective;
    uint64_t default_flags;
    // The state of `eagain`: calls so far, refusals in a row, and the queue's clock at the first of them.
    uint64_t calls, refusals, refused_at;
};

struct endpoint {
    struct fid_ep public, *real;
    struct domain *domain;
    struct fid_av *av;
    struct side tx, rx;
    size_t inject_size, max_message, data_size, prefix;
    bool connects_in_call;
    struct operations pending;
    unsigned bound_regions;
};

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **queue, void *context);
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context);

extern struct fi_ops_mr REGION_CALLS;
extern struct fi_ops_msg MESSAGE_CALLS;
extern struct fi_ops_tagged TAGGED_CALLS;
extern struct fi_ops_rma RMA_CALLS;
extern struct fi_ops_atomic ATOMIC_CALLS;

// The table of calls that every object has.
#define FID_CALLS(close, bind, control) {sizeof(struct fi_ops), close, bind, control, UNCOVERED, NULL, NULL}

#endif
