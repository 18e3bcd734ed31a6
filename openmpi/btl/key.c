// Looks through osc/rdma's table for the entry that a handle stood for.

#include "key.h"

#include <opal/util/sys_limits.h>
#include <sched.h>
#include <time.h>

// The table's owner may lose its CPU in the middle of a shift.
enum { SEARCH_SECONDS = 10 };

// `ompi_osc_rdma_region_t`, whose header is not installed.
struct entry {
    uint64_t base, length;
    uint8_t key[CW_KEY_SIZE];
};

// An entry is of whole pages, even while it is being overwritten. What lies around the table is not.
static bool is_entry(const volatile struct entry *entry) {
    return entry->length > 0 && (entry->base | entry->length) % opal_getpagesize() == 0;
}

static bool covers(const volatile struct entry *entry, uint64_t remote, size_t length) {
    return entry->base <= remote && remote + length <= entry->base + entry->length;
}

bool key_search(struct key *key, uint64_t remote, size_t length) {
    const struct entry *entry = (const void *)(key->handle->key - offsetof(struct entry, key));
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!key->deadline) key->deadline = now.tv_sec + SEARCH_SECONDS;
    if (!is_entry(entry) || now.tv_sec > key->deadline) return false;

    sched_yield();
    int step = remote < entry->base ? -1 : 1;
    while (is_entry(entry) && !covers(entry, remote, length)) entry += step;
    if (is_entry(entry)) memcpy(key->bytes, entry->key, sizeof key->bytes);
    return true;
}
