// Claims about sends and receives.

#include "claim.h"

enum { ROOM = 4096 };

static struct buffer in, out;
static struct fi_context2 *const receiving = &client.contexts[0], *const sending = &client.contexts[1];

static void start(enum fi_ep_type type) {
    client_open(type, 0);
    in = new_buffer(ROOM);
    out = new_buffer(ROOM);
    strcpy(out.bytes + client.prefix, "payload");
    POST(fi_recv(client.ep, in.bytes, ROOM, in.desc, FI_ADDR_UNSPEC, receiving));
}

// Sends `len` bytes, prefix included, and checks that they arrive.
static void deliver(size_t len, void *context) {
    POST(fi_send(client.ep, out.bytes, len, out.desc, client.self, context));
    struct fi_cq_tagged_entry first = next_completion(), second = next_completion();
    struct fi_cq_tagged_entry arrival = first.flags & FI_RECV ? first : second;
    EXPECT(arrival.op_context == receiving && arrival.len == len &&
           !strcmp(in.bytes + client.prefix, "payload"));
}

static void a_send_needs_a_descriptor(void) {
    start(FI_EP_RDM);
    if (wrong) out.desc = NULL;
    deliver(8, sending);
}

static void a_descriptor_covers_its_buffer(void) {
    start(FI_EP_RDM);
    if (wrong) out.desc = in.desc;
    deliver(8, sending);
}

static void a_descriptor_ends_with_its_registration(void) {
    start(FI_EP_RDM);
    if (wrong) EXPECT(!fi_close(&out.mr->fid));
    deliver(8, sending);
}

static void a_descriptor_has_the_right(void) {
    start(FI_EP_RDM);
    EXPECT(!try_register(out.bytes, ROOM, wrong ? FI_RECV : FI_SEND, 1, &out.mr));
    out = make_ready(out.bytes, out.mr);
    deliver(8, sending);
}

static void a_registration_outlasts_its_operations(void) {
    start(FI_EP_RDM);
    if (!wrong) deliver(8, sending);
    EXPECT(!fi_close(&in.mr->fid));
    progress();
}

static void an_operation_has_a_context(void) {
    start(FI_EP_RDM);
    deliver(8, wrong ? NULL : sending);
}

static size_t context_size(void) { return client.info->mode & FI_CONTEXT2 ? 64 : 32; }

static void a_context_is_left_alone(void) {
    start(FI_EP_RDM);
    char *bytes = (char *)receiving;
    EXPECT(bytes[context_size() - 1] && !bytes[context_size()]);
    bytes[context_size() - wrong] = 0;
    deliver(8, sending);
}

static void contexts_do_not_overlap(void) {
    start(FI_EP_RDM);
    deliver(8, (char *)receiving + context_size() - 8 * wrong);
}

static void a_prefix_is_left_alone(enum fi_ep_type type) {
    start(type);
    EXPECT(client.prefix == 40 && in.bytes[39] && !in.bytes[40]);
    in.bytes[40 - wrong] = 0;
    deliver(48, sending);
    EXPECT(out.bytes[39]);
}

static void a_reliable_prefix_is_left_alone(void) { a_prefix_is_left_alone(FI_EP_RDM); }

static void a_datagram_prefix_is_left_alone(void) { a_prefix_is_left_alone(FI_EP_DGRAM); }

static void a_send_has_room_for_the_prefix(void) {
    start(FI_EP_DGRAM);
    deliver(wrong ? 8 : 48, sending);
}

static void a_receive_is_not_empty(void) {
    start(FI_EP_RDM);
    POST(fi_recv(client.ep, out.bytes, !wrong, out.desc, FI_ADDR_UNSPEC, sending));
}

static void a_message_is_within_the_limit(void) {
    start(FI_EP_RDM);
    EXPECT(client.info->ep_attr->max_msg_size == 512);
    deliver(512 + wrong, sending);
}

static void an_inject_is_within_the_limit(void) {
    start(FI_EP_RDM);
    POST(fi_inject(client.ep, out.bytes, client.info->tx_attr->inject_size + wrong, client.self));
    EXPECT(next_completion().len == client.info->tx_attr->inject_size);
}

static void immediate_data_fits(void) {
    start(FI_EP_RDM);
    size_t size = client.info->domain_attr->cq_data_size;
    uint64_t most = size ? UINT64_MAX >> (64 - 8 * size) : 0;
    if (!size && !wrong) return deliver(8, sending);
    POST(fi_injectdata(client.ep, out.bytes, 8, most + wrong, client.self));
    EXPECT(next_completion().data == most);
}

const struct claim MESSAGE_CLAIMS[] = {
    CLAIM(a_send_needs_a_descriptor, "local", "FI_MR_LOCAL"),
    CLAIM(a_descriptor_covers_its_buffer, "local", "not within their registration"),
    CLAIM(a_descriptor_ends_with_its_registration, "local", "not that of an open registration"),
    CLAIM(a_descriptor_has_the_right, "local", "lacks the right FI_SEND"),
    CLAIM(a_registration_outlasts_its_operations, "local", "closed while in use"),
    CLAIM(a_registration_outlasts_its_operations, "local,endpoint", "closed while in use"),
    CLAIM(an_operation_has_a_context, "context", "null pointer"),
    CLAIM(a_context_is_left_alone, "context", "FI_CONTEXT: byte 31"),
    CLAIM(a_context_is_left_alone, "context2", "FI_CONTEXT2: byte 63"),
    CLAIM(contexts_do_not_overlap, "context", "lent again"),
    CLAIM(contexts_do_not_overlap, "context2", "lent again"),
    CLAIM(a_reliable_prefix_is_left_alone, "prefix=40,local", "FI_MSG_PREFIX: byte 39"),
    CLAIM(a_datagram_prefix_is_left_alone, "prefix=40,local", "FI_MSG_PREFIX: byte 39"),
    CLAIM(a_send_has_room_for_the_prefix, "prefix=40", "cannot hold 40"),
    CLAIM(a_receive_is_not_empty, "no_empty_receive", "a receive has no room"),
    CLAIM(a_message_is_within_the_limit, "max_message=512", "max_msg_size"),
    CLAIM(an_inject_is_within_the_limit, "", "inject_size"),
    CLAIM(immediate_data_fits, "data=4", "does not fit in 4 bytes"),
    CLAIM(immediate_data_fits, "data=0", "does not fit in 0 bytes"),
    {0},
};
