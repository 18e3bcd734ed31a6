// The one context that the components of a process share, and how they wait on it.

#ifndef COREWIRE_OPENMPI_CONTEXT_H
#define COREWIRE_OPENMPI_CONTEXT_H

#include <corewire.h>
#include <stdatomic.h>

#include "series.h"

// Null from the moment that it starts to close: the layers above have gone by then, and hear no more.
extern cw_context *context;

// The first component to start opens the context, and the last to end closes it.
void context_acquire(bool threads);
int context_release(void);

// The value of one of `CW_LIMIT_*`.
size_t context_limit(uint32_t which);

// Makes progress once, and returns how many things happened. `opal_progress` calls it while the context is open.
int context_progress(void);

// Counts something that is only sampled, so that threads may lose each other's counts.
static inline unsigned context_count(atomic_uint *counter) {
    unsigned count = atomic_load_explicit(counter, memory_order_relaxed) + 1;
    atomic_store_explicit(counter, count, memory_order_relaxed);
    return count;
}

// Mostly polls the context alone, and now and then the rest of Open MPI. Returns false only if it has polled the
// context alone, and nothing happened.
bool context_poll(void);

// After this many polls, a wait is long enough for the cost of giving way to other threads not to count.
enum { CONTEXT_SHORT_WAIT = 512 };

// Polls once, for a wait that has done so `polls` times.
static inline bool context_wait_more(size_t polls) {
    if (OPAL_UNLIKELY(polls >= CONTEXT_SHORT_WAIT) && opal_using_threads()) sched_yield();
    return context_poll();
}

// Makes progress until a completion has set `done`.
static inline void context_wait(const atomic_bool *done) {
    for (size_t polls = 0; !atomic_load_explicit(done, memory_order_acquire); polls++) context_wait_more(polls);
}

#endif
