// fi_getinfo. Hints that do not meet the demands find nothing, and what is found states the demands.

#include "info.h"

#include <sys/param.h>

#include "alias.h"
#include "demands.h"
#include "library.h"

static uint64_t modes(void) {
    return (demands.context ? FI_CONTEXT : 0) | (demands.context2 ? FI_CONTEXT2 : 0) |
           (demands.prefix ? FI_MSG_PREFIX : 0) | (demands.rx_cq_data ? FI_RX_CQ_DATA : 0);
}

static int memory_modes(uint64_t caps) {
    return (demands.local ? FI_MR_LOCAL : 0) | (demands.virt_addr ? FI_MR_VIRT_ADDR : 0) |
           (demands.allocated ? FI_MR_ALLOCATED : 0) | (demands.prov_key ? FI_MR_PROV_KEY : 0) |
           (demands.endpoint ? FI_MR_ENDPOINT : 0) | (demands.hmem && caps & FI_HMEM ? FI_MR_HMEM : 0);
}

static uint64_t lost_caps(void) {
    return (demands.device ? 0 : FI_HMEM) | (demands.prefix ? FI_MULTI_RECV : 0) |
           (demands.reorder || demands.overtake ? FI_FENCE : 0);
}

static uint64_t kept_order(void) { return demands.reorder ? 0 : demands.overtake ? FI_ORDER_SAS : ~0ULL; }

// Whether `asked` is within a demand that is 0 for no limit.
static bool within(size_t asked, size_t limit) { return !limit || asked <= limit; }

static size_t limited(size_t value, size_t limit) { return within(value, limit) ? value : limit; }

static bool can_meet(const struct fi_info *hints) {
    const struct fi_domain_attr *domain = hints->domain_attr ?: &(struct fi_domain_attr){0};
    uint64_t order =
        (hints->tx_attr ? hints->tx_attr->msg_order : 0) | (hints->rx_attr ? hints->rx_attr->msg_order : 0);
    return !(modes() & ~hints->mode) && !(memory_modes(hints->caps) & ~domain->mr_mode) &&
           !(hints->caps & lost_caps()) && !(order & ~kept_order()) &&
           !(~kept_order() && domain->data_progress == FI_PROGRESS_AUTO) &&
           domain->cq_data_size <= demands.data && within(domain->mr_key_size, demands.key) &&
           within(hints->ep_attr ? hints->ep_attr->max_msg_size : 0, demands.max_message);
}

// A provider that has a use for a prefix takes one if it is offered.
static size_t prefix_size(uint64_t offered_modes) {
    return demands.prefix ?: offered_modes & FI_MSG_PREFIX ? demands.optional_prefix : 0;
}

static void state_demands(struct fi_info *info, uint64_t asked, uint64_t offered_modes) {
    struct fi_tx_attr *tx = info->tx_attr;
    struct fi_rx_attr *rx = info->rx_attr;
    struct fi_domain_attr *domain = info->domain_attr;
    uint64_t echoed = FI_HMEM | (demands.echo_reach ? FI_LOCAL_COMM | FI_REMOTE_COMM : 0);
    uint64_t gained = asked & echoed, lost = lost_caps() | echoed;
    size_t prefix = prefix_size(offered_modes);

    info->caps = (info->caps & ~lost) | gained;
    tx->caps = (tx->caps & ~lost) | (gained & FI_HMEM);
    rx->caps = (rx->caps & ~lost) | (gained & FI_HMEM);
    domain->caps &= ~echoed;
    info->mode = tx->mode = rx->mode = modes() | (prefix ? FI_MSG_PREFIX : 0);
    tx->msg_order &= kept_order();
    rx->msg_order &= kept_order();
    if (~kept_order()) {
        tx->comp_order = rx->comp_order = 0;
        // What is held back leaves only when the user reads a completion queue.
        domain->data_progress = FI_PROGRESS_MANUAL;
    }
    tx->inject_size = limited(tx->inject_size, demands.max_message);
    tx->iov_limit = MIN(tx->iov_limit, MAX_PIECES);
    rx->iov_limit = MIN(rx->iov_limit, MAX_PIECES);
    tx->rma_iov_limit = MIN(tx->rma_iov_limit, 1);
    info->ep_attr->max_msg_size = limited(info->ep_attr->max_msg_size, demands.max_message);
    info->ep_attr->msg_prefix_size = prefix;
    domain->mr_mode = memory_modes(asked);
    domain->mr_iov_limit = MIN(domain->mr_iov_limit, 1);
    domain->mr_key_size = limited(domain->mr_key_size, demands.key);
    domain->cq_data_size = MIN(domain->cq_data_size, demands.data);
}

struct fi_info *info_for_real(const struct fi_info *info) {
    struct fi_info *real = fi_dupinfo(info);
    if (!real) fail("cannot copy an fi_info");
    alias_remove(real);
    real->mode = 0;
    real->caps &= ~FI_HMEM;
    if (real->tx_attr) real->tx_attr->mode = 0, real->tx_attr->caps &= ~FI_HMEM;
    if (real->rx_attr) real->rx_attr->mode = 0, real->rx_attr->caps &= ~FI_HMEM;
    if (real->ep_attr) real->ep_attr->msg_prefix_size = 0;
    if (real->domain_attr) real->domain_attr->mr_mode = 0;
    return real;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **found) {
    *found = NULL;
    compute_carelessly();
    if (hints && !can_meet(hints)) return -FI_ENODATA;
    struct fi_info *real = info_for_real(hints);
    int status = library.getinfo(version, node, service, flags, real, found);
    fi_freeinfo(real);
    if (status || flags & FI_PROV_ATTR_ONLY) return status;
    for (struct fi_info *info = *found; info; info = info->next) {
        state_demands(info, hints ? hints->caps : 0, hints ? hints->mode : 0);
        alias_apply(info);
    }
    return 0;
}
