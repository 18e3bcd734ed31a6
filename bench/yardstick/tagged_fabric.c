/* The work of tagged.h on a libfabric provider, called as an MPI library would call it.
 * Build: cc -O2 -o tagged_fabric tagged_fabric.c -lfabric
 * Usage: corewire run -n 2 ./tagged_fabric PROVIDER [DIVISOR] */
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "tagged.h"

enum { CONTEXTS = 2 * WINDOW, BATCH = 16 };

static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t peer;
static size_t inject_size;
/* The work waits for all its operations before this ring can wrap on to one of them. */
static struct fi_context2 contexts[CONTEXTS];
static unsigned started, completed;

static void check(ssize_t result, const char *call) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror(-result));
        exit(1);
    }
}

#define OK(call) check(call, #call)
#define RETRYING(call)                                                                                       \
    do {                                                                                                     \
        ssize_t result;                                                                                      \
        while ((result = (call)) == -FI_EAGAIN) make_progress();                                             \
        check(result, #call);                                                                                \
    } while (0)

static void make_progress(void) {
    struct fi_cq_tagged_entry entries[BATCH];
    ssize_t count = fi_cq_read(queue, entries, BATCH);
    if (count == -FI_EAGAIN) return;
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry failure = { 0 };
        OK(fi_cq_readerr(queue, &failure, 0));
        check(-failure.err, "an operation");
    }
    check(count, "fi_cq_read");
    completed += count;
}

static int outstanding(void) { return started - completed; }

static void start_send(const void *data, size_t length, uint64_t tag) {
    if (length <= inject_size) {
        RETRYING(fi_tinject(endpoint, data, length, peer, tag));
    } else {
        struct fi_context2 *context = &contexts[started++ % CONTEXTS];
        RETRYING(fi_tsend(endpoint, data, length, NULL, peer, tag, context));
    }
}

static void start_receive(void *buffer, size_t length, uint64_t tag) {
    struct fi_context2 *context = &contexts[started++ % CONTEXTS];
    RETRYING(fi_trecv(endpoint, buffer, length, NULL, peer, tag, 0, context));
}

static struct fi_info *find_provider(const char *name) {
    struct fi_info *hints = fi_allocinfo(), *info;
    need(hints != NULL, "fi_allocinfo");
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(name);
    OK(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    return info;
}

int main(int argc, char **argv) {
    need(argc > 1, "the arguments are PROVIDER [DIVISOR]");
    meet();
    struct fi_info *info = find_provider(argv[1]);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    inject_size = info->tx_attr->inject_size;
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &addresses, NULL));
    OK(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &queue, NULL));
    OK(fi_endpoint(domain, info, &endpoint, NULL));
    OK(fi_ep_bind(endpoint, &addresses->fid, 0));
    OK(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(endpoint));
    OK(fi_getname(&endpoint->fid, shared->address[me], &(size_t){ ADDRESS_BYTES }));
    barrier();
    need(fi_av_insert(addresses, shared->address[!me], 1, &peer, 0, NULL) == 1, "fi_av_insert");

    measure_tagged(argv[2]);

    OK(fi_close(&endpoint->fid));
    OK(fi_close(&queue->fid));
    OK(fi_close(&addresses->fid));
    OK(fi_close(&domain->fid));
    OK(fi_close(&fabric->fid));
    fi_freeinfo(info);
    return 0;
}
