// The queues of operations to try again.

#include "retry.h"

#include <stdlib.h>

#include "common/failure.h"

#define EMPTY(queue) {STAILQ_HEAD_INITIALIZER(queue.waiting), PTHREAD_MUTEX_INITIALIZER, 0}

struct retry_queue retry_atomics = EMPTY(retry_atomics), retry_messages = EMPTY(retry_messages);

void *retry_make(size_t size, cw_status (*start)(const struct retry *retry), const cw_completion *completion) {
    struct retry *retry = malloc(size);
    if (!retry) failure_exit("cannot keep an operation: out of memory");
    *retry = (struct retry){.start = start, .completion = *completion};
    return retry;
}

void retry_add(struct retry_queue *queue, struct retry *retry) {
    pthread_mutex_lock(&queue->lock);
    STAILQ_INSERT_TAIL(&queue->waiting, retry, link);
    queue->length++;
    pthread_mutex_unlock(&queue->lock);
}

// Starts the first operation and takes it off the queue, unless there is none or it still finds no room.
static struct retry *start_first(struct retry_queue *queue, cw_status *status) {
    pthread_mutex_lock(&queue->lock);
    struct retry *retry = STAILQ_FIRST(&queue->waiting);
    if (retry && (*status = retry->start(retry)) != CW_RETRY) {
        STAILQ_REMOVE_HEAD(&queue->waiting, link);
        queue->length--;
    } else {
        retry = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    return retry;
}

void retry_start_all(struct retry_queue *queue) {
    cw_status status;
    for (struct retry *retry; (retry = start_first(queue, &status)); free(retry)) {
        if (status != CW_QUEUED) retry->completion.callback(context, status, retry->completion.state);
    }
}
