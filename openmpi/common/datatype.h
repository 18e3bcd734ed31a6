// Says where the bytes are that MPI names by a buffer, a count and a datatype, in the library's terms.

#ifndef COREWIRE_OPENMPI_DATATYPE_H
#define COREWIRE_OPENMPI_DATATYPE_H

#include <corewire.h>

#include "series.h"

// Open MPI's convertor, behind a layout's callbacks. It holds on to its datatype.
struct packer;

// The first three fields are the library's arguments. Only the packer has to last as long as the operation.
struct data {
    void *start;
    size_t length;
    const cw_layout *layout;
    // Null for one run of bytes, or for evenly spaced blocks, in host memory.
    struct packer *packer;
    cw_layout storage;
};

enum direction { SENDING, RECEIVING };

static inline bool datatype_is_one_run(const ompi_datatype_t *type, size_t count) {
    uint16_t flags = type->super.flags;
    return (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && ((flags & OPAL_DATATYPE_FLAG_NO_GAPS) || count == 1);
}

void datatype_describe_layout(struct data *data, const void *buffer, size_t count, ompi_datatype_t *type,
                              enum direction direction);

static inline void datatype_describe(struct data *data, const void *buffer, size_t count, ompi_datatype_t *type,
                                     enum direction direction) {
    // The buffer may be MPI_BOTTOM, which is null.
    data->start = (void *)((uintptr_t)buffer + type->super.true_lb);
    data->length = count * type->super.size;
    data->layout = NULL;
    data->packer = NULL;
    if (OPAL_UNLIKELY(data->length > 0 && (!datatype_is_one_run(type, count) || series_is_on_device(data->start))))
        datatype_describe_layout(data, buffer, count, type, direction);
}

void datatype_free_packer(struct packer *packer);

// Ends what `datatype_describe` began, once the operation is over.
static inline void datatype_release(struct packer *packer) {
    if (OPAL_UNLIKELY(packer)) datatype_free_packer(packer);
}

// Copies all the data to one run of host memory, and back.
void datatype_pack(const void *buffer, size_t count, ompi_datatype_t *type, void *packed);
void datatype_unpack(void *buffer, size_t count, ompi_datatype_t *type, const void *packed);

#endif
