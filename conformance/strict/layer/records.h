// What an origin knows of its target's registrations. The real provider runs in the target with no call into
// the layer, so the origin does the checking and the translation of addresses.

#ifndef RECORDS_H
#define RECORDS_H

#include "objects.h"

struct record {
    uint64_t base, len, access;
    // It is device memory, and has been freed.
    bool freed;
};

// Lets origins find the records of the endpoint's domain by the endpoint's address.
void records_announce(struct endpoint *endpoint);

void record_publish(const struct domain *domain, uint64_t key, struct record record);
void record_withdraw(const struct domain *domain, uint64_t key);

// False if the peer has no such registration.
bool record_find(const struct endpoint *endpoint, fi_addr_t peer, uint64_t key, struct record *record);

#endif
