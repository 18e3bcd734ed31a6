// The provider that is renamed is `net` or `tcp`, since what its user knows of rxm's defects goes by name.

#include "alias.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "demands.h"
#include "report.h"

static char *carrier(void) { return fi_version() < FI_VERSION(1, 18) ? "net" : "tcp"; }

static void rename_provider(struct fi_fabric_attr *fabric, const char *name) {
    char *copy = strcpy(allocate(strlen(name) + 1), name);
    free(fabric->prov_name);
    fabric->prov_name = copy;
}

bool alias_is_used(const struct fi_fabric_attr *fabric) {
    return demands.name && fabric && fabric->prov_name && !strcmp(fabric->prov_name, demands.name);
}

char *alias_real_name(const struct fi_fabric_attr *fabric) {
    return alias_is_used(fabric) ? carrier() : fabric->prov_name;
}

void alias_apply(struct fi_info *offer) {
    if (!demands.name || strcmp(offer->fabric_attr->prov_name, carrier())) return;
    // With no address to go by, the user could not avoid a link-local one.
    if (demands.opaque && offer->addr_format != FI_SOCKADDR_IN) return;
    rename_provider(offer->fabric_attr, demands.name);
    if (demands.opaque) offer->addr_format = FI_ADDR_OPX;
}

void alias_remove(struct fi_info *info) {
    if (!alias_is_used(info->fabric_attr)) return;
    rename_provider(info->fabric_attr, carrier());
    if (info->addr_format == FI_ADDR_OPX) info->addr_format = FI_SOCKADDR_IN;
}
