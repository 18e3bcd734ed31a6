// Endpoints: everything but their data transfers.

#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "alias.h"
#include "operation.h"
#include "records.h"

static struct fid *real_fid(struct fid *fid) { return &((struct endpoint *)fid)->real->fid; }

static int bind_endpoint(struct fid *fid, struct fid *to, uint64_t flags) {
    LOCKED;
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (to->fclass == FI_CLASS_AV) {
        endpoint->av = (struct fid_av *)to;
        return fi_ep_bind(endpoint->real, to, flags);
    }
    if (to->fclass != FI_CLASS_CQ) uncovered();
    struct queue *queue = (struct queue *)to;
    bool selective = flags & FI_SELECTIVE_COMPLETION;
    if (flags & FI_TRANSMIT) endpoint->tx.queue = queue, endpoint->tx.selective = selective;
    if (flags & FI_RECV) endpoint->rx.queue = queue, endpoint->rx.selective = selective;
    return fi_ep_bind(endpoint->real, &queue->real->fid, flags & ~FI_SELECTIVE_COMPLETION);
}

static int control_endpoint(struct fid *fid, int command, void *argument) {
    LOCKED;
    if (command != FI_ENABLE) uncovered();
    int status = fi_control(real_fid(fid), command, argument);
    if (!status) records_announce((struct endpoint *)fid);
    return status;
}

static int close_endpoint(struct fid *fid) {
    LOCKED;
    struct endpoint *endpoint = (struct endpoint *)fid;
    REQUIRE(!endpoint->bound_regions, "FI_MR_ENDPOINT", "an endpoint is closed before its %u registrations",
            endpoint->bound_regions);
    close_real(real_fid(fid), "an endpoint");
    while (!TAILQ_EMPTY(&endpoint->pending)) operation_discard(TAILQ_FIRST(&endpoint->pending));
    free(endpoint);
    return 0;
}

// A cancel only tries, so one that finds its operation held back does nothing.
static ssize_t cancel(struct fid *fid, void *context) {
    LOCKED;
    struct operation *operation;
    TAILQ_FOREACH (operation, &((struct endpoint *)fid)->pending, in_endpoint)
        if (operation->context == context)
            return operation->waits_in ? 0 : fi_cancel(real_fid(fid), operation);
    return -FI_ENOENT;
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *len) {
    return fi_getopt(real_fid(fid), level, name, value, len);
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t len) {
    return fi_setopt(real_fid(fid), level, name, value, len);
}

static int get_name(struct fid *fid, void *address, size_t *len) {
    return fi_getname(real_fid(fid), address, len);
}

static int set_name(struct fid *fid, void *address, size_t len) {
    return fi_setname(real_fid(fid), address, len);
}

int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened, void *context) {
    static struct fi_ops fid_calls = FID_CALLS(close_endpoint, bind_endpoint, control_endpoint);
    static struct fi_ops_ep calls = {
        sizeof calls, cancel, get_option, set_option, UNCOVERED, UNCOVERED, UNCOVERED, UNCOVERED,
    };
    static struct fi_ops_cm naming = {
        sizeof naming, set_name,  get_name,  UNCOVERED, UNCOVERED,
        UNCOVERED,     UNCOVERED, UNCOVERED, UNCOVERED, UNCOVERED,
    };

    LOCKED;
    struct fid_ep *real;
    struct fi_info *real_info = info_for_real(info);
    int status = fi_endpoint(((struct domain *)domain)->real, real_info, &real, NULL);
    fi_freeinfo(real_info);
    if (status) return status;

    struct endpoint *endpoint = allocate(sizeof *endpoint);
    *endpoint = (struct endpoint){
        .public = {{FI_CLASS_EP, context, &fid_calls},
                   &calls,
                   &naming,
                   &MESSAGE_CALLS,
                   &RMA_CALLS,
                   &TAGGED_CALLS,
                   &ATOMIC_CALLS,
                   NULL},
        .real = real,
        .domain = (struct domain *)domain,
        .tx.default_flags = info->tx_attr->op_flags,
        .rx.default_flags = info->rx_attr->op_flags,
        .inject_size = info->tx_attr->inject_size,
        .max_message = info->ep_attr->max_msg_size,
        .data_size = info->domain_attr->cq_data_size,
        .prefix = info->ep_attr->msg_prefix_size,
        .connects_in_call = demands.blocking_connect && alias_is_used(info->fabric_attr),
    };
    TAILQ_INIT(&endpoint->pending);
    *opened = &endpoint->public;
    return 0;
}
