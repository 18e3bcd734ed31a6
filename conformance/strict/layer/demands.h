// What the layer demands of its user, from STRICT_DEMANDS. The README explains each.

#ifndef DEMANDS_H
#define DEMANDS_H

#include <stddef.h>

// Each is 0 when it is not demanded. `data` is then SIZE_MAX, since 0 has a meaning there.
extern struct demands {
    size_t local, virt_addr, allocated, prov_key, endpoint, key, pinned;
    size_t device, hmem;
    size_t context, context2, prefix, optional_prefix, rx_cq_data, bare_data;
    size_t reorder, overtake, eagain;
    size_t no_empty_receive, no_wait, data, max_message;
    size_t refuse_write_data, ignore_write_data, echo_reach, opaque, blocking_connect, float_exceptions;
    size_t refuse_sends, refuse_one_sided, fail_sends, fail_one_sided, keep_one_sided, empty_sends;
    const char *name;
} demands;

void demands_read(void);

// Adds to the demands of a running process, so that a test can bring a fault about at a moment of its choice.
void strict_demand(const char *list);

#endif
