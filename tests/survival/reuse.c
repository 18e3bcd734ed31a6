// As one rank of a job: buffers that the library has used get other pages, and are used again at the same address.

#define _GNU_SOURCE

#include <sys/mman.h>

#include "../c/job.h"

enum change { UNMAP, MAP_OVER, DISCARD, MOVE_AWAY, CHANGES };

// Sent from, received into, and registered.
static unsigned char *source, *sink, *exposed;

static unsigned char *map(void *address, int flags) {
    void *mapped = mmap(address, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    EXPECT(mapped != MAP_FAILED && (!address || mapped == address));
    return mapped;
}

static void replace_pages(unsigned char *buffer, enum change change) {
    if (change == UNMAP) EXPECT(munmap(buffer, LARGE) == 0);
    if (change == MOVE_AWAY) {
        void *away = map(NULL, 0);
        EXPECT(mremap(buffer, LARGE, LARGE, MREMAP_MAYMOVE | MREMAP_FIXED, away) == away);
    }
    if (change == DISCARD) EXPECT(madvise(buffer, LARGE, MADV_DONTNEED) == 0);
    else map(buffer, change == MAP_OVER ? MAP_FIXED : MAP_FIXED_NOREPLACE);
    EXPECT(is_zero(buffer, LARGE));
}

static int is_all(const unsigned char *bytes, unsigned char value) {
    return bytes[0] == value && !memcmp(bytes, bytes + 1, LARGE - 1);
}

static void accept_into_sink(cw_context *caller, const cw_message *message, void *done) {
    EXPECT_STATUS(cw_accept(caller, message->offer, sink, LARGE, done), CW_QUEUED);
}

static void a_message_has(unsigned char value) {
    struct outcome received;
    cw_completion done = recording(&received);
    OK(cw_on_message(context, TAG, accept_into_sink, &done));
    OK(cw_barrier(context));
    memset(source, value, LARGE);
    OK(cw_send_and_wait(context, next_rank, TAG, NULL, 0, source, LARGE));
    OK(cw_wait_until(context, has_ended, &received, CW_FOREVER));
    EXPECT(received.status == CW_OK && is_all(sink, value));
}

static void a_put_and_a_get_have(unsigned char value) {
    struct regions regions = {.own.size = sizeof(cw_region)};
    OK(cw_register(context, exposed, LARGE, CW_REGION_ALL_RIGHTS, &regions.own));
    swap_regions(&regions);
    cw_transfer put = transfer_at(&regions, 0, source, LARGE), get = transfer_at(&regions, 0, sink, LARGE);
    memset(source, value, LARGE);
    STARTS(cw_put(context, &put, NULL));
    OK(cw_sync(context));
    STARTS(cw_get(context, &get, NULL));
    withdraw(&regions);
    EXPECT(is_all(exposed, value) && is_all(sink, value));
}

int main(void) {
    unsigned char value = 0;
    join_job();
    source = map(NULL, 0), sink = map(NULL, 0), exposed = map(NULL, 0);
    for (int round = 0; round <= 2 * CHANGES; round++) {
        a_message_has(++value);
        a_put_and_a_get_have(++value);
        replace_pages(source, round % CHANGES);
        replace_pages(sink, round % CHANGES);
        replace_pages(exposed, round % CHANGES);
    }
    if (is_on("ofi")) {
        // Software providers pin nothing, so the data would be right even if a registration had been kept.
        uint64_t registrations, left;
        OK(cw_counter(context, "ofi.registrations", &registrations));
        OK(cw_counter(context, "ofi.cache_entries", &left));
        EXPECT(registrations >= 2 * 2 * CHANGES && left == 0);
    }
    leave_job();
}
