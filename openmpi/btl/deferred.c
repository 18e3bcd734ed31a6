// Atomics that found no room inside a callback.
//
// osc/rdma releases a lock from the callback of a put, and if that is refused it makes progress until it is
// not. There can be no progress inside a callback, so such an atomic waits here instead.

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "completion.h"

// `request` points to the copies that follow it.
struct deferred {
    cw_atomic_request request;
    uint8_t key[CW_KEY_SIZE];
    uint64_t operand, expected;
    cw_completion completion;
    STAILQ_ENTRY(deferred) link;
};

static STAILQ_HEAD(, deferred) waiting = STAILQ_HEAD_INITIALIZER(waiting);
static pthread_mutex_t waiting_lock = PTHREAD_MUTEX_INITIALIZER;
atomic_size_t deferred_count;

int deferred_add(const cw_atomic_request *request, size_t width, const cw_completion *completion) {
    struct deferred *atomic = malloc(sizeof *atomic);
    if (!atomic) failure_exit("cannot keep an atomic: out of memory");
    *atomic = (struct deferred){.request = *request, .completion = *completion};
    atomic->request.key = memcpy(atomic->key, request->key, sizeof atomic->key);
    atomic->request.operand = memcpy(&atomic->operand, request->operand, width);
    atomic->request.expected = memcpy(&atomic->expected, request->expected, width);
    pthread_mutex_lock(&waiting_lock);
    STAILQ_INSERT_TAIL(&waiting, atomic, link);
    deferred_count++;
    pthread_mutex_unlock(&waiting_lock);
    return OPAL_SUCCESS;
}

// Returns the first atomic, unless there is none or it still finds no room.
static struct deferred *start_first(cw_status *status) {
    pthread_mutex_lock(&waiting_lock);
    struct deferred *atomic = STAILQ_FIRST(&waiting);
    if (atomic) *status = cw_atomic(context, &atomic->request, &atomic->completion);
    if (atomic && *status != CW_RETRY) {
        STAILQ_REMOVE_HEAD(&waiting, link);
        deferred_count--;
    } else {
        atomic = NULL;
    }
    pthread_mutex_unlock(&waiting_lock);
    return atomic;
}

void deferred_start_all(void) {
    cw_status status;
    for (struct deferred *atomic; (atomic = start_first(&status)); free(atomic)) {
        if (status != CW_QUEUED) completion_run(context, status, atomic->completion.state);
    }
}
