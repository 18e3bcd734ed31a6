// Open MPI's internal headers, and what differs for every component between its 4.1 and 5.0 series.

#ifndef COREWIRE_OPENMPI_SERIES_H
#define COREWIRE_OPENMPI_SERIES_H

#include <opal_config.h>

#if OPAL_MAJOR_VERSION == 5
#undef MCA_threads_base_include_HEADER
#undef MCA_threads_mutex_base_include_HEADER
#undef MCA_threads_tsd_base_include_HEADER
#define MCA_threads_base_include_HEADER "threads_5.h"
#define MCA_threads_mutex_base_include_HEADER "threads_5.h"
#define MCA_threads_tsd_base_include_HEADER "threads_5.h"
#endif

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/request/request.h>
#include <opal/util/proc.h>

#define UNUSED __attribute__((unused))
#define FLATTENED __attribute__((flatten))
#define EXPORTED __attribute__((visibility("default")))

// Whether the Open MPI in this process is of the series that the components were built for, with structs of the
// same sizes. If not, it says so. The other series has to load them in order to be refused, so a variable that it
// lacks is declared weak.
bool series_matches(void);

// Checks the layouts of Open MPI's live objects and adjusts osc/rdma, the first time that processes are added.
void series_adapt(void);

// Whether it is one of 4.1.1 to 4.1.4, whatever the headers are from. That is known once the series has matched.
bool series_has_faulty_osc_rdma(void);

#if OPAL_MAJOR_VERSION == 4 && OPAL_MINOR_VERSION == 1

#include <opal/mca/pmix/pmix.h>

#define SERIES_GLOBAL_SCOPE OPAL_PMIX_GLOBAL
#define SERIES_DEVICE_MEMORY CONVERTOR_CUDA

#pragma weak opal_pmix
#pragma weak opal_value_t_class

#if OPAL_CUDA_SUPPORT

#include <opal/datatype/opal_datatype_cuda.h>

static inline bool series_is_on_device(const void *address) {
    return opal_cuda_check_one_buf((char *)address, NULL);
}

static inline int series_copy_with_device(void *to, const void *from, size_t length) {
    opal_cuda_memcpy_sync(to, from, length);
    return OPAL_SUCCESS;
}

#else

static inline bool series_is_on_device(const void *address UNUSED) { return false; }

static inline int series_copy_with_device(void *to UNUSED, const void *from UNUSED, size_t length UNUSED) {
    return OPAL_ERR_NOT_SUPPORTED;
}

#endif

// This process's number for a communicator.
static inline uint32_t series_index_of(const ompi_communicator_t *comm) { return comm->c_contextid; }

// Whether all of its members have that same number.
static inline bool series_index_is_agreed(const ompi_communicator_t *comm UNUSED) { return true; }

// A number that they do all have for it.
static inline uint64_t series_identity_of(const ompi_communicator_t *comm) { return comm->c_contextid; }

#elif OPAL_MAJOR_VERSION == 5 && OPAL_MINOR_VERSION == 0

#include <opal/mca/accelerator/accelerator.h>
#include <opal/mca/pmix/pmix-internal.h>

#define SERIES_GLOBAL_SCOPE PMIX_GLOBAL
#define SERIES_DEVICE_MEMORY CONVERTOR_ACCELERATOR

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

static inline uint32_t series_index_of(const ompi_communicator_t *comm) { return comm->c_index; }

static inline bool series_index_is_agreed(const ompi_communicator_t *comm) {
    return OMPI_COMM_IS_GLOBAL_INDEX(comm);
}

// The base is a count that PMIx keeps, and the other part has only four bytes in use.
static inline uint64_t series_identity_of(const ompi_communicator_t *comm) {
    uint64_t sub = comm->c_contextid.cid_sub.u64;
    return comm->c_contextid.cid_base << 32 ^ (uint32_t)(sub ^ sub >> 32);
}

#else
#error "the corewire components need Open MPI 4.1 or 5.0"
#endif

#endif
