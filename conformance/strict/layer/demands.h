// What the layer demands of its user, from STRICT_DEMANDS. The README explains each.

#ifndef DEMANDS_H
#define DEMANDS_H

#include <stddef.h>

// Each is 0 when it is not demanded. `data` is then SIZE_MAX, since 0 has a meaning there.
extern struct demands {
    size_t local, virt_addr, allocated, prov_key, endpoint, key, pinned;
    size_t device, hmem;
    size_t context, context2, prefix, rx_cq_data, bare_data;
    size_t reorder, overtake, eagain;
    size_t no_empty_receive, no_wait, data, max_message;
} demands;

void demands_read(void);

#endif
