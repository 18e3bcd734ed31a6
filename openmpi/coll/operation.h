// Runs one collective in the library: to its end, or as a request.

#ifndef COREWIRE_COLL_OPERATION_H
#define COREWIRE_COLL_OPERATION_H

#include "buffer.h"
#include "module.h"
#include "reduction.h"

// What is left to do when a collective has ended. Either may be null.
typedef struct {
    stage_t *input, *output;
} stages_t;

// Each of these returns an MPI error code.
int operation_wait(cw_group group, const cw_collective *collective, stages_t stages);
int operation_start(cw_group group, const cw_collective *collective, stages_t stages, ompi_communicator_t *comm,
                    ompi_request_t **request);
// For one whose two buffers have parts of different lengths.
__attribute__((cold)) int operation_refuse(cw_group group);

static inline int operation_skip(ompi_request_t **request) {
    if (request) *request = &ompi_request_empty;
    return OMPI_SUCCESS;
}

// One rank's arguments. If one buffer's address is MPI_IN_PLACE, the other is both.
typedef struct {
    uint32_t kind;
    int root;
    buffer_t input, output;
    reduction_t reduction;
} operation_t;

// It blocks if `request` is null. Each entry point has its own copy, in which most of the branches fold away.
static inline __attribute__((always_inline)) int operation_run(operation_t operation, ompi_communicator_t *comm,
                                                               ompi_request_t **request,
                                                               mca_coll_base_module_t *module) {
    const buffer_t input = operation.input, output = operation.output;
    bool is_varying = operation.kind & CW_VARYING;
    size_t input_length = buffer_part_length(input), output_length = buffer_part_length(output);
    size_t length = input_length ? input_length : output_length;
    // Open MPI has returned by now on the ranks whose count is 0, while others may have a type with no bytes.
    if (!length && !is_varying && operation.kind != CW_BARRIER) return operation_skip(request);

    sequence_kind_t kind = request ? NONBLOCKING : BLOCKING;
    const sequence_t *sequence = &((coll_module_t *)module)->sequences[kind];
    if (OPAL_UNLIKELY(!sequence->group)) coll_module_open((coll_module_t *)module, kind, comm);
    if (OPAL_UNLIKELY(!is_varying && input.parts && output.parts && input_length != output_length))
        return operation_refuse(sequence->group);

    cw_extent *input_extents = input.counts ? sequence->extents : NULL;
    cw_extent *output_extents = output.counts ? sequence->extents + ompi_comm_size(comm) : NULL;
    exposure_t from = buffer_expose(input, input_extents), to = buffer_expose(output, output_extents);
    stages_t stages = {from.stage, to.stage};
    if (input.address == MPI_IN_PLACE) {
        from = to;
    } else if (output.address == MPI_IN_PLACE) {
        to = from;
        output_extents = input_extents;
        input_extents = NULL;
    }
    if (from.stage) stage_fill(from.stage);

    const reduction_t reduction = operation.reduction;
    const cw_collective collective = {
        .size = sizeof collective,
        .kind = operation.kind,
        .root = (uint32_t)operation.root,
        .input = from.start,
        .output = to.start,
        .length = length,
        .input_extents = input_extents,
        .output_extents = output_extents,
        .operation = reduction.operation,
        .type = reduction.type,
        .element_size = reduction.function ? reduction.datatype->super.size : 0,
        .function = reduction.function,
        .argument = reduction.datatype,
    };
    return request ? operation_start(sequence->group, &collective, stages, comm, request)
                   : operation_wait(sequence->group, &collective, stages);
}

#endif
