// Receiving. Open MPI's tags are corewire's, and a message is lent to it where it arrived.

#include "module.h"

static void on_message(cw_context *context UNUSED, const cw_message *message, void *arg UNUSED) {
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)message->header,
                                      .seg_len = message->header_length + message->payload_length};
    series_deliver(&module.base, (mca_btl_base_tag_t)message->tag, &segment);
}

// Open MPI has put the callback in its own table already. The library keeps what arrives before this call.
int receive_listen(mca_btl_base_module_t *btl UNUSED, mca_btl_base_tag_t tag,
                   mca_btl_base_module_recv_cb_fn_t callback, void *data UNUSED) {
    cw_status status = cw_on_message(module.context, tag, callback ? on_message : NULL, NULL);
    return status == CW_OK ? OPAL_SUCCESS : failure_report("set a handler", NULL);
}
