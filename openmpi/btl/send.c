// Sending. A short contiguous message goes straight from the caller's buffer. Any other is packed into a
// reservation, whose scratch holds Open MPI's descriptor.
//
// When a peer's backlog is full, ob1 keeps a send and tries it again. It does not reliably do so for a control
// message, so one of those overflows to the heap. The operations under way bound their number.

#include <stdlib.h>

#include "module.h"
#include "retry.h"

struct fragment {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;
    // The reservation in whose scratch it lies. If it is 0, the fragment and then its bytes are on the heap.
    uint64_t reservation;
};

_Static_assert(sizeof(struct fragment) <= 256, "a fragment must fit the least CW_LIMIT_SCRATCH");

// What btl_send returns for a message that has gone.
enum { SENT = 1 };
// No header of ob1's is longer, with a key.
enum { LONGEST_CONTROL = 256 };

static inline bool is_contiguous(const opal_convertor_t *convertor) {
    return !opal_convertor_need_buffers(convertor) && !(convertor->flags & SERIES_DEVICE_MEMORY);
}

static mca_btl_base_descriptor_t *describe(struct fragment *fragment, uint64_t reservation, void *bytes,
                                           size_t length, uint32_t flags) {
    fragment->reservation = reservation;
    fragment->segment = (mca_btl_base_segment_t){.seg_addr.pval = bytes, .seg_len = length};
    fragment->descriptor = (mca_btl_base_descriptor_t){.des_segments = &fragment->segment,
                                                       .des_segment_count = 1,
                                                       .des_flags = flags,
                                                       .order = MCA_BTL_NO_ORDER};
    return &fragment->descriptor;
}

mca_btl_base_descriptor_t *send_allocate(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint,
                                         uint8_t order UNUSED, size_t length, uint32_t flags) {
    cw_reservation reservation = {.size = sizeof reservation};
    cw_status status = cw_reserve(context, endpoint->peer, length, &reservation);
    if (OPAL_LIKELY(status == CW_OK))
        return describe(reservation.scratch, reservation.id, reservation.data, length, flags);
    if (status < 0) failure_report("send to", endpoint->proc);
    if (status < 0 || !(flags & MCA_BTL_DES_FLAGS_SIGNAL) || length > LONGEST_CONTROL) return NULL;

    struct fragment *fragment = malloc(sizeof *fragment + length);
    if (!fragment) failure_exit("cannot keep a message: out of memory");
    return describe(fragment, 0, fragment + 1, length, flags);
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
    if (opal_convertor_pack(convertor, &payload, &count, length) < 0) {
        send_free(btl, descriptor);
        return NULL;
    }
    segment->seg_len = header_length + *length;
    return descriptor;
}

int send_free(mca_btl_base_module_t *btl UNUSED, mca_btl_base_descriptor_t *descriptor) {
    struct fragment *fragment = (struct fragment *)descriptor;
    if (!fragment->reservation)
        free(fragment);
    else if (cw_unreserve(context, fragment->reservation) != CW_OK)
        return failure_report("free a descriptor", NULL);
    return OPAL_SUCCESS;
}

// Ends a send: calls Open MPI back if asked to, and frees the descriptor unless it is Open MPI's.
static void finish(endpoint_t *endpoint, mca_btl_base_descriptor_t *descriptor, bool call_back, int result) {
    // A callback may free a descriptor that is the caller's.
    bool ours = descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    if (call_back && descriptor->des_cbfunc)
        descriptor->des_cbfunc(&module.base, endpoint, descriptor, result);
    if (ours) send_free(&module.base, descriptor);
}

static void on_sent(cw_context *from UNUSED, cw_status status, void *const *state) {
    if (!context) return;
    endpoint_t *endpoint = state[0];
    finish(endpoint, state[1], true, status == CW_OK ? OPAL_SUCCESS : failure_report("send to", endpoint->proc));
}

// The send of a fragment that is on the heap.
struct late_send {
    struct retry retry;
    cw_peer peer;
    mca_btl_base_tag_t tag;
    mca_btl_base_segment_t bytes;
};

static cw_status start_late_send(const struct retry *retry) {
    const struct late_send *send = (const struct late_send *)retry;
    return cw_send(context, send->peer, send->tag, NULL, 0, send->bytes.seg_addr.pval, send->bytes.seg_len, 0,
                   &retry->completion);
}

static int send_later(const struct fragment *fragment, cw_peer peer, mca_btl_base_tag_t tag,
                      const cw_completion *completion) {
    struct late_send *send = retry_make(sizeof *send, start_late_send, completion);
    send->peer = peer;
    send->tag = tag;
    send->bytes = fragment->segment;
    retry_add(&retry_messages, &send->retry);
    return OPAL_SUCCESS;
}

int send_commit(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint,
                mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag) {
    struct fragment *fragment = (struct fragment *)descriptor;
    cw_completion completion = {sizeof completion, on_sent, {endpoint, descriptor}};
    if (OPAL_UNLIKELY(!fragment->reservation)) return send_later(fragment, endpoint->peer, tag, &completion);
    cw_status status = cw_commit(context, fragment->reservation, tag, 0, fragment->segment.seg_len,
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
        return cw_send(context, peer, tag, header, split, (const char *)header + split,
                       header_length - split, CW_SEND_NO_QUEUE, NULL);
    }
    if (header_length > module.header_limit || !is_contiguous(convertor)) return CW_RETRY;
    void *payload;
    opal_convertor_get_current_pointer(convertor, &payload);
    return cw_send(context, peer, tag, header, header_length, payload, length, CW_SEND_NO_QUEUE, NULL);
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
