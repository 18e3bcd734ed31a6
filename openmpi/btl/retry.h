// Operations that found no room, and whose caller cannot be told to try again. They start in order, during progress.

#ifndef BTL_COREWIRE_RETRY_H
#define BTL_COREWIRE_RETRY_H

#include <pthread.h>
#include <sys/queue.h>

#include "common/context.h"

// It is the first field of a struct that has the operation's arguments.
struct retry {
    cw_status (*start)(const struct retry *retry);
    cw_completion completion;
    STAILQ_ENTRY(retry) link;
};

struct retry_queue {
    STAILQ_HEAD(, retry) waiting;
    pthread_mutex_t lock;
    atomic_size_t length;
};

// Control messages stand apart, so that an atomic never waits for a peer to receive them.
extern struct retry_queue retry_atomics, retry_messages;

// Returns `size` bytes that begin with a `struct retry`, for `retry_add`.
void *retry_make(size_t size, cw_status (*start)(const struct retry *retry), const cw_completion *completion);

// The queue frees it once it has started. Its completion runs once, however it ends.
void retry_add(struct retry_queue *queue, struct retry *retry);

static inline bool retry_is_pending(const struct retry_queue *queue) { return queue->length > 0; }

// Starts operations until one still finds no room.
void retry_start_all(struct retry_queue *queue);

#endif
