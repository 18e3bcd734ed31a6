// Enacts `name` and `opaque`, by which libfabric's own TCP provider passes for one that needs hardware.

#ifndef ALIAS_H
#define ALIAS_H

#include <rdma/fabric.h>
#include <stdbool.h>

// Whether `fabric` has the name that `name` gives.
bool alias_is_used(const struct fi_fabric_attr *fabric);

// Rewrites an offer of the real provider's in the user's terms.
void alias_apply(struct fi_info *offer);

// Rewrites an offer, or hints, in the real provider's terms.
void alias_remove(struct fi_info *info);

// The name that the real library knows `fabric`'s provider by.
char *alias_real_name(const struct fi_fabric_attr *fabric);

#endif
