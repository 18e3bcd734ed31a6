// Sending. Contiguous data goes straight from the caller's buffer. Anything else, and anything that has to
// wait for room, is packed into a reservation, whose scratch holds Open MPI's descriptor.

#include <string.h>

#include "module.h"

// It lies in the scratch of its reservation.
struct fragment {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;
    uint64_t reservation;
    // The end of the message, if that has yet to be copied from the caller's buffer.
    void *payload;
    size_t payload_length;
};

_Static_assert(sizeof(struct fragment) <= 256, "a fragment must fit the least CW_LIMIT_SCRATCH");

// What btl_send returns for a message that has gone.
enum { SENT = 1 };
// A longer contiguous payload is not packed, unless it has to wait: `cw_send` has faster buffers to copy it to.
enum { LONGEST_PACKED = 256 };

static inline bool is_contiguous(const opal_convertor_t *convertor) {
    return !opal_convertor_need_buffers(convertor) && !(convertor->flags & SERIES_DEVICE_MEMORY);
}

mca_btl_base_descriptor_t *send_allocate(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint,
                                         uint8_t order UNUSED, size_t length, uint32_t flags) {
    cw_reservation reservation = {.size = sizeof reservation};
    cw_status status = cw_reserve(module.context, endpoint->peer, length, &reservation);
    if (OPAL_UNLIKELY(status != CW_OK)) {
        // After CW_RETRY the backlog is full of sends, and Open MPI tries again as each completes.
        if (status < 0) failure_report("send to", endpoint->proc);
        return NULL;
    }
    struct fragment *fragment = reservation.scratch;
    fragment->reservation = reservation.id;
    fragment->payload_length = 0;
    fragment->segment = (mca_btl_base_segment_t){.seg_addr.pval = reservation.data, .seg_len = length};
    fragment->descriptor = (mca_btl_base_descriptor_t){.des_segments = &fragment->segment,
                                                       .des_segment_count = 1,
                                                       .des_flags = flags,
                                                       .order = MCA_BTL_NO_ORDER};
    return &fragment->descriptor;
}

mca_btl_base_descriptor_t *send_pack(mca_btl_base_module_t *btl, endpoint_t *endpoint,
                                     opal_convertor_t *convertor, uint8_t order, size_t header_length,
                                     size_t *length, uint32_t flags) {
    mca_btl_base_descriptor_t *descriptor =
        send_allocate(btl, endpoint, order, header_length + *length, flags);
    if (!descriptor) return NULL;

    mca_btl_base_segment_t *segment = descriptor->des_segments;
    struct iovec payload = {.iov_base = (char *)segment->seg_addr.pval + header_length, .iov_len = *length};
    uint32_t count = 1;
    if (!endpoint->on_network && *length > LONGEST_PACKED && is_contiguous(convertor)) {
        struct fragment *fragment = (struct fragment *)descriptor;
        opal_convertor_get_current_pointer(convertor, &fragment->payload);
        fragment->payload_length = *length;
    } else if (opal_convertor_pack(convertor, &payload, &count, length) < 0) {
        send_free(btl, descriptor);
        return NULL;
    }
    segment->seg_len = header_length + *length;
    return descriptor;
}

int send_free(mca_btl_base_module_t *btl UNUSED, mca_btl_base_descriptor_t *descriptor) {
    cw_status status = cw_unreserve(module.context, ((struct fragment *)descriptor)->reservation);
    return status == CW_OK ? OPAL_SUCCESS : failure_report("free a descriptor", NULL);
}

// Ends a send: calls Open MPI back if asked to, and frees the descriptor unless it is Open MPI's.
static void finish(endpoint_t *endpoint, mca_btl_base_descriptor_t *descriptor, bool call_back, int result) {
    // A callback may free a descriptor that is the caller's.
    bool ours = descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    if (call_back && descriptor->des_cbfunc)
        descriptor->des_cbfunc(&module.base, endpoint, descriptor, result);
    if (ours) send_free(&module.base, descriptor);
}

static void on_sent(cw_context *context UNUSED, cw_status status, void *const *state) {
    if (!module.context) return;
    endpoint_t *endpoint = state[0];
    finish(endpoint, state[1], true, status == CW_OK ? OPAL_SUCCESS : failure_report("send to", endpoint->proc));
}

// Sends a fragment whose payload is still in the caller's buffer, or else packs it.
static bool send_unpacked(cw_peer peer, struct fragment *fragment, mca_btl_base_tag_t tag) {
    char *start = fragment->segment.seg_addr.pval;
    size_t length = fragment->segment.seg_len, lead = length - fragment->payload_length;
    // What is too much for a payload goes with the header.
    size_t excess = fragment->payload_length > module.small_limit ? fragment->payload_length - module.small_limit : 0;
    memcpy(start + lead, fragment->payload, excess);
    if (lead + excess <= module.header_limit &&
        cw_send(module.context, peer, tag, start, lead + excess, (char *)fragment->payload + excess,
                fragment->payload_length - excess, CW_SEND_NO_QUEUE, NULL) == CW_OK)
        return true;
    memcpy(start + lead, fragment->payload, fragment->payload_length);
    return false;
}

int send_commit(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint,
                mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag) {
    struct fragment *fragment = (struct fragment *)descriptor;
    cw_completion completion = {sizeof completion, on_sent, {endpoint, descriptor}};
    cw_status status = fragment->payload_length > 0 && send_unpacked(endpoint->peer, fragment, tag)
                           ? CW_OK
                           : cw_commit(module.context, fragment->reservation, tag, 0, fragment->segment.seg_len,
                                       CW_COMMIT_KEEP_SCRATCH, &completion);
    if (status == CW_QUEUED) return OPAL_SUCCESS;
    if (status != CW_OK) return failure_report("send to", endpoint->proc);
    finish(endpoint, descriptor, descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK, OPAL_SUCCESS);
    return SENT;
}

// MPI_Send returns straight after this. So nothing is queued, which only shared memory can promise: the helper
// thread may be off.
static inline cw_status send_in_place(cw_peer peer, mca_btl_base_tag_t tag, const void *header,
                                      size_t header_length, opal_convertor_t *convertor, size_t length) {
    // A control message may be longer than a header can be. Its receiver sees the same bytes either way.
    if (length == 0) {
        size_t split = header_length < module.header_limit ? header_length : module.header_limit;
        return cw_send(module.context, peer, tag, header, split, (const char *)header + split,
                       header_length - split, CW_SEND_NO_QUEUE, NULL);
    }
    if (header_length > module.header_limit || !is_contiguous(convertor)) return CW_RETRY;
    void *payload;
    opal_convertor_get_current_pointer(convertor, &payload);
    return cw_send(module.context, peer, tag, header, header_length, payload, length, CW_SEND_NO_QUEUE, NULL);
}

int send_immediate(mca_btl_base_module_t *btl, endpoint_t *endpoint, opal_convertor_t *convertor,
                   void *header, size_t header_length, size_t length, uint8_t order, uint32_t flags,
                   mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **descriptor) {
    if (OPAL_LIKELY(!endpoint->on_network &&
                    send_in_place(endpoint->peer, tag, header, header_length, convertor, length) == CW_OK))
        return OPAL_SUCCESS;
    // The caller goes on by way of a descriptor, which also reports any error.
    if (descriptor) *descriptor = send_allocate(btl, endpoint, order, header_length + length, flags);
    return OPAL_ERR_OUT_OF_RESOURCE;
}
