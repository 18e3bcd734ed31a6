// Regions: making and ending them, their rights, and their keys.

#include "job.h"

static void allocated_memory_is_zeroed_and_aligned_even_when_reused(void) {
    const size_t lengths[] = {0, 1, 4097, LARGE, 4097, 1};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        cw_region region = {.size = sizeof region};
        OK(cw_allocate(context, lengths[i], CW_REGION_ALL_RIGHTS, &region));
        EXPECT(region.id != 0 && region.length == lengths[i] && (uintptr_t)region.base % 64 == 0);
        EXPECT(is_zero(region.base, region.length));
        fill(region.base, region.length);
        OK(cw_deregister(context, region.id, NULL));
    }
}

static void registered_regions_may_overlap_and_keep_their_bytes(void) {
    char memory[100];
    cw_region whole = {.size = sizeof whole}, part = whole;
    fill(memory, sizeof memory);
    OK(cw_register(context, memory, sizeof memory, CW_REGION_READ, &whole));
    OK(cw_register(context, memory + 3, 10, CW_REGION_WRITE, &part));
    EXPECT(whole.id != part.id && whole.base == memory && part.base == memory + 3 && part.length == 10);
    OK(cw_deregister(context, whole.id, NULL));
    OK(cw_deregister(context, part.id, NULL));
    EXPECT(is_from(rank, memory, sizeof memory));
}

// It cannot see a write by another process or by a NIC.
static void valgrind_takes_memory_that_peers_may_write_for_initialised(void) {
    static volatile int zeroes;
    cw_region region = {.size = sizeof region};
    char *memory = malloc(64);
    OK(cw_register(context, memory, 64, CW_REGION_WRITE, &region));
    if (is_zero(region.base, 64)) zeroes++;
    OK(cw_deregister(context, region.id, NULL));
    free(memory);
}

static void bad_arguments_make_no_region(void) {
    char memory[8];
    cw_region region = {.size = sizeof region}, unsized = {0};
    REFUSED(cw_allocate(NULL, 8, 0, &region), "`context` is a null pointer");
    REFUSED(cw_allocate(context, 8, 0, NULL), "`region` is a null pointer");
    REFUSED(cw_allocate(context, 8, 0, &unsized), "`region->size` is 0");
    REFUSED(cw_allocate(context, 8, 1 << 20, &region), "`flags` has the bits 0x100000");
    EXPECT(cw_allocate(context, SIZE_MAX, 0, &region) < 0 && strstr(cw_last_error(), "18446744073709551615"));
    REFUSED(cw_register(context, NULL, 8, 0, &region), "`memory` is a null pointer");
    REFUSED(cw_register(context, memory, SIZE_MAX, 0, &region), "impossible length");
    REFUSED(cw_register(context, memory, 8, 1 << 20, &region), "`flags` has the bits 0x100000");
    REFUSED(cw_register(context, memory, 8, 0, &unsized), "`region->size` is 0");
    EXPECT(region.id == 0 && unsized.id == 0);
}

static void a_stale_id_does_not_name_a_later_region(void) {
    cw_region first = {.size = sizeof first}, second = first;
    cw_completion unsized = {0};
    uint64_t sent, received;
    OK(cw_allocate(context, 8, CW_REGION_COUNTED, &first));
    OK(cw_deregister(context, first.id, NULL));
    OK(cw_allocate(context, 8, CW_REGION_COUNTED, &second));
    const uint64_t wrong[] = {first.id, UINT64_MAX, second.id ^ (1ull << 32)};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        REFUSED(cw_deregister(context, wrong[i], NULL), "is not registered");
        REFUSED(cw_counts(context, wrong[i], &sent, &received), "is not registered");
        REFUSED(cw_wait_counts(context, wrong[i], 1, 1, CW_FOREVER), "is not registered");
        REFUSED(cw_flush_region(context, wrong[i]), "is not registered");
    }
    REFUSED(cw_deregister(context, 0, NULL), "is not registered");
    REFUSED(cw_deregister(context, second.id, &unsized), "`completion->size` is 0");
    OK(cw_deregister(context, second.id, NULL));
}

static void each_right_permits_only_its_own_access(enum memory memory) {
    for (uint32_t right = CW_REGION_READ; right <= CW_REGION_ATOMIC; right *= 2) {
        struct regions regions = expose(memory, 16, right);
        uint64_t word = 7, *own = regions.own.base;
        cw_transfer transfer = transfer_at(&regions, 0, &word, 8);
        cw_atomic_request add = increment_at(&regions, 8);
        if (right == CW_REGION_READ) STARTS(cw_get(context, &transfer, NULL));
        else FAILS(cw_get(context, &transfer, NULL), CW_ERROR_ACCESS, "READ");
        if (right == CW_REGION_WRITE) STARTS(cw_put(context, &transfer, NULL));
        else FAILS(cw_put(context, &transfer, NULL), CW_ERROR_ACCESS, "WRITE");
        if (right == CW_REGION_ATOMIC) STARTS(cw_atomic(context, &add, NULL));
        else FAILS(cw_atomic(context, &add, NULL), CW_ERROR_ACCESS, "ATOMIC");
        OK(cw_sync(context));
        EXPECT(word == (right == CW_REGION_READ ? 0 : 7));
        EXPECT(own[0] == (right == CW_REGION_WRITE ? 7 : 0) && own[1] == (right == CW_REGION_ATOMIC));
        withdraw(&regions);
    }
}

static void a_key_works_at_any_alignment_but_not_with_any_byte_changed(void) {
    struct regions regions = expose(ALLOCATED, 8, CW_REGION_ALL_RIGHTS);
    uint8_t copy[1 + CW_KEY_SIZE], *key = memcpy(copy + 1, regions.next.key, CW_KEY_SIZE);
    uint64_t word = 7;
    cw_transfer transfer = transfer_at(&regions, 0, &word, 8);
    cw_atomic_request add = increment_at(&regions, 0);
    transfer.key = add.key = key;
    for (size_t i = 0; i < CW_KEY_SIZE; i++) {
        key[i] ^= 0x10;
        FAILS(cw_put(context, &transfer, NULL), CW_ERROR_ADDRESS, "the key is corrupt");
        FAILS(cw_get(context, &transfer, NULL), CW_ERROR_ADDRESS, "the key is corrupt");
        FAILS(cw_atomic(context, &add, NULL), CW_ERROR_ADDRESS, "the key is corrupt");
        FAILS(cw_transfer_is_native(context, next_rank, key), CW_ERROR_ADDRESS, "the key is corrupt");
        key[i] ^= 0x10;
    }
    STARTS(cw_atomic(context, &add, NULL));
    transfer.key = regions.own.key;
    if (ranks > 1) FAILS(cw_put(context, &transfer, NULL), CW_ERROR_ADDRESS, "is not for a region of");
    OK(cw_sync(context));
    EXPECT(word == 7 && *(uint64_t *)regions.own.base == 1);
    withdraw(&regions);
}

static void a_stale_key_fails_at_the_origin_and_reaches_no_later_region(enum memory memory) {
    static char local[LARGE];
    struct regions stale = expose(memory, LARGE, CW_REGION_ALL_RIGHTS);
    withdraw(&stale);
    struct regions later = expose(memory, LARGE, CW_REGION_ALL_RIGHTS);
    struct outcome outcome;
    fill(local, LARGE);
    for (size_t length = 8; length <= LARGE; length *= LARGE / 8) {
        cw_transfer transfer = transfer_at(&stale, 0, local, length);
        cw_status unheard = cw_put(context, &transfer, NULL);
        FAILS(unheard < 0 ? unheard : cw_flush(context, next_rank), CW_ERROR_ACCESS, "deregistered");
        transfer.flags = CW_REMOTE;
        cw_completion done = recording(&outcome);
        FAILS(ending(cw_put(context, &transfer, &done), &outcome), CW_ERROR_ACCESS, "deregistered");
        done = recording(&outcome);
        FAILS(ending(cw_get(context, &transfer, &done), &outcome), CW_ERROR_ACCESS, "deregistered");
    }
    cw_atomic_request add = increment_at(&stale, 0);
    cw_completion done = recording(&outcome);
    add.flags = CW_REMOTE;
    FAILS(ending(cw_atomic(context, &add, &done), &outcome), CW_ERROR_ACCESS, "deregistered");
    OK(cw_sync(context));
    EXPECT(is_zero(later.own.base, LARGE) && is_from(rank, local, LARGE));
    withdraw(&later);
}

int main(void) {
    join_job();
    allocated_memory_is_zeroed_and_aligned_even_when_reused();
    registered_regions_may_overlap_and_keep_their_bytes();
    valgrind_takes_memory_that_peers_may_write_for_initialised();
    bad_arguments_make_no_region();
    a_stale_id_does_not_name_a_later_region();
    ON_EACH_MEMORY(each_right_permits_only_its_own_access);
    a_key_works_at_any_alignment_but_not_with_any_byte_changed();
    // A NIC cannot tell that a key is stale.
    if (!is_on("ofi")) ON_EACH_MEMORY(a_stale_key_fails_at_the_origin_and_reaches_no_later_region);
    leave_job();
}
