// The one context that the components of a process share, and how they wait on it.

#ifndef COREWIRE_OPENMPI_CONTEXT_H
#define COREWIRE_OPENMPI_CONTEXT_H

#include <corewire.h>
#include <stdatomic.h>

#include "series.h"

// Null from the moment that it starts to close: the layers above have gone by then, and hear no more.
extern cw_context *context;

// The first component to start opens the context, and the first to end closes it. All traffic is over by then, and a
// tool that holds MPI_T keeps the BTL from ever ending.
void context_open(bool threads);
void context_close(void);

// Ends the job if a later session has turned threads on, which the context was not opened for.
void context_check_threads(void);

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

// After this many polls a wait is long, and the cost of agreeing with other threads no longer counts.
enum { CONTEXT_SHORT_WAIT = 512 };

// Makes progress until `condition` holds, and shares the CPU with other threads that do.
void context_wait_long(bool (*condition)(void *argument), void *argument);

static inline void context_wait_until(bool (*condition)(void *argument), void *argument) {
    for (size_t polls = 0; !condition(argument); polls++) {
        if (OPAL_UNLIKELY(polls == CONTEXT_SHORT_WAIT)) return context_wait_long(condition, argument);
        context_poll();
    }
}

static inline bool context_is_set(void *flag) { return atomic_load_explicit((atomic_bool *)flag, memory_order_acquire); }

// Makes progress until a completion has set `done`.
static inline void context_wait(const atomic_bool *done) { context_wait_until(context_is_set, (void *)done); }

#endif
