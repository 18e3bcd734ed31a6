// Receiving. Open MPI's tags are corewire's, and a message is lent to it where it arrived.

#include "module.h"

#include <string.h>

static void on_message(cw_context *from UNUSED, const cw_message *message, void *arg UNUSED) {
    mca_btl_base_tag_t tag = (mca_btl_base_tag_t)message->tag;
    const mca_btl_active_message_callback_t *receiver = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)message->header,
                                      .seg_len = message->header_length + message->payload_length};
#if OPAL_MAJOR_VERSION == 4
    mca_btl_base_descriptor_t descriptor = {.des_segments = &segment, .des_segment_count = 1};
    receiver->cbfunc(&module.base, tag, &descriptor, receiver->cbdata);
#else
    // ob1 writes past the end of a message that has only a communicator's identity, as if a match header
    // followed. In place, that would land on the next message.
    enum { IDENTITY_TAG = MCA_BTL_TAG_PML + 10, ROOM = 128 };
    uint64_t roomy[ROOM / sizeof(uint64_t)];
    if (OPAL_UNLIKELY(tag == IDENTITY_TAG) && segment.seg_len <= ROOM)
        segment.seg_addr.pval = memcpy(roomy, segment.seg_addr.pval, segment.seg_len);

    const mca_btl_base_receive_descriptor_t descriptor = {
        .des_segments = &segment, .des_segment_count = 1, .tag = tag, .cbdata = receiver->cbdata};
    receiver->cbfunc(&module.base, &descriptor);
#endif
}

// Open MPI has put the callback in its own table already. The library keeps what arrives before this call.
int receive_listen(mca_btl_base_module_t *btl UNUSED, mca_btl_base_tag_t tag,
                   mca_btl_base_module_recv_cb_fn_t callback, void *data UNUSED) {
    cw_status status = cw_on_message(context, tag, callback ? on_message : NULL, NULL);
    return status == CW_OK ? OPAL_SUCCESS : failure_report("set a handler", NULL);
}
