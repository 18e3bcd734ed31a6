// The life of an operation.

#include "operation.h"

#include <search.h>
#include <stdlib.h>

#include "checks.h"
#include "loans.h"
#include "schedule.h"

// Every operation under way. A provider's error may carry any context, so none is trusted unseen.
static void *live;

static int by_address(const void *a, const void *b) { return (a > b) - (a < b); }

static struct side *side_of(struct endpoint *endpoint, uint64_t kind) {
    return kind & FI_RECV ? &endpoint->rx : &endpoint->tx;
}

uint64_t default_flags(struct fid_ep *endpoint, uint64_t direction) {
    return side_of((struct endpoint *)endpoint, direction)->default_flags;
}

struct operation *operation_of(void *real_context) {
    return tfind(real_context, &live, by_address) ? real_context : NULL;
}

bool operation_reports(const struct operation *operation) {
    return !operation->silent && (!operation->side->selective || operation->flags & FI_COMPLETION);
}

static struct operation *admit(const struct operation *asked) {
    struct operation *operation = allocate(sizeof *operation);
    *operation = *asked;
    if (!tsearch(operation, &live, by_address)) fail("cannot track an operation");
    TAILQ_INSERT_TAIL(&operation->endpoint->pending, operation, in_endpoint);
    for (size_t i = 0; i < operation->count; i++)
        if (operation->regions[i]) operation->regions[i]->users++;
    loans_take(operation);
    counts.under_way++;
    return operation;
}

ssize_t operation_post(struct fid_ep *endpoint, struct operation asked, const struct iovec *pieces,
                       void **descriptors, size_t count) {
    LOCKED;
    asked.endpoint = (struct endpoint *)endpoint;
    asked.side = side_of(asked.endpoint, asked.kind);
    REQUIRE(asked.side->queue, "fi_ep_bind", "an operation is posted where no completion queue is bound");
    REQUIRE(count <= MAX_PIECES, "iov_limit", "an operation has %zu pieces", count);
    for (asked.count = 0; asked.count < count; asked.count++) {
        asked.pieces[asked.count] = pieces[asked.count];
        asked.descriptors[asked.count] = descriptors ? descriptors[asked.count] : NULL;
    }
    check_and_translate(&asked);
    int refusal = schedule_refusal(&asked);
    if (refusal) return -refusal;

    ssize_t status = schedule_start(admit(&asked));
    counts.operations += !status;
    return status;
}

void operation_complete(struct operation *operation) {
    loans_check(operation);
    operation_discard(operation);
}

void operation_discard(struct operation *operation) {
    schedule_forget(operation);
    loans_return(operation);
    for (size_t i = 0; i < operation->count; i++)
        if (operation->regions[i]) operation->regions[i]->users--;
    operation->side->queue->orphans -= operation->orphaned;
    TAILQ_REMOVE(&operation->endpoint->pending, operation, in_endpoint);
    tdelete(operation, &live, by_address);
    counts.under_way--;
    free(operation->copy);
    free(operation);
}

void operations_orphan(struct endpoint *endpoint, const struct region *region) {
    struct operation *operation;
    TAILQ_FOREACH (operation, &endpoint->pending, in_endpoint) {
        for (size_t i = 0; i < operation->count; i++) {
            if (operation->regions[i] != region) continue;
            operation->regions[i] = NULL;
            operation->side->queue->orphans += !operation->orphaned;
            operation->orphaned = true;
        }
    }
}
