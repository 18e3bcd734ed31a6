// When an operation reaches the real provider: now, later, or after the user has tried again.

#ifndef SCHEDULE_H
#define SCHEDULE_H

#include "operation.h"

// The error that the call is answered with, or 0.
int schedule_refusal(const struct operation *operation);

// Submits the operation or holds it back. After an error it is gone.
ssize_t schedule_start(struct operation *operation);

// Advances the queue's clock, and submits what is due.
void schedule_tick(struct queue *queue);

// Takes the operation off whichever list it waits in.
void schedule_forget(struct operation *operation);

#endif
