// Finds the receive behind one of ob1's gets.

#include "ob1.h"

#include <ompi/mca/pml/base/pml_base_request.h>

// The end of ob1's record of a get, `mca_pml_ob1_rdma_frag_t`, whose header is not installed. It is the same
// in every release of both series. What comes before it is not, so it is found from the key, which ob1 passes
// in place.
struct get_record {
    size_t length, length_left;
    const mca_pml_base_request_t *request;
    uint32_t retries;
    void (*callback)(void);
    uint64_t offset;
    const void *local;
    const handle_t *local_handle;
    uint64_t remote;
    uint8_t key[];
};

handle_t ob1_receive_handle;

void ob1_rule_out_puts(mca_btl_base_module_t *btl) {
    btl->btl_min_rdma_pipeline_size = SIZE_MAX;
    if (btl->btl_flags & MCA_BTL_FLAGS_PUT) btl->btl_flags |= MCA_BTL_FLAGS_GET;
}

size_t ob1_room(const void *local, uint64_t remote, const handle_t *remote_handle, size_t length) {
    const struct get_record *get = (const void *)(remote_handle->key - offsetof(struct get_record, key));
    if (get->length == length && get->local == local && get->remote == remote) {
        // For no items of an empty type, ob1 leaves the convertor as an earlier receive had it.
        if (get->request->req_count == 0) return 0;
        const opal_convertor_t *buffer = &get->request->req_convertor;
        size_t filled = get->offset < buffer->local_size ? get->offset : buffer->local_size;
        size_t room = buffer->local_size - filled;
        void *expected;
        opal_convertor_get_offset_pointer(buffer, filled, &expected);
        if (expected == local) return length < room ? length : room;
    }
    failure_exit("cannot find a receive buffer's length: this ob1 differs from the released ones");
}
