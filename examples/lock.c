// A lock built on compare-and-swap. It guards a total at rank 0, which every rank raises with a plain get and a
// plain put: without the lock, they would overwrite each other's work.
//
//     cargo build --release
//     cc -O2 examples/lock.c -Iinclude -Ltarget/release -lcorewire -Wl,-rpath,"$PWD/target/release"
//     target/release/corewire run -n 4 ./a.out

#define _POSIX_C_SOURCE 200809L

#include <corewire.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { HOME = 0, FREE = 0, TURNS = 200 };

// What the home rank keeps.
struct shared {
    // FREE, or the holder's rank plus 1.
    uint64_t holder;
    uint64_t total;
};

static cw_context *context;
static const void *key;
static uint64_t base;

static int32_t check(int32_t status) {
    if (status < 0) {
        fprintf(stderr, "lock: %s\n", cw_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

// Returns the holder that it found.
static uint64_t replace_holder(uint64_t expected, uint64_t holder) {
    uint64_t found;
    cw_atomic_request request = {
        .size = sizeof request,
        .peer = HOME,
        .key = key,
        .remote = base + offsetof(struct shared, holder),
        .op = CW_ATOMIC_COMPARE_SWAP,
        .type = CW_TYPE_U64,
        .operand = &holder,
        .expected = &expected,
        .result = &found,
    };
    while (check(cw_atomic(context, &request, NULL)) == CW_RETRY) check(cw_progress(context));
    check(cw_flush(context, HOME));
    return found;
}

static void lock(uint64_t self) {
    while (replace_holder(FREE, self) != FREE) {
        // The holder may need this rank to serve its operations, or may be waiting for this CPU.
        check(cw_progress(context));
        sched_yield();
    }
}

static void unlock(uint64_t self) {
    // The next holder must see all that this one wrote.
    check(cw_flush(context, HOME));
    if (replace_holder(self, FREE) != self) {
        fputs("lock: another rank took the lock while this one held it\n", stderr);
        exit(EXIT_FAILURE);
    }
}

static void raise_total(uint64_t self) {
    uint64_t total;
    cw_transfer transfer = {
        .size = sizeof transfer,
        .peer = HOME,
        .key = key,
        .remote = base + offsetof(struct shared, total),
        .local = &total,
        .length = sizeof total,
    };
    lock(self);
    while (check(cw_get(context, &transfer, NULL)) == CW_RETRY) check(cw_progress(context));
    check(cw_flush(context, HOME));
    total++;
    while (check(cw_put(context, &transfer, NULL)) == CW_RETRY) check(cw_progress(context));
    unlock(self);
}

int main(void) {
    check(cw_join(NULL, 0, &context));
    int rank = check(cw_rank(context)), ranks = check(cw_size(context));
    cw_window *window;
    size_t length = rank == HOME ? sizeof(struct shared) : 0;
    check(cw_window_allocate(context, NULL, ranks, length, CW_REGION_ALL_RIGHTS, &window));
    check(cw_window_member(context, window, HOME, &key, &base));

    for (int turn = 0; turn < TURNS; turn++) raise_total(rank + 1);
    check(cw_barrier(context));

    if (rank == HOME) {
        cw_region region = {.size = sizeof region};
        check(cw_window_region(context, window, &region));
        const struct shared *shared = region.base;
        printf("%d turns each, and the total is %" PRIu64 "\n", TURNS, shared->total);
    }
    check(cw_window_free(context, window));
    check(cw_close(context));
    return EXIT_SUCCESS;
}
