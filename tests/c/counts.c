// The counts of puts and gets, and the waits that need no barrier.

#define _POSIX_C_SOURCE 200809L

#include "job.h"

enum { COUNTED = CW_REGION_ALL_RIGHTS | CW_REGION_COUNTED };

struct counts {
    uint64_t sent, received;
};

static struct counts counts_of(uint64_t region) {
    struct counts counts;
    OK(cw_counts(context, region, &counts.sent, &counts.received));
    return counts;
}

static int has_counts(uint64_t region, uint64_t sent, uint64_t received) {
    struct counts counts = counts_of(region);
    return counts.sent == sent && counts.received == received;
}

static void each_transfer_counts_once_and_the_total_outlives_its_regions(enum memory memory) {
    struct counts before = counts_of(0);
    struct regions home = expose(memory, LARGE, COUNTED), away = expose(memory, 8 + LARGE, COUNTED);
    cw_transfer transfer = transfer_at(&away, 8, home.own.base, LARGE);
    transfer.local_region = home.own.id;
    fill(home.own.base, LARGE);
    STARTS(cw_put(context, &transfer, NULL));
    OK(cw_wait_counts(context, away.own.id, 0, 1, CW_FOREVER));
    EXPECT(is_from(previous_rank, (char *)away.own.base + 8, LARGE));
    OK(cw_wait_counts(context, home.own.id, 1, 0, CW_FOREVER));
    OK(cw_sync(context));
    EXPECT(has_counts(home.own.id, 1, 0) && has_counts(away.own.id, 0, 1));

    memset(home.own.base, 0, LARGE);
    STARTS(cw_get(context, &transfer, NULL));
    OK(cw_wait_counts(context, home.own.id, 1, 1, CW_FOREVER));
    EXPECT(is_from(rank, home.own.base, LARGE));
    OK(cw_barrier(context));

    cw_atomic_request add = increment_at(&away, 0);
    STARTS(cw_atomic(context, &add, NULL));
    transfer.length = 0;
    STARTS(cw_put_signal(context, &transfer, add.remote, CW_ATOMIC_ADD, 1, NULL));
    OK(cw_sync(context));
    EXPECT(has_counts(home.own.id, 2, 1) && has_counts(away.own.id, 0, 2));
    withdraw(&home);
    withdraw(&away);
    EXPECT(has_counts(0, before.sent + 2, before.received + 3));
}

static void a_flushed_region_has_reached_its_targets(enum memory memory) {
    struct regions home = expose(memory, LARGE, 0), away = expose(memory, LARGE, COUNTED);
    cw_transfer put = transfer_at(&away, 0, home.own.base, LARGE);
    put.local_region = home.own.id;
    fill(home.own.base, LARGE);
    STARTS(cw_put(context, &put, NULL));
    OK(cw_flush_region(context, home.own.id));
    OK(cw_barrier(context));
    EXPECT(has_counts(away.own.id, 0, 1) && is_from(previous_rank, away.own.base, LARGE));
    withdraw(&home);
    withdraw(&away);
}

static void reading_counts_takes_nothing_in_and_a_flush_of_what_was_received_takes_all(void) {
    enum { PUTS = 3 };
    struct pair pair;
    uint64_t words[PUTS] = {0}, one = 1, sent, received;
    cw_region region = {.size = sizeof region};
    WITHOUT_HELPER(open_pair(&pair, 0));
    OK(cw_register(pair.receiver, words, sizeof words, COUNTED, &region));
    for (size_t i = 0; i < PUTS; i++) {
        cw_transfer put = {sizeof put, pair.peer, 0, region.key, (uintptr_t)&words[i], &one, sizeof one, 0};
        OK(cw_put(pair.sender, &put, NULL));
    }
    OK(cw_counts(pair.receiver, region.id, &sent, &received));
    EXPECT(received == 0 && words[0] == 0);
    OK(cw_flush_received(pair.receiver));
    OK(cw_counts(pair.receiver, region.id, &sent, &received));
    EXPECT(received == PUTS && words[PUTS - 1] == 1);
    close_pair(&pair);
}

static void counts_that_cannot_come_are_an_error(void) {
    struct regions counted = expose(ALLOCATED, 8, COUNTED), plain = expose(ALLOCATED, 8, CW_REGION_WRITE);
    uint64_t count;
    EXPECT_STATUS(cw_wait_counts(context, counted.own.id, 1, 0, MILLISECOND), CW_ERROR_TIMED_OUT);
    EXPECT_STATUS(cw_wait_counts(context, counted.own.id, 0, 1, 0), CW_ERROR_TIMED_OUT);
    REFUSED(cw_counts(context, plain.own.id, &count, &count), "keeps no counts");
    REFUSED(cw_wait_counts(context, plain.own.id, 0, 1, CW_FOREVER), "keeps no counts");
    REFUSED(cw_counts(context, 0, NULL, &count), "`sent` is a null pointer");
    REFUSED(cw_counts(context, 0, &count, NULL), "`received` is a null pointer");
    withdraw(&counted);
    withdraw(&plain);
}

int main(void) {
    join_job();
    ON_EACH_MEMORY(each_transfer_counts_once_and_the_total_outlives_its_regions);
    ON_EACH_MEMORY(a_flushed_region_has_reached_its_targets);
    // On a network a put may not have arrived when its call returns.
    if (!is_on_network()) reading_counts_takes_nothing_in_and_a_flush_of_what_was_received_takes_all();
    counts_that_cannot_come_are_an_error();
    leave_job();
}
