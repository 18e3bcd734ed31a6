// Stages device memory in host memory, for the length of one put or get.

#include "device.h"

#include <stdlib.h>

#include "completion.h"

struct stage {
    cw_completion completion;
    void *device;
    size_t length;
    uint8_t bytes[];
};

atomic_size_t device_gets;

// Makes a stage for `transfer`, and points that at it.
static struct stage *stage_for(cw_transfer *transfer, const cw_completion *completion) {
    struct stage *stage = malloc(sizeof *stage + transfer->length);
    if (!stage) failure_exit("cannot stage %zu bytes of device memory: out of memory", transfer->length);
    *stage = (struct stage){*completion, transfer->local, transfer->length};
    transfer->local = stage->bytes;
    return stage;
}

static void copy(void *to, const void *from, size_t length) {
    int result = series_copy_with_device(to, from, length);
    if (result != OPAL_SUCCESS) failure_exit("cannot copy device memory: error %d from Open MPI", result);
}

static void end_get(struct stage *stage, cw_status status) {
    if (status == CW_OK && context) copy(stage->device, stage->bytes, stage->length);
    device_gets--;
}

static void on_put(cw_context *from, cw_status status, void *const *state) {
    struct stage *stage = state[0];
    completion_run(from, status, stage->completion.state);
    free(stage);
}

static void on_got(cw_context *from, cw_status status, void *const *state) {
    struct stage *stage = state[0];
    end_get(stage, status);
    completion_run(from, status, stage->completion.state);
    free(stage);
}

cw_status device_put(const cw_transfer *transfer, const cw_completion *completion) {
    cw_transfer staged = *transfer;
    struct stage *stage = stage_for(&staged, completion);
    copy(stage->bytes, stage->device, stage->length);
    cw_status status = cw_put(context, &staged, &(cw_completion){sizeof *completion, on_put, {stage}});
    if (status != CW_QUEUED) free(stage);
    return status;
}

cw_status device_get(const cw_transfer *transfer, const cw_completion *completion) {
    cw_transfer staged = *transfer;
    struct stage *stage = stage_for(&staged, completion);
    device_gets++;
    cw_status status = cw_get(context, &staged, &(cw_completion){sizeof *completion, on_got, {stage}});
    if (status != CW_QUEUED) {
        end_get(stage, status);
        free(stage);
    }
    return status;
}
