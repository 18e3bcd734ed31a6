// The life of a registration. This is where `prov_key`, `key` and `endpoint` are enforced.

#include "region.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "operation.h"
#include "records.h"

static LIST_HEAD(, region) regions;

struct region *region_of(const void *descriptor) {
    struct region *region;
    LIST_FOREACH (region, &regions, link)
        if (region->public.mem_desc == descriptor) break;
    return region;
}

static bool is_remote(uint64_t access) { return access & (FI_REMOTE_READ | FI_REMOTE_WRITE); }

static void publish(const struct region *region) {
    struct record record = {(uintptr_t)region->memory.base, region->memory.len, region->access,
                            region->freed};
    if (region->enabled && is_remote(region->access)) record_publish(region->domain, region->key, record);
}

void regions_note_free(uint64_t id) {
    LOCKED;
    struct region *region;
    LIST_FOREACH (region, &regions, link) {
        if (region->memory.id != id) continue;
        region->freed = true;
        publish(region);
    }
}

static void enable(struct region *region) {
    region->enabled = true;
    region->public.key = region->key;
    publish(region);
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags UNUSED) {
    LOCKED;
    struct region *region = (struct region *)fid;
    if (to->fclass != FI_CLASS_EP) uncovered();
    REQUIRE(demands.endpoint, "fi_mr_bind", "a registration is bound, though FI_MR_ENDPOINT is not set");
    REQUIRE(!region->bound, "FI_MR_ENDPOINT", "a registration is bound twice");
    region->bound = (struct endpoint *)to;
    region->bound->bound_regions++;
    return 0;
}

static int control_region(struct fid *fid, int command, void *argument UNUSED) {
    LOCKED;
    struct region *region = (struct region *)fid;
    if (command != FI_ENABLE) uncovered();
    REQUIRE(region->bound || !demands.endpoint, "FI_MR_ENDPOINT",
            "a registration is enabled before it is bound");
    enable(region);
    return 0;
}

static int close_region(struct fid *fid) {
    LOCKED;
    struct region *region = (struct region *)fid;
    // A bound registration must close before its endpoint, which may be the only way to end its operations.
    REQUIRE(!region->users || region->bound, "fi_close", "the registration of %p is closed while in use",
            region->memory.base);
    if (region->bound) {
        operations_orphan(region->bound, region);
        region->bound->bound_regions--;
    }
    close_real(&region->real->fid, "a registration");
    if (is_remote(region->access)) record_withdraw(region->domain, region->key);
    memory_unpin(&region->memory);
    region->domain->regions--;
    LIST_REMOVE(region, link);
    free(region);
    return 0;
}

static uint64_t key_mask(void) {
    return demands.key && demands.key < 8 ? ~(~0ULL << 8 * demands.key) : ~0ULL;
}

static uint64_t choose_key(const struct fi_mr_attr *attr, uint64_t serial) {
    // An odd factor keeps the keys distinct at any width, and unlike any that the user would guess.
    if (demands.prov_key) return (serial + ((uint64_t)getpid() << 16)) * 0x9e3779b97f4a7c15 & key_mask();
    REQUIRE(attr->requested_key <= key_mask(), "mr_key_size", "key %#" PRIx64 " is longer than %zu bytes",
            attr->requested_key, demands.key);
    return attr->requested_key;
}

static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr) {
    static struct fi_ops fid_calls = FID_CALLS(close_region, bind_region, control_region);

    LOCKED;
    REQUIRE(attr->iov_count == 1, "mr_iov_limit", "a registration has %zu pieces", attr->iov_count);
    REQUIRE(!attr->offset, "fi_mr_reg", "the offset is reserved, and must be 0");
    uint64_t serial = counts.registrations + 1;
    struct region made = {
        .domain = (struct domain *)fid, .access = attr->access, .key = choose_key(attr, serial)};
    int status = memory_pin(made.domain, attr, flags, &made.memory);
    if (status) return status;
    status = fi_mr_reg(made.domain->real, made.memory.bytes, made.memory.len, made.access, 0, made.key, 0,
                       &made.real, NULL);
    if (status) {
        memory_unpin(&made.memory);
        return status;
    }

    // Descriptors are never used twice, so a stale one is always caught.
    made.public =
        (struct fid_mr){{FI_CLASS_MR, attr->context, &fid_calls}, (void *)(serial << 4), FI_KEY_NOTAVAIL};
    struct region *region = allocate(sizeof *region);
    *region = made;
    LIST_INSERT_HEAD(&regions, region, link);
    region->domain->regions++;
    counts.registrations++;
    counts.device_registrations += region->memory.kind != HOST;
    if (!demands.endpoint) enable(region);
    *mr = &region->public;
    return 0;
}

static int register_vector(struct fid *fid, const struct iovec *pieces, size_t count, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context) {
    struct fi_mr_attr attr = {.mr_iov = pieces,
                              .iov_count = count,
                              .access = access,
                              .offset = offset,
                              .requested_key = key,
                              .context = context};
    return register_attr(fid, &attr, flags, mr);
}

static int register_plain(struct fid *fid, const void *base, size_t len, uint64_t access, uint64_t offset,
                          uint64_t key, uint64_t flags, struct fid_mr **mr, void *context) {
    return register_vector(fid, PIECE(base, len), 1, access, offset, key, flags, mr, context);
}

struct fi_ops_mr REGION_CALLS = {sizeof REGION_CALLS, register_plain, register_vector, register_attr};
