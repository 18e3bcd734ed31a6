// Put and get, signals, and their order and completion.

#include "job.h"

static char local[LARGE];

static void exactly_the_named_bytes_go_there_and_back(enum memory memory) {
    const size_t lengths[] = {0, 1, 100, 40000, LARGE - 4};
    struct regions regions = expose(memory, LARGE, CW_REGION_ALL_RIGHTS);
    const char *own = regions.own.base;
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        size_t length = lengths[i];
        struct outcome outcome;
        cw_completion done = recording(&outcome);
        cw_transfer transfer = transfer_at(&regions, 3, local, length);
        transfer.flags = CW_REMOTE;
        fill(local, length + 1);
        OK(ending(cw_put(context, &transfer, &done), &outcome));
        OK(cw_barrier(context));
        EXPECT(is_zero(own, 3) && is_from(previous_rank, own + 3, length) && own[3 + length] == 0);
        memset(local, 'x', length + 1);
        done = recording(&outcome);
        OK(ending(cw_get(context, &transfer, &done), &outcome));
        EXPECT(is_from(rank, local, length) && local[length] == 'x');
        OK(cw_barrier(context));
    }
    withdraw(&regions);
}

static void the_source_is_free_after_a_flush_of_what_was_sent(enum memory memory) {
    struct regions regions = expose(memory, LARGE, CW_REGION_WRITE);
    cw_transfer put = transfer_at(&regions, 0, local, LARGE);
    fill(local, LARGE);
    STARTS(cw_put(context, &put, NULL));
    OK(cw_flush_sent(context));
    memset(local, 0, LARGE);
    OK(cw_flush(context, CW_ALL_PEERS));
    OK(cw_barrier(context));
    EXPECT(is_from(previous_rank, regions.own.base, LARGE));
    withdraw(&regions);
}

static void a_small_put_does_not_overtake_a_large_one_across_a_fence(enum memory memory) {
    struct regions regions = expose(memory, LARGE, CW_REGION_WRITE);
    const char *own = regions.own.base;
    cw_transfer large = transfer_at(&regions, 0, local, LARGE), small = transfer_at(&regions, LARGE - 4, "last", 4);
    fill(local, LARGE);
    STARTS(cw_put(context, &large, NULL));
    OK(cw_fence(context, rank % 2 ? next_rank : CW_ALL_PEERS));
    STARTS(cw_put(context, &small, NULL));
    OK(cw_sync(context));
    EXPECT(is_from(previous_rank, own, LARGE - 4) && !memcmp(own + LARGE - 4, "last", 4));
    withdraw(&regions);
}

static void a_target_that_sees_the_signal_sees_the_data(enum memory memory) {
    struct regions regions = expose(memory, 8 + LARGE, CW_REGION_ALL_RIGHTS);
    uint64_t *signal = regions.own.base;
    struct outcome outcome;
    cw_completion done = recording(&outcome);
    cw_transfer put = transfer_at(&regions, 8, local, LARGE);
    fill(local, LARGE);
    OK(ending(cw_put_signal(context, &put, remote_at(&regions, 0), CW_ATOMIC_SWAP, 40, &done), &outcome));
    OK(cw_wait_word(context, signal, CW_COMPARE_GE, 40, CW_FOREVER));
    EXPECT(is_from(previous_rank, signal + 1, LARGE));
    put.length = 0;
    STARTS(cw_put_signal(context, &put, remote_at(&regions, 0), CW_ATOMIC_ADD, 2, NULL));
    OK(cw_wait_word(context, signal, CW_COMPARE_EQ, 42, CW_FOREVER));
    withdraw(&regions);
}

static void a_signal_may_lie_in_another_region(enum memory memory) {
    struct regions data = expose(memory, LARGE, CW_REGION_WRITE), flag = expose(ALLOCATED, 8, CW_REGION_ATOMIC);
    cw_transfer put = transfer_at(&data, 0, local, LARGE);
    uint64_t word = remote_at(&flag, 0);
    fill(local, LARGE);
    REFUSED(cw_put_signal_in(context, &put, NULL, word, CW_ATOMIC_ADD, 1, NULL), "`signal_key` is a null pointer");
    FAILS(cw_put_signal_in(context, &put, flag.next.key, word + 8, CW_ATOMIC_ADD, 1, NULL), CW_ERROR_ACCESS, "outside");
    if (ranks > 1)
        FAILS(cw_put_signal_in(context, &put, flag.own.key, word, CW_ATOMIC_ADD, 1, NULL), CW_ERROR_ADDRESS, "not for");
    OK(cw_sync(context));
    EXPECT(is_zero(data.own.base, LARGE));
    OK(cw_barrier(context));
    STARTS(cw_put_signal_in(context, &put, flag.next.key, word, CW_ATOMIC_ADD, 3, NULL));
    OK(cw_wait_word(context, flag.own.base, CW_COMPARE_EQ, 3, CW_FOREVER));
    EXPECT(is_from(previous_rank, data.own.base, LARGE));
    withdraw(&data);
    withdraw(&flag);
}

static void a_blocking_put_frees_its_source_and_a_blocking_get_has_its_data(enum memory memory) {
    struct regions regions = expose(memory, LARGE, CW_REGION_ALL_RIGHTS);
    for (size_t length = 8; length <= LARGE; length *= 256) {
        cw_transfer transfer = transfer_at(&regions, 0, local, length);
        fill(local, length);
        OK(cw_put_and_wait(context, &transfer));
        memset(local, 0, length);
        OK(cw_fence(context, next_rank));
        OK(cw_get_and_wait(context, &transfer));
        EXPECT(is_from(rank, local, length));
    }
    withdraw(&regions);
}

static void only_memory_that_needs_no_help_is_native(void) {
    struct regions mapped = expose(ALLOCATED, 8, CW_REGION_READ), heap = expose(REGISTERED, 8, CW_REGION_READ);
    int any = !is_emulating() && (ranks == 1 || is_on("ofi")), maps = !is_emulating() && !is_on_network();
    EXPECT_STATUS(cw_transfer_is_native(context, next_rank, mapped.next.key), any || maps);
    EXPECT_STATUS(cw_transfer_is_native(context, next_rank, heap.next.key), any);
    REFUSED(cw_transfer_is_native(context, next_rank, NULL), "`key` is a null pointer");
    REFUSED(cw_transfer_is_native(context, 99, heap.next.key), "peer 99");
    withdraw(&mapped);
    withdraw(&heap);
}

// Every call that takes a transfer refuses `good` once `change` is made to its copy, `bad`.
#define ALL_FAIL(change, status, cause)                                                            \
    do {                                                                                           \
        cw_transfer bad = good;                                                                    \
        change;                                                                                    \
        FAILS(cw_put(context, &bad, &done), status, cause);                                        \
        FAILS(cw_get(context, &bad, &done), status, cause);                                        \
        FAILS(cw_put_and_wait(context, &bad), status, cause);                                      \
        FAILS(cw_get_and_wait(context, &bad), status, cause);                                      \
        FAILS(cw_put_layout(context, 0, &bad, NULL, NULL, &done), status, cause);                  \
        FAILS(cw_get_layout(context, 0, &bad, NULL, NULL, &done), status, cause);                  \
        FAILS(cw_put_signal(context, &bad, good.remote, CW_ATOMIC_ADD, 1, &done), status, cause); \
    } while (0)

static void a_bad_transfer_changes_nothing(enum memory memory) {
    struct regions regions = expose(memory, 64, CW_REGION_ALL_RIGHTS);
    struct outcome unused;
    cw_completion done = recording(&unused), unsized = {0};
    const cw_transfer good = transfer_at(&regions, 8, local, 16);
    fill(local, 64);
    ALL_FAIL(bad.size = 8, CW_ERROR_INVALID, "`transfer->size` is 8");
    ALL_FAIL(bad.peer = 99, CW_ERROR_INVALID, "peer 99");
    ALL_FAIL(bad.flags = 0x100, CW_ERROR_INVALID, "`flags` has the bits 0x100");
    ALL_FAIL(bad.key = NULL, CW_ERROR_INVALID, "`key` is a null pointer");
    ALL_FAIL(bad.local = NULL, CW_ERROR_INVALID, "`local` is a null pointer");
    ALL_FAIL(bad.length = SIZE_MAX, CW_ERROR_INVALID, "impossible length");
    ALL_FAIL(bad.local_region = UINT64_MAX, CW_ERROR_INVALID, "is not registered");
    ALL_FAIL(bad.local_region = regions.own.id, CW_ERROR_ACCESS, "not within the local region");
    ALL_FAIL(bad.length = 57, CW_ERROR_ACCESS, "outside the region");
    ALL_FAIL(bad.remote -= 9, CW_ERROR_ACCESS, "outside the region");
    ALL_FAIL(bad.remote = UINT64_MAX - 7, CW_ERROR_ACCESS, "outside the region");
    REFUSED(cw_put(NULL, &good, NULL), "`context` is a null pointer");
    REFUSED(cw_put(context, NULL, NULL), "`transfer` is a null pointer");
    REFUSED(cw_get(context, NULL, NULL), "`transfer` is a null pointer");
    REFUSED(cw_put(context, &good, &unsized), "`completion->size` is 0");
    REFUSED(cw_get(context, &good, &unsized), "`completion->size` is 0");
    REFUSED(cw_put_signal(context, &good, good.remote, 99, 1, &done), "`op` is 99");
    REFUSED(cw_put_signal(context, &good, good.remote, CW_ATOMIC_COMPARE_SWAP, 1, &done), "compare-and-swap");
    FAILS(cw_put_signal(context, &good, good.remote + 1, CW_ATOMIC_ADD, 1, &done), CW_ERROR_ACCESS, "misaligned");
    FAILS(cw_put_signal(context, &good, good.remote + 56, CW_ATOMIC_ADD, 1, &done), CW_ERROR_ACCESS, "outside");
    REFUSED(cw_fence(context, 99), "peer 99");
    REFUSED(cw_flush(context, 99), "peer 99");
    OK(cw_sync(context));
    EXPECT(unused.count == 0 && is_zero(regions.own.base, 64) && is_from(rank, local, 64));
    withdraw(&regions);
}

static void put_and_try_to_wait(void *arg) {
    struct regions *regions = arg;
    cw_transfer put = transfer_at(regions, 0, local, 64);
    STARTS(cw_put(context, &put, NULL));
    OK(cw_fence(context, next_rank));
    REFUSED(cw_put_and_wait(context, &put), "callback");
    REFUSED(cw_get_and_wait(context, &put), "callback");
    REFUSED(cw_flush(context, next_rank), "callback");
    REFUSED(cw_flush_received(context), "callback");
    REFUSED(cw_flush_region(context, regions->own.id), "callback");
    REFUSED(cw_sync(context), "callback");
    REFUSED(cw_wait_counts(context, 0, 0, 0, CW_FOREVER), "callback");
    REFUSED(cw_test_word(context, regions->own.base, CW_COMPARE_GE, 0), "callback");
    REFUSED(cw_wait_word(context, regions->own.base, CW_COMPARE_GE, 0, CW_FOREVER), "callback");
}

static void a_handler_may_put_but_not_wait(void) {
    struct regions regions = expose(REGISTERED, 64, CW_REGION_WRITE);
    fill(local, 64);
    in_handler(put_and_try_to_wait, &regions);
    OK(cw_sync(context));
    EXPECT(is_from(previous_rank, regions.own.base, 64));
    withdraw(&regions);
}

int main(void) {
    join_job();
    ON_EACH_MEMORY(exactly_the_named_bytes_go_there_and_back);
    ON_EACH_MEMORY(the_source_is_free_after_a_flush_of_what_was_sent);
    ON_EACH_MEMORY(a_small_put_does_not_overtake_a_large_one_across_a_fence);
    ON_EACH_MEMORY(a_target_that_sees_the_signal_sees_the_data);
    ON_EACH_MEMORY(a_signal_may_lie_in_another_region);
    ON_EACH_MEMORY(a_blocking_put_frees_its_source_and_a_blocking_get_has_its_data);
    only_memory_that_needs_no_help_is_native();
    ON_EACH_MEMORY(a_bad_transfer_changes_nothing);
    a_handler_may_put_but_not_wait();
    leave_job();
}
