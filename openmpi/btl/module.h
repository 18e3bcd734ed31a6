// What the files of the BTL share: the one module, its endpoints and its registration handles.
// Each function here is an entry of Open MPI's BTL interface, which opal/mca/btl/btl.h specifies.

#ifndef BTL_COREWIRE_MODULE_H
#define BTL_COREWIRE_MODULE_H

#include "common/context.h"
#include "common/failure.h"

#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>

typedef struct mca_btl_base_endpoint_t endpoint_t;
typedef mca_btl_base_registration_handle_t handle_t;

struct mca_btl_base_endpoint_t {
    cw_peer peer;
    opal_proc_t *proc;
    // Only where it is not does a send either leave at once or not happen.
    bool on_network;
};

// Open MPI copies only the key to peers.
struct mca_btl_base_registration_handle_t {
    uint8_t key[CW_KEY_SIZE];
    uint64_t region;
};

// One context reaches every peer, so there is one module.
extern struct module {
    mca_btl_base_module_t base;
    size_t header_limit;
} module;

extern mca_btl_base_component_t mca_btl_corewire_component;

// module.c
void module_open(bool threads);
int module_progress(void);

// endpoint.c
int endpoint_add(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, endpoint_t **endpoints,
                 opal_bitmap_t *reachable);
int endpoint_remove(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, endpoint_t **endpoints);

// receive.c
int receive_listen(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                   mca_btl_base_module_recv_cb_fn_t callback, void *data);

// send.c
mca_btl_base_descriptor_t *send_allocate(mca_btl_base_module_t *btl, endpoint_t *endpoint, uint8_t order,
                                         size_t length, uint32_t flags);
mca_btl_base_descriptor_t *send_pack(mca_btl_base_module_t *btl, endpoint_t *endpoint,
                                     opal_convertor_t *convertor, uint8_t order, size_t header_length,
                                     size_t *length, uint32_t flags);
int send_free(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor);
int send_commit(mca_btl_base_module_t *btl, endpoint_t *endpoint, mca_btl_base_descriptor_t *descriptor,
                mca_btl_base_tag_t tag);
int send_immediate(mca_btl_base_module_t *btl, endpoint_t *endpoint, opal_convertor_t *convertor,
                   void *header, size_t header_length, size_t length, uint8_t order, uint32_t flags,
                   mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **descriptor);

// memory.c
handle_t *memory_register(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *base, size_t length,
                          uint32_t access);
int memory_deregister(mca_btl_base_module_t *btl, handle_t *handle);

// transfer.c
int transfer_put(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, size_t length, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data);
int transfer_get(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, size_t length, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data);
int transfer_flush(mca_btl_base_module_t *btl, endpoint_t *endpoint);

// atomic.c
int atomic_apply(mca_btl_base_module_t *btl, endpoint_t *endpoint, uint64_t remote, handle_t *remote_handle,
                 mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *origin, void *data);
int atomic_fetch(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local, uint64_t remote,
                 handle_t *local_handle, handle_t *remote_handle, mca_btl_base_atomic_op_t op,
                 uint64_t operand, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                 void *origin, void *data);
int atomic_compare_swap(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local, uint64_t remote,
                        handle_t *local_handle, handle_t *remote_handle, uint64_t expected, uint64_t value,
                        int flags, int order, mca_btl_base_rdma_completion_fn_t callback, void *origin,
                        void *data);

#endif
