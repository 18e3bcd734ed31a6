// The module: what it offers to Open MPI, and its life.

#include "module.h"

#include <limits.h>

#include "retry.h"

// With room for ob1's header on top, a message whose length is a power of two needs no odd last fragment.
enum { PAYLOAD = 32 << 10, HEADER_ROOM = 64 };

#if OPAL_MAJOR_VERSION == 4
#define MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION 0
#endif

static int module_listen(mca_btl_base_module_t *btl, mca_btl_base_module_error_cb_fn_t callback);
static int module_close(mca_btl_base_module_t *btl);

struct module module = {
    .base = {
        .btl_component = &mca_btl_corewire_component,
        // Above self and Open MPI's shared memory, which would otherwise take their peers without a word.
        .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1,
        .btl_latency = 1,
        .btl_bandwidth = 100000,

        .btl_eager_limit = PAYLOAD + HEADER_ROOM,
        .btl_rndv_eager_limit = PAYLOAD,
        .btl_max_send_size = PAYLOAD + HEADER_ROOM,
        // Registration is cheap and the library has a pipeline of its own, so ob1 is to get a message whole.
        .btl_min_rdma_pipeline_size = SIZE_MAX,
        .btl_rdma_pipeline_send_length = PAYLOAD,
        .btl_rdma_pipeline_frag_size = INT_MAX,
        .btl_put_local_registration_threshold = SIZE_MAX,
        .btl_get_local_registration_threshold = SIZE_MAX,
        .btl_registration_handle_size = CW_KEY_SIZE,

        .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_RDMA_FLUSH |
                     MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS | MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION,
        .btl_atomic_flags =
            MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR |
            MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_MIN |
            MCA_BTL_ATOMIC_SUPPORTS_MAX | MCA_BTL_ATOMIC_SUPPORTS_CSWAP | MCA_BTL_ATOMIC_SUPPORTS_32BIT |
            MCA_BTL_ATOMIC_SUPPORTS_FLOAT | MCA_BTL_ATOMIC_SUPPORTS_GLOB,

        .btl_finalize = module_close,
        .btl_register_error = module_listen,
        .btl_add_procs = endpoint_add,
        .btl_del_procs = endpoint_remove,
        .btl_register = receive_listen,
        .btl_alloc = send_allocate,
        .btl_prepare_src = send_pack,
        .btl_free = send_free,
        .btl_send = send_commit,
        .btl_sendi = send_immediate,
        .btl_register_mem = memory_register,
        .btl_deregister_mem = memory_deregister,
        .btl_put = transfer_put,
        .btl_get = transfer_get,
        .btl_flush = transfer_flush,
        .btl_atomic_op = atomic_apply,
        .btl_atomic_fop = atomic_fetch,
        .btl_atomic_cswap = atomic_compare_swap,
        .btl_dump = mca_btl_base_dump,
    }};

static mca_btl_base_module_error_cb_fn_t error_callback;

static void on_failure(opal_proc_t *proc) {
    error_callback(&module.base, MCA_BTL_ERROR_FLAGS_FATAL, proc, "corewire has failed, for the reason above");
}

static int module_listen(mca_btl_base_module_t *btl UNUSED, mca_btl_base_module_error_cb_fn_t callback) {
    error_callback = callback;
    failure_listener = callback ? on_failure : NULL;
    return OPAL_SUCCESS;
}

// ob1 takes its own headers out of these sizes, and does not check that they fit.
static void check_message_size(const char *name, size_t size) {
    size_t least = 256, most = context_limit(CW_LIMIT_RESERVATION);
    if (size < least || size > most)
        failure_exit("%s is %zu: it accepts %zu to %zu", name, size, least, most);
}

void module_open(bool threads) {
    context_open(threads);
    check_message_size("btl_corewire_eager_limit", module.base.btl_eager_limit);
    check_message_size("btl_corewire_max_send_size", module.base.btl_max_send_size);
    module.header_limit = context_limit(CW_LIMIT_HEADER);
}

// The context makes its own progress. This only starts what has been waiting for room.
int module_progress(void) {
    if (OPAL_UNLIKELY(retry_is_pending(&retry_atomics))) retry_start_all(&retry_atomics);
    if (OPAL_UNLIKELY(retry_is_pending(&retry_messages))) retry_start_all(&retry_messages);
    return 0;
}

static int module_close(mca_btl_base_module_t *btl) {
    module_listen(btl, NULL);
    context_close();
    return OPAL_SUCCESS;
}
