// A stand-in for libcuda.so.1, with one device. Its addresses fault when the CPU touches them, and the data
// lies in shadow pages elsewhere. A free unmaps nothing, so no memory monitor can see it, and the next
// allocation that fits gets the same address, with a new id and new pages.
//
// A copy to the device is only staged when its call returns, unless the allocation has SYNC_MEMOPS. The
// driver's next copy, free or synchronization ends it.

#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "shadow.h"

enum { SLOTS = 256, ORDINAL = 0, DEVICE_MEMORY = 2 };

// A range of addresses. Its id is 0 while it is free.
struct slot {
    char *address, *shadow;
    size_t capacity, len;
    uint64_t id;
    bool synchronous;
};

static struct {
    char *to, *bytes;
    size_t len;
} staged;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot slots[SLOTS];
static uint64_t last_id;
static _Atomic bool initialized;
static void (*_Atomic on_free)(uint64_t id);

static char *map(size_t len, int protection) {
    char *pages = mmap(NULL, len, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

// A copy of the live slot that holds `address`, or else zeros.
static struct slot slot_at(const char *address) {
    struct slot found = {0};
    pthread_mutex_lock(&lock);
    for (struct slot *slot = slots; slot < slots + SLOTS && slot->address; slot++)
        if (slot->id && (uintptr_t)address - (uintptr_t)slot->address < slot->len) found = *slot;
    pthread_mutex_unlock(&lock);
    return found;
}

static bool find(const void *address, struct shadow *shadow) {
    struct slot slot = slot_at(address);
    if (!slot.id) return false;
    size_t offset = (const char *)address - slot.address;
    *shadow = (struct shadow){slot.id, ORDINAL, slot.shadow + offset, slot.len - offset};
    return true;
}

static void finish_copy(void) {
    pthread_mutex_lock(&lock);
    if (staged.bytes) memcpy(staged.to, staged.bytes, staged.len);
    free(staged.bytes);
    staged.bytes = NULL;
    pthread_mutex_unlock(&lock);
}

static void watch(void (*freed)(uint64_t id)) { on_free = freed; }

const struct back_door fake_device_back_door = {find, watch};

result cuInit(unsigned flags) {
    initialized |= !flags;
    return flags ? INVALID_VALUE : SUCCESS;
}

result cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = slots;
    return device == ORDINAL ? SUCCESS : INVALID_VALUE;
}

result cuCtxSetCurrent(void *context) { return context == slots ? SUCCESS : INVALID_VALUE; }

result cuCtxSynchronize(void) {
    finish_copy();
    return initialized ? SUCCESS : NOT_INITIALIZED;
}

static result allocate(char **address, size_t len) {
    struct slot *slot = slots;
    while (slot->address && (slot->id || slot->capacity < len))
        if (++slot == slots + SLOTS) return OUT_OF_MEMORY;
    if (!slot->address) *slot = (struct slot){.address = map(len, PROT_NONE), .capacity = len};
    if (!slot->address || !(slot->shadow = map(len, PROT_READ | PROT_WRITE))) return OUT_OF_MEMORY;
    slot->len = len;
    slot->synchronous = false;
    slot->id = ++last_id;
    *address = slot->address;
    return SUCCESS;
}

result cuMemAlloc_v2(char **address, size_t len) {
    if (!initialized) return NOT_INITIALIZED;
    if (!len) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    result outcome = allocate(address, len);
    pthread_mutex_unlock(&lock);
    return outcome;
}

result cuMemFree_v2(char *address) {
    uint64_t id = 0;
    finish_copy();
    pthread_mutex_lock(&lock);
    for (struct slot *slot = slots; slot < slots + SLOTS && !id; slot++) {
        if (slot->address != address) continue;
        id = slot->id;
        slot->id = 0;
    }
    pthread_mutex_unlock(&lock);
    if (id && on_free) on_free(id);
    return id ? SUCCESS : INVALID_VALUE;
}

result cuMemcpyHtoD_v2(char *to, const void *from, size_t len) {
    struct shadow shadow;
    if (!find(to, &shadow) || len > shadow.len) return INVALID_VALUE;
    char *bytes = malloc(len);
    if (!bytes) return OUT_OF_MEMORY;
    finish_copy();
    pthread_mutex_lock(&lock);
    staged.to = shadow.bytes;
    staged.bytes = memcpy(bytes, from, len);
    staged.len = len;
    pthread_mutex_unlock(&lock);
    if (slot_at(to).synchronous) finish_copy();
    return SUCCESS;
}

result cuMemcpyDtoH_v2(void *to, const char *from, size_t len) {
    struct shadow shadow;
    if (!find(from, &shadow) || len > shadow.len) return INVALID_VALUE;
    finish_copy();
    memcpy(to, shadow.bytes, len);
    return SUCCESS;
}

result cuPointerSetAttribute(const void *value, enum attribute attribute, const char *address) {
    if (!initialized) return NOT_INITIALIZED;
    uint64_t id = slot_at(address).id;
    if (!id || attribute != SYNC_MEMOPS) return INVALID_VALUE;
    finish_copy();
    pthread_mutex_lock(&lock);
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->id == id) slot->synchronous = *(const unsigned *)value;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

static result describe(const struct slot *slot, enum attribute attribute, void *value) {
    switch (attribute) {
    case MEMORY_TYPE: *(unsigned *)value = slot->id ? DEVICE_MEMORY : 0; return SUCCESS;
    case SYNC_MEMOPS: *(unsigned *)value = slot->synchronous; return SUCCESS;
    case BUFFER_ID: *(uint64_t *)value = slot->id; return SUCCESS;
    case IS_MANAGED: *(unsigned *)value = false; return SUCCESS;
    case DEVICE_ORDINAL: *(int *)value = ORDINAL; return SUCCESS;
    case RANGE_START_ADDR: *(char **)value = slot->address; return SUCCESS;
    case RANGE_SIZE: *(size_t *)value = slot->len; return SUCCESS;
    }
    return INVALID_VALUE;
}

result cuPointerGetAttribute(void *value, enum attribute attribute, const char *address) {
    if (!initialized) return NOT_INITIALIZED;
    struct slot slot = slot_at(address);
    return slot.id ? describe(&slot, attribute, value) : INVALID_VALUE;
}

// Like the real one, and unlike the call above, it answers with zeros for an address that it does not know.
result cuPointerGetAttributes(unsigned count, const enum attribute *attributes, void **values,
                              const char *address) {
    struct slot slot = slot_at(address);
    result outcome = initialized ? SUCCESS : NOT_INITIALIZED;
    for (unsigned i = 0; i < count && !outcome; i++) outcome = describe(&slot, attributes[i], values[i]);
    return outcome;
}
