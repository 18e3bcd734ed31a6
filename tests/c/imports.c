// Imported keys: the same results as by key on every kind of memory, and a pointer where that is mapped.

#include "job.h"

static cw_remote import(const struct regions *regions) {
    cw_remote remote = {.size = sizeof remote};
    OK(cw_import(context, next_rank, regions->next.key, &remote));
    EXPECT(remote.id && remote.base == remote_at(regions, 0) && remote.length == regions->next.length);
    return remote;
}

// The failure of a call, or else of the flush after it.
static cw_status flushed(cw_status status) { return status < 0 ? status : cw_flush(context, next_rank); }

static void puts_gets_and_atomics_of_any_size_arrive_and_count(enum memory memory) {
    static unsigned char bytes[LARGE];
    struct regions regions = expose(memory, 8 + LARGE, CW_REGION_ALL_RIGHTS | CW_REGION_COUNTED);
    cw_remote remote = import(&regions);
    const size_t lengths[] = {0, 1, 8, 1000, LARGE};
    for (uint64_t i = 0, old; i < sizeof lengths / sizeof *lengths; i++) {
        fill(bytes, lengths[i]);
        STARTS(cw_remote_put(context, remote.id, remote.base + 8, bytes, lengths[i], CW_SEND_MORE, NULL));
        OK(cw_wait_counts(context, regions.own.id, 0, i + 1, CW_FOREVER));
        EXPECT(is_from(previous_rank, (char *)regions.own.base + 8, lengths[i]));
        OK(cw_sync(context));

        memset(bytes, 0, lengths[i]);
        cw_atomic_request add = increment_at(&regions, 0);
        add.key = NULL, add.result = &old;
        STARTS(cw_remote_get(context, remote.id, remote.base + 8, bytes, lengths[i], 0, NULL));
        STARTS(cw_remote_atomic(context, remote.id, &add, NULL));
        OK(cw_sync(context));
        EXPECT(is_from(rank, bytes, lengths[i]) && old == i);
    }
    OK(cw_release(context, remote.id));
    withdraw(&regions);
}

static void the_bounds_and_the_rights_hold(enum memory memory) {
    struct regions regions = expose(memory, 16, CW_REGION_READ);
    cw_remote remote = import(&regions);
    cw_atomic_request add = increment_at(&regions, 0);
    uint64_t word = 1;
    EXPECT(!remote.pointer);
    EXPECT_STATUS(cw_remote_put(context, remote.id, remote.base, &word, 8, 0, NULL), CW_ERROR_ACCESS);
    EXPECT_STATUS(cw_remote_atomic(context, remote.id, &add, NULL), CW_ERROR_ACCESS);
    EXPECT_STATUS(cw_remote_get(context, remote.id, remote.base + 9, &word, 8, 0, NULL), CW_ERROR_ACCESS);
    EXPECT_STATUS(cw_remote_get(context, remote.id, remote.base - 1, &word, 8, 0, NULL), CW_ERROR_ACCESS);
    REFUSED(cw_remote_get(context, remote.id, remote.base, NULL, 8, 0, NULL), "`local`");
    OK(cw_release(context, remote.id));
    REFUSED(cw_remote_get(context, remote.id, remote.base, &word, 8, 0, NULL), "not an import");
    REFUSED(cw_release(context, remote.id), "not an import");
    REFUSED(cw_import(context, next_rank, NULL, &remote), "`key`");
    OK(cw_sync(context));
    EXPECT(word == 1 && is_zero(regions.own.base, 16));
    withdraw(&regions);
}

static void a_stale_import_fails_and_its_pointer_reaches_no_later_region(void) {
    struct regions first = expose(ALLOCATED, 64, CW_REGION_ALL_RIGHTS);
    cw_remote remote = import(&first);
    uint64_t word = 1;
    EXPECT(!remote.pointer == (is_emulating() || (is_on_network() && ranks > 1)));
    if (remote.pointer) fill(remote.pointer, 64);
    OK(cw_sync(context));
    EXPECT(!remote.pointer || is_from(previous_rank, first.own.base, 64));
    withdraw(&first);

    struct regions second = expose(ALLOCATED, 64, CW_REGION_ALL_RIGHTS);
    if (remote.pointer) fill(remote.pointer, 64);
    EXPECT_STATUS(flushed(cw_remote_put(context, remote.id, remote.base, &word, 8, 0, NULL)), CW_ERROR_ACCESS);
    OK(cw_sync(context));
    EXPECT(is_zero(second.own.base, 64));
    OK(cw_release(context, remote.id));
    withdraw(&second);
}

int main(void) {
    join_job();
    ON_EACH_MEMORY(puts_gets_and_atomics_of_any_size_arrive_and_count);
    ON_EACH_MEMORY(the_bounds_and_the_rights_hold);
    a_stale_import_fails_and_its_pointer_reaches_no_later_region();
    leave_job();
}
