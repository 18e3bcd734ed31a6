// A job of any size, in which every rank runs the same tests, on the memory of the next rank.

#ifndef JOB_H
#define JOB_H

#include "pair.h"

enum { MOST_RANKS = 8, MILLISECOND = 1000000 };

enum memory { ALLOCATED, REGISTERED };

// This rank's region, and the next rank's.
struct regions {
    cw_region own, next;
    // What was registered, if anything.
    void *heap;
};

static cw_context *context;
static cw_peer rank, ranks, next_rank, previous_rank;

// Runs `test` on each kind of memory.
#define ON_EACH_MEMORY(test) \
    for (enum memory memory = ALLOCATED; memory <= REGISTERED; memory++) test(memory)

static inline void join_job_with(uint32_t flags) {
    OK(cw_join(NULL, flags, &context));
    rank = cw_rank(context);
    ranks = cw_size(context);
    EXPECT(rank < ranks && ranks <= MOST_RANKS);
    next_rank = (rank + 1) % ranks;
    previous_rank = (rank + ranks - 1) % ranks;
}

static inline void join_job(void) { join_job_with(0); }

static inline void leave_job(void) {
    OK(cw_sync(context));
    OK(cw_close(context));
}

static inline int is_emulating(void) {
    const char *setting = getenv("COREWIRE_EMULATE");
    return setting && !strcmp(setting, "on");
}

static inline int has_ended(void *outcome) { return ((struct outcome *)outcome)->count; }

// The status that a call ends with: its own, or that of its one completion.
static inline cw_status ending(cw_status status, struct outcome *outcome) {
    EXPECT(outcome->count == 0);
    if (status != CW_QUEUED) return status;
    OK(cw_wait_until(context, has_ended, outcome, CW_FOREVER));
    EXPECT(outcome->count == 1);
    return outcome->status;
}

// Collective: shows each rank the region of the next.
static inline void swap_regions(struct regions *regions) {
    cw_region all[MOST_RANKS];
    size_t lengths[MOST_RANKS];
    for (size_t i = 0; i < MOST_RANKS; i++) lengths[i] = sizeof *all;
    OK(cw_allgatherv(context, NULL, ranks, &regions->own, sizeof *all, lengths, all));
    regions->next = all[next_rank];
}

// Collective: makes a zeroed region on each rank.
static inline struct regions expose(enum memory memory, size_t length, uint32_t flags) {
    struct regions regions = {.own.size = sizeof(cw_region)};
    if (memory == ALLOCATED) {
        OK(cw_allocate(context, length, flags, &regions.own));
    } else {
        EXPECT(regions.heap = calloc(length, 1));
        OK(cw_register(context, regions.heap, length, flags, &regions.own));
    }
    swap_regions(&regions);
    return regions;
}

// Collective: deregisters each rank's region, once no rank needs it.
static inline void withdraw(struct regions *regions) {
    struct outcome gone;
    cw_completion done = recording(&gone);
    OK(cw_sync(context));
    OK(ending(cw_deregister(context, regions->own.id, &done), &gone));
    free(regions->heap);
    OK(cw_barrier(context));
}

// The address of `offset` in the next rank's region.
static inline uint64_t remote_at(const struct regions *regions, size_t offset) {
    return (uintptr_t)regions->next.base + offset;
}

static inline cw_transfer transfer_at(const struct regions *regions, size_t offset, void *local, size_t length) {
    return (cw_transfer){sizeof(cw_transfer), next_rank, 0, regions->next.key, remote_at(regions, offset),
                         local, length, 0};
}

// An add of 1 to a 64-bit word.
static inline cw_atomic_request increment_at(const struct regions *regions, size_t offset) {
    static const uint64_t one = 1;
    return (cw_atomic_request){sizeof(cw_atomic_request), next_rank, 0, regions->next.key,
                               remote_at(regions, offset), CW_ATOMIC_ADD, CW_TYPE_U64, &one, NULL, NULL};
}

// Never 0, and different for each rank.
static inline unsigned char pattern(cw_peer author, size_t index) { return (index + 17 * author) % 251 + 1; }

static inline void fill(void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) ((unsigned char *)bytes)[i] = pattern(rank, i);
}

static inline int is_from(cw_peer author, const void *bytes, size_t length) {
    size_t i = 0;
    while (i < length && ((const unsigned char *)bytes)[i] == pattern(author, i)) i++;
    return i == length;
}

static inline int is_zero(const void *bytes, size_t length) {
    const unsigned char *start = bytes;
    return length == 0 || (start[0] == 0 && !memcmp(start, start + 1, length - 1));
}

struct errand {
    void (*run)(void *arg);
    void *arg;
    int done;
};

static inline void run_errand(cw_context *caller, const cw_message *message, void *arg) {
    struct errand *errand = arg;
    EXPECT(caller == context && message->peer == rank);
    errand->run(errand->arg);
    errand->done = 1;
}

// Calls `run` from inside a handler.
static inline void in_handler(void (*run)(void *arg), void *arg) {
    struct errand errand = {run, arg, 0};
    OK(cw_on_message(context, TAG, run_errand, &errand));
    OK(cw_send_and_wait(context, rank, TAG, NULL, 0, NULL, 0));
    while (!errand.done) EXPECT(cw_progress(context) >= 0);
    OK(cw_on_message(context, TAG, NULL, NULL));
}

#endif
