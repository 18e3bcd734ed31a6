#include "buffer.h"

#include <stdlib.h>

#include "common/failure.h"

struct stage {
    // The program may free it before a non-blocking collective ends.
    ompi_datatype_t *type;
    uint8_t *bytes;
    // The bytes are these runs of elements, end to end.
    int run_count;
    struct run {
        void *address;
        size_t count;
    } runs[];
};

static void *element_at(buffer_t buffer, ptrdiff_t index) {
    const opal_datatype_t *type = &buffer.type->super;
    return (void *)((uintptr_t)buffer.address + (uintptr_t)(index * (type->ub - type->lb)));
}

static stage_t *stage_create(ompi_datatype_t *type, int run_count, size_t length) {
    stage_t *stage = malloc(sizeof *stage + (size_t)run_count * sizeof *stage->runs + length);
    if (!stage) failure_exit("cannot pack %zu bytes for a collective: out of memory", length);
    *stage = (stage_t){type, (uint8_t *)&stage->runs[run_count], run_count};
    OBJ_RETAIN(type);
    return stage;
}

// Sets the extents end to end, and returns their sum.
static size_t line_up(buffer_t buffer, cw_extent *extents) {
    size_t offset = 0;
    for (int part = 0; part < buffer.parts; part++) {
        extents[part] = (cw_extent){offset, (size_t)buffer.counts[part] * buffer.type->super.size};
        offset += extents[part].length;
    }
    return offset;
}

// Displacements may be negative, and that of an empty part may be anything.
static int lowest_displacement(buffer_t buffer) {
    int lowest = INT_MAX;
    for (int part = 0; part < buffer.parts; part++) {
        if (buffer.counts[part] && buffer.displacements[part] < lowest) lowest = buffer.displacements[part];
    }
    return lowest;
}

exposure_t buffer_expose_varying(const void *address, ompi_datatype_t *type, int parts, const int *counts,
                                 const int *displacements, cw_extent *extents) {
    const buffer_t buffer = {address, type, parts, 0, counts, displacements};
    size_t length = line_up(buffer, extents), size = type->super.size;
    if (!length) return (exposure_t){NULL, NULL};

    ptrdiff_t lowest = displacements ? lowest_displacement(buffer) : 0;
    buffer_t from_lowest = buffer;
    from_lowest.address = element_at(buffer, lowest);
    if (buffer_is_plain(from_lowest)) {
        for (int part = 0; displacements && part < parts; part++)
            extents[part].offset = extents[part].length ? (size_t)(displacements[part] - lowest) * size : 0;
        return (exposure_t){buffer_start(from_lowest), NULL};
    }

    stage_t *stage = stage_create(type, parts, length);
    for (int part = 0; part < parts; part++) {
        ptrdiff_t index = displacements ? displacements[part] : (ptrdiff_t)(extents[part].offset / size);
        stage->runs[part] = (struct run){element_at(buffer, index), (size_t)counts[part]};
    }
    return (exposure_t){stage->bytes, stage};
}

exposure_t buffer_expose_staged(const void *address, ompi_datatype_t *type, size_t count) {
    size_t length = count * type->super.size;
    if (!length) return (exposure_t){NULL, NULL};
    stage_t *stage = stage_create(type, 1, length);
    stage->runs[0] = (struct run){(void *)address, count};
    return (exposure_t){stage->bytes, stage};
}

static void convert(stage_t *stage, enum direction direction) {
    uint8_t *bytes = stage->bytes;
    for (const struct run *run = stage->runs; run < stage->runs + stage->run_count; run++) {
        if (!run->count) continue;
        if (direction == SENDING)
            datatype_pack(run->address, run->count, stage->type, bytes);
        else
            datatype_unpack(run->address, run->count, stage->type, bytes);
        bytes += run->count * stage->type->super.size;
    }
}

void stage_fill(stage_t *stage) { convert(stage, SENDING); }

void stage_drain(stage_t *stage) { convert(stage, RECEIVING); }

void stage_free(stage_t *stage) {
    OBJ_RELEASE(stage->type);
    free(stage);
}
