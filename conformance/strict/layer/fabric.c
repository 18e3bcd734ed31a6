// Fabrics and domains, which are wrapped so that what is opened from them can be.

#include <stdlib.h>

#include "alias.h"
#include "info.h"
#include "objects.h"

struct fabric {
    struct fid_fabric public, *real;
};

static struct fid_domain *real_domain(struct fid_domain *domain) { return ((struct domain *)domain)->real; }

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context) {
    return fi_av_open(real_domain(domain), attr, av, context);
}

static int query_atomic(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
                        struct fi_atomic_attr *attr, uint64_t flags) {
    struct fid_domain *real = real_domain(domain);
    if (!FI_CHECK_OP(real->ops, struct fi_ops_domain, query_atomic)) return -FI_ENOSYS;
    return real->ops->query_atomic(real, type, op, attr, flags);
}

static int close_domain(struct fid *fid) {
    LOCKED;
    struct domain *domain = (struct domain *)fid;
    REQUIRE(!domain->regions, "fi_close", "a domain is closed with %u registrations open", domain->regions);
    // rxm keeps its domain busy if an endpoint closed in the middle of a send, so a refusal is no breach.
    int status = fi_close(&domain->real->fid);
    if (!status) free(domain);
    return status;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                       void *context) {
    static struct fi_ops fid_calls = FID_CALLS(close_domain, UNCOVERED, UNCOVERED);
    static struct fi_ops_domain calls = {
        sizeof calls, open_av,   queue_open, endpoint_open, UNCOVERED, UNCOVERED,
        UNCOVERED,    UNCOVERED, UNCOVERED,  query_atomic,  UNCOVERED, UNCOVERED,
    };
    static unsigned last_number;

    LOCKED;
    struct fid_domain *real;
    struct fi_info *real_info = info_for_real(info);
    int status = fi_domain(((struct fabric *)fabric)->real, real_info, &real, NULL);
    fi_freeinfo(real_info);
    if (status) return status;

    struct domain *domain = allocate(sizeof *domain);
    *domain = (struct domain){.public = {{FI_CLASS_DOMAIN, context, &fid_calls}, &calls, &REGION_CALLS},
                              .real = real,
                              .caps = info->caps,
                              .number = ++last_number};
    *opened = &domain->public;
    return 0;
}

static int try_wait(struct fid_fabric *fabric, struct fid **fids, int count) {
    LOCKED;
    REQUIRE(!demands.no_wait, "no_wait", "fi_trywait is called on a queue that has no wait object");
    for (int i = 0; i < count; i++) {
        struct queue *queue = (struct queue *)fids[i];
        if (!TAILQ_EMPTY(&queue->held) || !TAILQ_EMPTY(&queue->failed) || queue->write.flags)
            return -FI_EAGAIN;
        int status = fi_trywait(((struct fabric *)fabric)->real, &(struct fid *){&queue->real->fid}, 1);
        if (status) return status;
    }
    return 0;
}

static int close_fabric(struct fid *fid) {
    int status = fi_close(&((struct fabric *)fid)->real->fid);
    if (!status) free(fid);
    return status;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context) {
    static struct fi_ops fid_calls = FID_CALLS(close_fabric, UNCOVERED, UNCOVERED);
    static struct fi_ops_fabric calls = {
        sizeof calls, open_domain, UNCOVERED, UNCOVERED, UNCOVERED, try_wait, UNCOVERED,
    };

    struct fid_fabric *real;
    struct fi_fabric_attr real_attr = *attr;
    real_attr.prov_name = alias_real_name(attr);
    compute_carelessly();
    int status = library.fabric(&real_attr, &real, NULL);
    if (status) return status;
    struct fabric *fabric = allocate(sizeof *fabric);
    *fabric = (struct fabric){{{FI_CLASS_FABRIC, context, &fid_calls}, &calls, real->api_version}, real};
    *opened = &fabric->public;
    return 0;
}
