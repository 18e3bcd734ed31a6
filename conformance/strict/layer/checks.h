// The rules that a call must keep.

#ifndef CHECKS_H
#define CHECKS_H

#include "operation.h"

// Fails on a breach. Otherwise the pieces and the address become those that the real provider needs.
void check_and_translate(struct operation *operation);

// The bytes that an operation moves, once it has been translated.
size_t operation_size(const struct operation *operation);

#endif
