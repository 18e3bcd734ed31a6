// The bytes that a user lends to the provider until an operation completes: its context and its prefix.

#ifndef LOANS_H
#define LOANS_H

#include "operation.h"

// Scribbles on them.
void loans_take(struct operation *operation);

// Fails unless the scribbles are intact.
void loans_check(const struct operation *operation);

// Lets them be lent again, without touching them.
void loans_return(struct operation *operation);

#endif
