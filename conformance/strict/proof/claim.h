// One claim about the layer. Each is run twice: once it must pass, and once it must fail.

#ifndef CLAIM_H
#define CLAIM_H

#include "client.h"

struct claim {
    const char *name;
    void (*run)(void);
    const char *demands;
    // What the layer says when `wrong` is set. With null, the failing run is one with no demands instead.
    const char *breach;
};

#define CLAIM(run, demands, breach) {#run, run, demands, breach}

// Tells a claim to make its one mistake.
extern bool wrong;

// Each ends with a claim that has no name.
extern const struct claim OFFER_CLAIMS[], MESSAGE_CLAIMS[], ORDER_CLAIMS[], MEMORY_CLAIMS[], DEVICE_CLAIMS[];

#endif
