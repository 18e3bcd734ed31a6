// What collectives cost each rank of a large job, by the library's counters.

#include "../c/expect.h"

enum { WORDS = 1 << 17 };

static cw_context *context;

static uint64_t counter(const char *name) {
    uint64_t value;
    OK(cw_counter(context, name, &value));
    return value;
}

static size_t shared_kib(void) {
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, "RssShmem: %zu", &kib) != 1) {}
    fclose(status);
    return kib;
}

// Returns by how much a counter grows in one collective.
static uint64_t cost(const char *name, cw_group group, uint32_t kind, double *input, double *output, size_t words) {
    uint64_t before = counter(name);
    cw_collective collective = {.size = sizeof collective, .kind = kind, .input = input, .output = output,
                                .length = 8 * words, .operation = CW_OP_SUM, .type = CW_TYPE_F64};
    OK(cw_collect_and_wait(context, group, &collective));
    return counter(name) - before;
}

int main(void) {
    static double input[WORDS], output[WORDS];
    OK(cw_join(NULL, 0, &context));
    size_t ranks = cw_size(context), logarithm = 0;
    while (1u << logarithm < ranks) logarithm++;
    for (size_t i = 0; i < WORDS; i++) input[i] = i;

    for (uint32_t kind = CW_BARRIER; kind <= CW_ALLTOALL; kind++)
        EXPECT(cost("collective.chunks", CW_JOB, kind, input, output, 1) <= 2 * logarithm);

    // The first groups warm the streams that the later ones use.
    size_t before = 0, groups = 4 + 512 / ranks;
    for (uint64_t id = 0; id < 2 * groups; id++) {
        cw_group group;
        OK(cw_group_create(context, NULL, 0, id, &group));
        cost("collective.chunks", group, CW_ALLREDUCE, input, output, 1);
        if (id + 1 == groups) before = shared_kib();
    }
    EXPECT(shared_kib() <= before + 4 * groups * ranks);

    uint64_t bytes = cost("collective.bytes", CW_JOB, CW_ALLREDUCE, input, output, WORDS);
    for (size_t i = 0; i < WORDS; i++) EXPECT(output[i] == (double)(i * ranks));
    EXPECT(bytes <= 2.1 * sizeof input);
    OK(cw_close(context));
}
