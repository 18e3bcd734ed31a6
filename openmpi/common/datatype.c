// Recognises strided datatypes, and gives any other to Open MPI's convertor.

#include "datatype.h"

#include <opal/datatype/opal_datatype_internal.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"

// At least the longest predefined type, a complex long double.
enum { SPILL_SIZE = 64 };

// A convertor packs only whole elements, and the library's parts end at any byte. So the elements around such an
// end are packed into the spill, from which both parts take their share.
struct packer {
    opal_convertor_t convertor;
    ompi_datatype_t *type;
    size_t spill_offset, spill_length;
    uint8_t spill[SPILL_SIZE];
    // What `unpack_by_runs` has yet to fill of the current run.
    struct iovec run;
};

// Returns how many bytes the convertor has packed, from where it stood.
static size_t advance(struct packer *packer, void *bytes, size_t room) {
    struct iovec part = {.iov_base = bytes, .iov_len = room};
    size_t packed = 0;
    if (opal_convertor_pack(&packer->convertor, &part, &(uint32_t){1}, &packed) < 0)
        failure_exit("cannot pack a message: Open MPI's convertor has failed");
    return packed;
}

// Returns how many of the bytes it has filled, which may be none if it has moved the spill.
static size_t pack_some(struct packer *packer, size_t offset, uint8_t *bytes, size_t length) {
    size_t skipped = offset - packer->spill_offset;
    if (skipped < packer->spill_length) {
        size_t taken = packer->spill_length - skipped < length ? packer->spill_length - skipped : length;
        memcpy(bytes, packer->spill + skipped, taken);
        return taken;
    }
    size_t element_start = offset;
    opal_convertor_set_position(&packer->convertor, &element_start);
    if (element_start == offset && length >= SPILL_SIZE) return advance(packer, bytes, length);
    packer->spill_offset = element_start;
    packer->spill_length = advance(packer, packer->spill, SPILL_SIZE);
    return 0;
}

static void pack(void *packer, size_t offset, void *bytes, size_t length) {
    for (size_t done = 0; done < length;)
        done += pack_some(packer, offset + done, (uint8_t *)bytes + done, length - done);
}

// The parts come in order, and here the convertor takes a part of an element.
static void unpack(void *data, size_t offset UNUSED, const void *bytes, size_t length) {
    struct packer *packer = data;
    struct iovec part = {.iov_base = (void *)bytes, .iov_len = length};
    if (opal_convertor_unpack(&packer->convertor, &part, &(uint32_t){1}, &length) < 0)
        failure_exit("cannot unpack a message: Open MPI's convertor has failed");
}

// It overruns its stack, though, if that element is longer than 16 bytes.
static bool has_long_elements(const opal_datatype_t *type) {
    for (uint32_t used = type->bdt_used; used; used &= used - 1) {
        if (opal_datatype_basicDatatypes[__builtin_ctz(used)]->size > 16) return true;
    }
    return false;
}

// For those, the convertor only lists the runs of bytes.
static void unpack_by_runs(void *data, size_t offset UNUSED, const void *bytes, size_t length) {
    struct packer *packer = data;
    struct iovec *run = &packer->run;
    for (size_t done = 0, taken; done < length; done += taken) {
        if (run->iov_len == 0) opal_convertor_raw(&packer->convertor, run, &(uint32_t){1}, &(size_t){0});
        taken = run->iov_len < length - done ? run->iov_len : length - done;
        if (!(packer->convertor.flags & SERIES_DEVICE_MEMORY))
            memcpy(run->iov_base, (const char *)bytes + done, taken);
        else if (series_copy_with_device(run->iov_base, (const char *)bytes + done, taken) != OPAL_SUCCESS)
            failure_exit("cannot copy a message to a device");
        *run = (struct iovec){(char *)run->iov_base + taken, run->iov_len - taken};
    }
}

static struct packer *make_packer(const void *buffer, size_t count, ompi_datatype_t *type,
                                  enum direction direction) {
    struct packer *packer = malloc(sizeof *packer);
    if (!packer) failure_exit("cannot pack a message: out of memory");
    OBJ_RETAIN(type);
    packer->type = type;
    packer->spill_offset = packer->spill_length = packer->run.iov_len = 0;
    opal_convertor_t *convertor = &packer->convertor;
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    if (direction == SENDING)
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &type->super, count, buffer, 0, convertor);
    else
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &type->super, count, buffer, 0, convertor);
    return packer;
}

void datatype_free_packer(struct packer *packer) {
    OBJ_DESTRUCT(&packer->convertor);
    OBJ_RELEASE(packer->type);
    free(packer);
}

// Fills in a strided layout, if the data is blocks of one length that are evenly spaced.
static bool find_stride(struct data *data, const void *buffer, size_t count, const opal_datatype_t *type) {
    ptrdiff_t extent = type->ub - type->lb, stride = extent;
    size_t block = type->size;
    if (!(type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS)) {
        // A commit reduces a vector, however it was made, to one entry.
        if (type->opt_desc.used != 1) return false;
        const ddt_elem_desc_t *blocks = &type->opt_desc.desc->elem;
        if (count > 1 && extent != (ptrdiff_t)blocks->count * blocks->extent) return false;
        block /= blocks->count;
        stride = blocks->extent;
        data->start = (void *)((uintptr_t)buffer + blocks->disp);
    }
    data->storage = (cw_layout){sizeof(cw_layout), CW_LAYOUT_STRIDED, .block = block, .stride = stride};
    return true;
}

void datatype_describe_layout(struct data *data, const void *buffer, size_t count, ompi_datatype_t *type,
                              enum direction direction) {
    data->layout = &data->storage;
    if (!series_is_on_device(data->start) && find_stride(data, buffer, count, &type->super)) return;
    data->start = data->packer = make_packer(buffer, count, type, direction);
    data->storage = (cw_layout){sizeof(cw_layout), CW_LAYOUT_PACKED, .pack = pack,
                                .unpack = has_long_elements(&type->super) ? unpack_by_runs : unpack};
}

void datatype_pack(const void *buffer, size_t count, ompi_datatype_t *type, void *packed) {
    struct packer *packer = make_packer(buffer, count, type, SENDING);
    advance(packer, packed, count * type->super.size);
    datatype_free_packer(packer);
}

void datatype_unpack(void *buffer, size_t count, ompi_datatype_t *type, const void *packed) {
    struct packer *packer = make_packer(buffer, count, type, RECEIVING);
    unpack(packer, 0, packed, count * type->super.size);
    datatype_free_packer(packer);
}
