// fi_getinfo(3): a hint that is not zero is honoured, or the call is declined.

#include "node.h"

#define PRIMARY                                                                                              \
    (FI_MSG | FI_RMA | FI_TAGGED | FI_ATOMIC | FI_MULTICAST | FI_NAMED_RX_CTX | FI_DIRECTED_RECV | FI_HMEM | \
     FI_COLLECTIVE)
#define DOCUMENTED                                                                                           \
    (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |                \
     FI_LOCAL_COMM | FI_REMOTE_COMM)

// Takes the hints. Returns NULL if they are declined.
static struct fi_info *ask(struct fi_info *hints) {
    struct fi_info *info = NULL;
    int status = fi_getinfo(API, NULL, NULL, 0, hints, &info);
    EQUAL(status, info ? 0 : -FI_ENODATA);
    fi_freeinfo(hints);
    return info;
}

static struct fi_info *hints_for_everything(void) { return plain_hints(DOCUMENTED); }

#define WITH(field, value)                                                                                   \
    ({                                                                                                       \
        trying("%s = %s", #field, #value);                                                                   \
        struct fi_info *hints = hints_for_everything();                                                      \
        hints->field = (value);                                                                              \
        ask(hints);                                                                                          \
    })
#define DECLINED(field, value) EXPECT(!WITH(field, value))
#define ECHOED(field, value)                                                                                 \
    do {                                                                                                     \
        struct fi_info *answer = WITH(field, value);                                                         \
        EXPECT(answer);                                                                                      \
        EQUAL(answer->field, value);                                                                         \
        fi_freeinfo(answer);                                                                                 \
    } while (0)

// A hint at the offered limit is met, and a larger one is met or declined.
#define LIMITED(offer, field)                                                                                \
    do {                                                                                                     \
        struct fi_info *at = WITH(field, offer->field);                                                      \
        EXPECT(at && at->field >= offer->field);                                                             \
        struct fi_info *past = WITH(field, offer->field + 1);                                                \
        EXPECT(!past || past->field >= offer->field + 1);                                                    \
        fi_freeinfo(at);                                                                                     \
        fi_freeinfo(past);                                                                                   \
    } while (0)

ALONE(no_hints_get_every_documented_capability) {
    struct fi_info *offer = ask(NULL);
    EXPECT(offer);
    for (struct fi_info *info = offer; info; info = info->next) {
        EXPECT(!strcmp(info->fabric_attr->prov_name, "corewire"));
        EQUAL(info->ep_attr->type, FI_EP_RDM);
        EQUAL(info->caps & DOCUMENTED, DOCUMENTED);
        EQUAL(info->tx_attr->caps & ~info->caps, 0);
        EQUAL(info->rx_attr->caps & ~info->caps, 0);
        EQUAL(info->domain_attr->mr_key_size, 8);
        EXPECT(info->domain_attr->cq_data_size >= 4);
        EXPECT(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
    }
    fi_freeinfo(offer);
}

ALONE(what_is_offered_can_be_asked_for) {
    struct fi_info *offer = ask(NULL), *answer = ask(fi_dupinfo(offer));
    EXPECT(answer);
    EQUAL(answer->caps, offer->caps);
}

ALONE(a_capability_is_granted_only_if_it_is_offered_and_no_primary_one_comes_unasked) {
    const uint64_t offered = ask(NULL)->caps;
    const uint64_t requests[] = {
        FI_MSG,
        FI_TAGGED,
        FI_RMA,
        FI_ATOMIC,
        FI_MSG | FI_MULTICAST,
        FI_MSG | FI_NAMED_RX_CTX,
        FI_TAGGED | FI_DIRECTED_RECV,
        FI_MSG | FI_HMEM,
        FI_MSG | FI_COLLECTIVE,
        FI_MSG | FI_MULTI_RECV,
        FI_MSG | FI_SOURCE,
        FI_MSG | FI_SOURCE | FI_SOURCE_ERR,
        FI_RMA | FI_RMA_EVENT,
        FI_RMA | FI_RMA_PMEM,
        FI_RMA | FI_FENCE,
        FI_MSG | FI_SHARED_AV,
        FI_MSG | FI_TRIGGER,
        FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM,
    };
    for (size_t i = 0; i < COUNT(requests); i++) {
        trying("%s", fi_tostr(&requests[i], FI_TYPE_CAPS));
        struct fi_info *info = ask(plain_hints(requests[i]));
        EQUAL(info != NULL, !(requests[i] & ~offered));
        if (!info) continue;
        EQUAL(info->caps & requests[i], requests[i]);
        EQUAL(info->caps & PRIMARY, requests[i] & PRIMARY);
        fi_freeinfo(info);
    }
}

ALONE(modifiers_narrow_a_capability_and_are_all_assumed_if_none_is_given) {
    const uint64_t directions = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    EQUAL(ask(plain_hints(FI_MSG))->caps & (FI_SEND | FI_RECV), FI_SEND | FI_RECV);
    EQUAL(ask(plain_hints(FI_MSG | FI_SEND))->caps & (FI_SEND | FI_RECV), FI_SEND);
    EQUAL(ask(plain_hints(FI_RMA))->caps & directions, directions);
    EQUAL(ask(plain_hints(FI_RMA | FI_READ))->caps & directions, FI_READ);
}

ALONE(what_the_provider_lacks_is_declined) {
    DECLINED(ep_attr->type, FI_EP_MSG);
    DECLINED(ep_attr->type, FI_EP_DGRAM);
    DECLINED(ep_attr->protocol, FI_PROTO_IWARP);
    DECLINED(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT);
    DECLINED(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
    DECLINED(addr_format, FI_SOCKADDR_IN);
    DECLINED(fabric_attr->name, strdup("another"));
    DECLINED(domain_attr->name, strdup("another"));
    DECLINED(domain_attr->caps, FI_SHARED_AV);
    DECLINED(tx_attr->caps, FI_MSG | FI_MULTICAST);
    DECLINED(rx_attr->caps, FI_MSG | FI_HMEM);
    DECLINED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
}

ALONE(no_limit_is_answered_with_less_than_was_asked) {
    const struct fi_info *offer = ask(hints_for_everything());
    LIMITED(offer, tx_attr->inject_size);
    LIMITED(offer, tx_attr->size);
    LIMITED(offer, tx_attr->iov_limit);
    LIMITED(offer, tx_attr->rma_iov_limit);
    LIMITED(offer, rx_attr->size);
    LIMITED(offer, rx_attr->iov_limit);
    LIMITED(offer, ep_attr->max_msg_size);
    LIMITED(offer, ep_attr->max_order_raw_size);
    LIMITED(offer, ep_attr->max_order_war_size);
    LIMITED(offer, ep_attr->max_order_waw_size);
    LIMITED(offer, ep_attr->tx_ctx_cnt);
    LIMITED(offer, ep_attr->rx_ctx_cnt);
    LIMITED(offer, domain_attr->cq_data_size);
    LIMITED(offer, domain_attr->cq_cnt);
    LIMITED(offer, domain_attr->ep_cnt);
    LIMITED(offer, domain_attr->cntr_cnt);
    LIMITED(offer, domain_attr->mr_cnt);
    LIMITED(offer, domain_attr->mr_iov_limit);
    LIMITED(offer, domain_attr->max_ep_tx_ctx);
    LIMITED(offer, domain_attr->max_ep_rx_ctx);
    LIMITED(offer, domain_attr->max_ep_stx_ctx);
    LIMITED(offer, domain_attr->max_ep_srx_ctx);
}

ALONE(an_order_is_promised_or_declined) {
    for (uint64_t order = 1; order <= FI_ORDER_ATOMIC_WAW; order <<= 1) {
        struct fi_info *info = WITH(tx_attr->msg_order, order);
        EXPECT(!info || info->tx_attr->msg_order & order);
        fi_freeinfo(info);
    }
}

ALONE(a_choice_is_answered_with_the_same) {
    ECHOED(domain_attr->threading, FI_THREAD_SAFE);
    ECHOED(domain_attr->threading, FI_THREAD_FID);
    ECHOED(domain_attr->threading, FI_THREAD_DOMAIN);
    ECHOED(domain_attr->threading, FI_THREAD_COMPLETION);
    ECHOED(domain_attr->threading, FI_THREAD_ENDPOINT);
    ECHOED(domain_attr->av_type, FI_AV_MAP);
    ECHOED(domain_attr->av_type, FI_AV_TABLE);
    ECHOED(domain_attr->resource_mgmt, FI_RM_ENABLED);
    ECHOED(domain_attr->data_progress, FI_PROGRESS_MANUAL);
    ECHOED(domain_attr->data_progress, FI_PROGRESS_AUTO);
    ECHOED(tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    ECHOED(rx_attr->op_flags, FI_COMPLETION);
}

ALONE(no_mode_is_demanded) {
    const struct fi_info *info = ask(hints_for_everything());
    EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0);
    EQUAL(info->domain_attr->mr_mode, 0);
    for (int mode = FI_MR_LOCAL; mode <= FI_MR_HMEM; mode <<= 1)
        EQUAL(WITH(domain_attr->mr_mode, mode)->domain_attr->mr_mode, 0);
}

ALONE(every_version_of_the_interface_from_1_5_is_served) {
    for (int minor = 5; minor <= 17; minor++) {
        trying("1.%d", minor);
        struct fi_info *hints = hints_for_everything(), *info;
        OK(fi_getinfo(FI_VERSION(1, minor), NULL, NULL, 0, hints, &info));
        EQUAL(info->fabric_attr->api_version, FI_VERSION(1, minor));
    }
}
