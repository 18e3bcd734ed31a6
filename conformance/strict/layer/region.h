// Registrations.

#ifndef REGION_H
#define REGION_H

#include "memory.h"

struct region {
    struct fid_mr public, *real;
    struct domain *domain;
    struct memory memory;
    uint64_t access, key;
    struct endpoint *bound;
    bool enabled, freed;
    // How many buffers of operations under way lie in it.
    unsigned users;
    LIST_ENTRY(region) link;
};

// The open registration that has this descriptor, or null.
struct region *region_of(const void *descriptor);

// Marks the registrations of a device allocation that has been freed.
void regions_note_free(uint64_t id);

#endif
