// Claims about what the provider says of itself.

#include <stdlib.h>

#include "claim.h"

static struct fi_info *offer(void) {
    struct fi_info *info = find(hints_for(FI_EP_RDM, FI_RMA | FI_HMEM));
    EXPECT(info);
    return info;
}

static void hints_that_offer_no_mode_find_nothing(void) {
    struct fi_info *hints = hints_for(FI_EP_RDM, FI_RMA);
    EXPECT(find(hints));
    hints->mode = 0;
    hints->domain_attr->mr_mode = 0;
    EXPECT(!find(hints));
}

static void hints_that_need_order_find_nothing(void) {
    struct fi_info *hints = hints_for(FI_EP_RDM, FI_RMA);
    hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW;
    EXPECT(!find(hints));
}

static void a_prefix_is_taken_only_if_it_is_offered(void) {
    struct fi_info *hints = hints_for(FI_EP_RDM, 0);
    EXPECT(find(hints)->mode == FI_MSG_PREFIX && find(hints)->ep_attr->msg_prefix_size == 40);
    hints->mode &= ~FI_MSG_PREFIX;
    EXPECT(!find(hints)->mode && !find(hints)->ep_attr->msg_prefix_size);
}

static void opx_states_only_the_reach_that_is_asked_for(void) {
    struct fi_info *hints = hints_for(FI_EP_RDM, 0), *info;
    hints->fabric_attr->prov_name = strdup("opx");
    EXPECT((info = find(hints)) && info->addr_format == FI_ADDR_OPX);
    EXPECT(!((info->caps | info->domain_attr->caps) & (FI_LOCAL_COMM | FI_REMOTE_COMM)));
    hints->caps |= FI_REMOTE_COMM;
    EXPECT(find(hints)->caps & FI_REMOTE_COMM);
}

static void efa_states_its_demands(void) {
    struct fi_info *info = offer();
    int modes = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;
    EXPECT(info->mode == (FI_CONTEXT2 | FI_MSG_PREFIX) && info->domain_attr->mr_mode == modes);
    EXPECT(!info->tx_attr->msg_order);
    EXPECT(info->domain_attr->cq_data_size == 4 && info->caps & FI_HMEM);
}

static void cxi_states_its_demands(void) {
    struct fi_info *info = offer();
    EXPECT(info->domain_attr->mr_mode == (FI_MR_ALLOCATED | FI_MR_ENDPOINT) && !info->mode);
    EXPECT(info->domain_attr->mr_key_size == 4 && !(info->tx_attr->msg_order & FI_ORDER_SAW));
}

static void a_wait_descriptor_is_refused(void) {
    client_open(FI_EP_RDM, 0);
    struct fid_cq *queue;
    EXPECT(fi_cq_open(client.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &queue, NULL) ==
           -FI_ENOSYS);
}

static void a_misspelt_demand_is_refused(void) {
    setenv("STRICT_DEMANDS", wrong ? "local,prefx=8" : "local,prefix=8", true);
    hints_for(FI_EP_RDM, 0);
}

const struct claim OFFER_CLAIMS[] = {
    CLAIM(hints_that_offer_no_mode_find_nothing, "local", NULL),
    CLAIM(hints_that_offer_no_mode_find_nothing, "context2", NULL),
    CLAIM(hints_that_need_order_find_nothing, "reorder", NULL),
    CLAIM(hints_that_need_order_find_nothing, "overtake", NULL),
    CLAIM(a_prefix_is_taken_only_if_it_is_offered, "optional_prefix=40", NULL),
    CLAIM(opx_states_only_the_reach_that_is_asked_for, "opx", NULL),
    CLAIM(efa_states_its_demands, "efa", NULL),
    CLAIM(cxi_states_its_demands, "cxi", NULL),
    CLAIM(a_wait_descriptor_is_refused, "no_wait", NULL),
    CLAIM(a_misspelt_demand_is_refused, "", "no demand named \"prefx\""),
    {0},
};
