// Registration. The library has a cache for the transports on which it is costly, so there is none here.

#include <stdlib.h>
#include <string.h>

#include "ob1.h"

_Static_assert(CW_KEY_SIZE <= MCA_BTL_REG_HANDLE_MAX_SIZE, "a key must fit Open MPI's headers");

static uint32_t region_flags(uint32_t access) {
    return (access & MCA_BTL_REG_FLAG_REMOTE_READ ? CW_REGION_READ : 0) |
           (access & MCA_BTL_REG_FLAG_REMOTE_WRITE ? CW_REGION_WRITE : 0) |
           (access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? CW_REGION_ATOMIC : 0);
}

handle_t *memory_register(mca_btl_base_module_t *btl UNUSED, endpoint_t *endpoint UNUSED, void *base,
                          size_t length, uint32_t access) {
    // Only ob1 asks for just these, for the buffer that it gets into. No peer is given that key, and `length`
    // is the message's, which may reach past the buffer.
    const uint32_t to_receive = MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE;
    if ((access & MCA_BTL_REG_FLAG_ACCESS_ANY) == to_receive) return &ob1_receive_handle;

    // osc/rdma updates a narrow item by compare-and-swap on the whole word around it, even at a window's
    // ends.
    const uintptr_t word = sizeof(uint64_t);
    uintptr_t start = (uintptr_t)base & -word, end = ((uintptr_t)base + length + word - 1) & -word;

    handle_t *handle = malloc(sizeof *handle);
    if (!handle) return NULL;
    cw_region region;
    region.size = sizeof region;
    if (cw_register(context, (void *)start, end - start, region_flags(access), &region) != CW_OK) {
        free(handle);
        failure_report("register memory", NULL);
        return NULL;
    }
    memcpy(handle->key, region.key, sizeof handle->key);
    handle->region = region.id;
    return handle;
}

// Open MPI deregisters only once its peers are done with the memory, so CW_QUEUED is as good as done.
int memory_deregister(mca_btl_base_module_t *btl UNUSED, handle_t *handle) {
    if (handle == &ob1_receive_handle) return OPAL_SUCCESS;
    cw_status status = cw_deregister(context, handle->region, NULL);
    free(handle);
    return status >= 0 ? OPAL_SUCCESS : failure_report("deregister memory", NULL);
}
