/* Answers as CUDA, HIP and Level Zero do about one allocation, which the test sets. It has no memory. */

#include <stddef.h>
#include <stdint.h>

static uint64_t id, start, size;

void set_allocation(uint64_t new_id, uint64_t new_start, uint64_t new_size) {
    id = new_id;
    start = new_start;
    size = new_size;
}

static int holds(uint64_t address) { return address - start < size; }

int cuInit(unsigned flags) { return flags != 0; }

int cuPointerGetAttribute(uint64_t *value, int attribute, uint64_t address) {
    if (!holds(address)) return 1;
    switch (attribute) {
    case 7: *value = id; return 0;
    case 11: *value = start; return 0;
    case 12: *value = size; return 0;
    default: return 1;
    }
}

int hipInit(unsigned flags) { return cuInit(flags); }

int hipPointerGetAttribute(uint64_t *value, int attribute, uint64_t address) {
    return cuPointerGetAttribute(value, attribute, address);
}

struct properties {
    uint32_t stype;
    void *next;
    uint32_t type;
    uint64_t id, page_size;
};

static int driver, context;

int zeInit(unsigned flags) { return flags != 0; }

int zeDriverGet(uint32_t *count, void **drivers) {
    *count = 1;
    drivers[0] = &driver;
    return 0;
}

int zeContextCreate(void *owner, const uint32_t *stype, void **created) {
    *created = &context;
    return owner != &driver || *stype != 0xd;
}

int zeMemGetAllocProperties(void *within, uint64_t address, struct properties *found, void **device) {
    found->type = holds(address) ? 2 : 0;
    found->id = holds(address) ? id : 0;
    return within != &context || found->stype != 0x17 || found->next || device;
}

int zeMemGetAddressRange(void *within, uint64_t address, uint64_t *base, size_t *length) {
    *base = start;
    *length = size;
    return within != &context || !holds(address);
}
