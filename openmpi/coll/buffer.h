// A collective's buffers. The library takes each part as one run of host memory, so any other buffer is packed into a
// *stage*. That is each rank's own affair: ranks need only agree on the bytes in a part.

#ifndef COREWIRE_COLL_BUFFER_H
#define COREWIRE_COLL_BUFFER_H

#include "common/datatype.h"

// A buffer as MPI describes it.
typedef struct {
    const void *address;
    ompi_datatype_t *type;
    // 1, or the communicator's size. 0 means that this rank has no such buffer, and then its type may be anything.
    int parts;
    // The elements in each part, or 0 if they vary.
    int count;
    // Null unless they vary. Without displacements they lie end to end.
    const int *counts, *displacements;
} buffer_t;

typedef struct stage stage_t;

// Where the library finds a buffer.
typedef struct {
    void *start;
    // Null unless it is staged.
    stage_t *stage;
} exposure_t;

// The bytes in each part, or 0 if they vary.
static inline size_t buffer_part_length(buffer_t buffer) {
    return buffer.parts ? (size_t)buffer.count * buffer.type->super.size : 0;
}

// The first byte of the first element. The address may be MPI_BOTTOM, which is null.
static inline void *buffer_start(buffer_t buffer) {
    return (void *)((uintptr_t)buffer.address + (uintptr_t)buffer.type->super.true_lb);
}

// Whether its elements are one run of host memory. Where the parts vary, it is whether any number of them would be.
static inline bool buffer_is_plain(buffer_t buffer) {
    size_t count = (size_t)buffer.parts * (size_t)buffer.count;
    return datatype_is_one_run(buffer.type, count) && !series_is_on_device(buffer_start(buffer));
}

// The other cases of `buffer_expose`. They take the fields, so that no struct is built on the way past them.
exposure_t buffer_expose_staged(const void *address, ompi_datatype_t *type, size_t count);
exposure_t buffer_expose_varying(const void *address, ompi_datatype_t *type, int parts, const int *counts,
                                 const int *displacements, cw_extent *extents);

// Sets the `extents` too, if the parts vary.
static inline exposure_t buffer_expose(buffer_t buffer, cw_extent *extents) {
    if (!buffer.parts) return (exposure_t){NULL, NULL};
    if (buffer.counts)
        return buffer_expose_varying(buffer.address, buffer.type, buffer.parts, buffer.counts, buffer.displacements,
                                     extents);
    if (OPAL_LIKELY(buffer_is_plain(buffer))) return (exposure_t){buffer_start(buffer), NULL};
    return buffer_expose_staged(buffer.address, buffer.type, (size_t)buffer.parts * (size_t)buffer.count);
}

// These copy from the buffer, and back to it.
void stage_fill(stage_t *stage);
void stage_drain(stage_t *stage);

void stage_free(stage_t *stage);

#endif
