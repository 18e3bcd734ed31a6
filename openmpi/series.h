// Open MPI's internal headers, and all that differs between its 4.1 and 5.0 series.

#ifndef BTL_COREWIRE_SERIES_H
#define BTL_COREWIRE_SERIES_H

#include <opal_config.h>

#if OPAL_MAJOR_VERSION == 5
#undef MCA_threads_base_include_HEADER
#undef MCA_threads_mutex_base_include_HEADER
#undef MCA_threads_tsd_base_include_HEADER
#define MCA_threads_base_include_HEADER "threads_5.h"
#define MCA_threads_mutex_base_include_HEADER "threads_5.h"
#define MCA_threads_tsd_base_include_HEADER "threads_5.h"
#endif

#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>
#include <opal/util/proc.h>

#define UNUSED __attribute__((unused))

// Whether the Open MPI in this process is of the series that the component was built for. If not, it says so.
bool series_matches(void);

#if OPAL_MAJOR_VERSION == 4 && OPAL_MINOR_VERSION == 1

#include <opal/mca/pmix/pmix.h>

#define SERIES_GLOBAL_SCOPE OPAL_PMIX_GLOBAL
#define SERIES_DEVICE_MEMORY CONVERTOR_CUDA
#define SERIES_REMOTE_COMPLETION 0

// The other series lacks these, and has to load the component in order to be refused.
#pragma weak opal_pmix
#pragma weak opal_value_t_class

// This series gives device memory only to a BTL that says it takes it.
static inline bool series_is_on_device(const void *address UNUSED) { return false; }

static inline int series_copy_with_device(void *to UNUSED, const void *from UNUSED, size_t length UNUSED) {
    return OPAL_ERR_NOT_SUPPORTED;
}

static inline void series_deliver(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                                  mca_btl_base_segment_t *segment) {
    const mca_btl_active_message_callback_t *receiver = &mca_btl_base_active_message_trigger[tag];
    // A receiver reads only these, and clearing the rest would cost more than the whole delivery.
    mca_btl_base_descriptor_t descriptor;
    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    receiver->cbfunc(btl, tag, &descriptor, receiver->cbdata);
}

#elif OPAL_MAJOR_VERSION == 5 && OPAL_MINOR_VERSION == 0

#include <opal/mca/accelerator/accelerator.h>
#include <opal/mca/pmix/pmix-internal.h>
#include <string.h>

#define SERIES_GLOBAL_SCOPE PMIX_GLOBAL
#define SERIES_DEVICE_MEMORY CONVERTOR_ACCELERATOR
#define SERIES_REMOTE_COMPLETION MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION

// The other series lacks this, and has to load the component in order to be refused.
#pragma weak opal_accelerator

static inline bool series_is_on_device(const void *address) {
    int device;
    uint64_t flags;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

static inline int series_copy_with_device(void *to, const void *from, size_t length) {
    return opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, to, from,
                                     length, MCA_ACCELERATOR_TRANSFER_UNSPEC);
}

static inline void series_deliver(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                                  mca_btl_base_segment_t *segment) {
    const mca_btl_active_message_callback_t *receiver = &mca_btl_base_active_message_trigger[tag];
    // ob1 writes past the end of a message that has only a communicator's identity, as if a match header
    // followed. In place, that would land on the next message.
    enum { IDENTITY_TAG = MCA_BTL_TAG_PML + 10, ROOM = 128 };
    uint64_t roomy[ROOM / sizeof(uint64_t)];
    if (OPAL_UNLIKELY(tag == IDENTITY_TAG) && segment->seg_len <= ROOM)
        segment->seg_addr.pval = memcpy(roomy, segment->seg_addr.pval, segment->seg_len);

    const mca_btl_base_receive_descriptor_t descriptor = {
        .des_segments = segment, .des_segment_count = 1, .tag = tag, .cbdata = receiver->cbdata};
    receiver->cbfunc(btl, &descriptor);
}

#else
#error "the corewire component needs Open MPI 4.1 or 5.0"
#endif

#endif
