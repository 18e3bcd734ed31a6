// Checks a call's local buffers, its limits and its target.

#include "checks.h"

#include <inttypes.h>

#include "records.h"

static bool is_atomic(const struct operation *operation) { return operation->kind & FI_ATOMIC; }

static bool is_injected(const struct operation *operation, size_t piece) {
    bool written = is_atomic(operation) ? piece == RESULT : operation->kind & (FI_RECV | FI_READ);
    return operation->flags & FI_INJECT && !written;
}

// The right that a piece's registration needs.
static uint64_t local_right(const struct operation *operation, size_t piece) {
    if (is_atomic(operation)) return piece == RESULT ? FI_READ : FI_WRITE;
    return operation->kind & (FI_SEND | FI_RECV | FI_READ | FI_WRITE);
}

static char *through_region(struct operation *operation, size_t piece) {
    char *base = operation->pieces[piece].iov_base;
    size_t len = operation->pieces[piece].iov_len;
    struct region *region = region_of(operation->descriptors[piece]);
    REQUIRE(region && region->domain == operation->endpoint->domain, "desc",
            "the descriptor for %p is not that of an open registration in this domain", base);
    const struct memory *memory = &region->memory;
    size_t offset = (uintptr_t)base - (uintptr_t)memory->base;
    REQUIRE(offset <= memory->len && len <= memory->len - offset, "desc",
            "%zu bytes at %p are not within their registration, %zu bytes at %p", len, base, memory->len,
            memory->base);
    REQUIRE(region->access & local_right(operation, piece), "desc",
            "the registration of %p lacks the right %s", base,
            fi_tostr(&(uint64_t){local_right(operation, piece)}, FI_TYPE_CAPS));
    REQUIRE(!demands.endpoint || (region->enabled && region->bound == operation->endpoint), "FI_MR_ENDPOINT",
            "the registration of %p is not bound to this endpoint and enabled", base);
    REQUIRE(!region->freed, "FI_HMEM", "the registration of %p was made before that memory was freed", base);
    REQUIRE(memory->kind == HOST || !is_injected(operation, piece), "FI_HMEM", "device memory is injected");
    counts.device_descriptors += memory->kind != HOST;
    if (!is_injected(operation, piece)) operation->regions[piece] = region;
    return memory->bytes + offset;
}

static char *without_region(const struct operation *operation, size_t piece) {
    char *base = operation->pieces[piece].iov_base;
    size_t len = operation->pieces[piece].iov_len;
    struct shadow shadow;
    bool on_device = memory_on_device(operation->endpoint->domain, base, len, &shadow);
    if (is_injected(operation, piece)) {
        REQUIRE(!on_device, "FI_HMEM", "device memory is injected");
        return base;
    }
    REQUIRE(!on_device || !demands.hmem, "FI_MR_HMEM", "device memory at %p has no descriptor", base);
    REQUIRE(!demands.local, "FI_MR_LOCAL", "%zu bytes at %p have no descriptor", len, base);
    return on_device ? shadow.bytes : base;
}

static void translate_pieces(struct operation *operation) {
    struct iovec *pieces = operation->pieces;
    operation->user_start = pieces->iov_base;
    for (size_t i = 0; i < operation->count; i++) {
        if (!pieces[i].iov_len) continue;
        pieces[i].iov_base =
            operation->descriptors[i] ? through_region(operation, i) : without_region(operation, i);
    }
    operation->real_start = pieces->iov_base;

    size_t prefix = operation->endpoint->prefix;
    if (!prefix || !(operation->kind & (FI_SEND | FI_RECV))) return;
    REQUIRE(pieces->iov_len >= prefix, "FI_MSG_PREFIX", "a buffer of %zu bytes cannot hold %zu of prefix",
            pieces->iov_len, prefix);
    REQUIRE(!(operation->flags & FI_MULTI_RECV), "FI_MSG_PREFIX", "FI_MULTI_RECV is not offered with it");
    *pieces = (struct iovec){operation->real_start + prefix, pieces->iov_len - prefix};
}

size_t operation_size(const struct operation *operation) {
    const struct iovec *pieces = operation->pieces;
    if (is_atomic(operation)) return pieces[OPERAND].iov_len ?: pieces[RESULT].iov_len;
    size_t size = 0;
    for (size_t i = 0; i < operation->count; i++) size += pieces[i].iov_len;
    return size;
}

static void check_limits(const struct operation *operation) {
    const struct endpoint *endpoint = operation->endpoint;
    size_t size = operation_size(operation);
    if (operation->kind & FI_RECV) {
        REQUIRE(size || !demands.no_empty_receive, "no_empty_receive", "a receive has no room");
        return;
    }
    REQUIRE(size <= endpoint->max_message, "max_msg_size", "%zu bytes are more than %zu", size,
            endpoint->max_message);
    REQUIRE(size <= endpoint->inject_size || !(operation->flags & FI_INJECT), "inject_size",
            "%zu bytes are more than %zu", size, endpoint->inject_size);
    size_t room = endpoint->data_size;
    bool fits = room && (room >= 8 || !(operation->data >> 8 * room));
    REQUIRE(fits || !(operation->flags & FI_REMOTE_CQ_DATA), "cq_data_size",
            "%#" PRIx64 " does not fit in %zu bytes", operation->data, room);
}

static void translate_target(struct operation *operation) {
    uint64_t key = operation->key, size = operation_size(operation);
    REQUIRE(key != FI_KEY_NOTAVAIL, "FI_MR_ENDPOINT", "a key was read before its registration was enabled");
    struct record record;
    // A peer may close a registration at any time, so this is no breach. The real provider will refuse it.
    if (!record_find(operation->endpoint, operation->peer, key, &record)) return;

    uint64_t start = demands.virt_addr ? record.base : 0, offset = operation->address - start;
    REQUIRE(offset <= record.len && size <= record.len - offset, "the target's range",
            "%" PRIu64 " bytes at %#" PRIx64 " are not within %" PRIu64 " at %#" PRIx64
            " (FI_MR_VIRT_ADDR is %s)",
            size, operation->address, record.len, start, demands.virt_addr ? "set" : "not set");
    uint64_t needed =
        (operation->kind & FI_READ ? FI_REMOTE_READ : 0) | (operation->kind & FI_WRITE ? FI_REMOTE_WRITE : 0);
    REQUIRE(!(needed & ~record.access), "the target's rights", "key %#" PRIx64 " does not allow this", key);
    REQUIRE(!record.freed, "FI_HMEM", "key %#" PRIx64 " was made before its memory was freed", key);
    operation->address = offset;
}

void check_and_translate(struct operation *operation) {
    translate_pieces(operation);
    check_limits(operation);
    if (operation->kind & (FI_RMA | FI_ATOMIC)) translate_target(operation);
}
