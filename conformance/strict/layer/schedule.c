// Enacts the demands that delay, refuse or fail an operation. Time is counted in reads of the completion
// queue, so a run repeats.

#include "schedule.h"

#include <string.h>
#include <time.h>

#include "checks.h"

enum {
    // The real provider may refuse what is held for as long as it likes, so the layer pushes back too.
    MAX_HELD = 64,
    // A provider makes room only when a queue is read, so this many tries with no read is a loop for ever.
    MAX_REFUSALS = 100000,
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Successive operations wait for so many reads. The length is odd, so that no traffic stays in step with it.
static const uint64_t SEND_DELAYS[] = {3, 0, 0, 5, 2, 0, 1};
static const uint64_t ONE_SIDED_DELAYS[] = {16, 8, 12};

// The limit is for each peer, so that one that is dead or slow holds up no other.
static bool is_crowded(const struct operation *operation) {
    unsigned held = 0;
    const struct operation *other;
    TAILQ_FOREACH (other, &operation->side->queue->held, in_queue) held += other->peer == operation->peer;
    return held >= MAX_HELD && !(operation->kind & FI_RECV);
}

static bool is_out_of_room(const struct operation *operation) {
    struct side *side = operation->side;
    if (is_crowded(operation)) return true;
    bool still = side->refusals && side->refused_at == side->queue->reads;
    if (!still && (!demands.eagain || ++side->calls % demands.eagain)) {
        side->refusals = 0;
        return false;
    }
    side->refusals = still ? side->refusals + 1 : 1;
    side->refused_at = side->queue->reads;
    REQUIRE(side->refusals < MAX_REFUSALS, "FI_EAGAIN",
            "a call is tried again and again, and no queue is read");
    counts.refused++;
    return true;
}

static bool is_one_sided(const struct operation *operation) { return operation->kind & (FI_RMA | FI_ATOMIC); }

// The error, of these two, that is meant for `operation`.
static int error_for(const struct operation *operation, size_t of_sends, size_t of_one_sided) {
    return (int)(operation->kind & FI_SEND ? of_sends : is_one_sided(operation) ? of_one_sided : 0);
}

int schedule_refusal(const struct operation *operation) {
    int error = error_for(operation, demands.refuse_sends, demands.refuse_one_sided);
    counts.refused += error != 0;
    return error ?: is_out_of_room(operation) ? FI_EAGAIN : 0;
}

static uint64_t delay(const struct operation *operation) {
    static size_t sends, one_sided;
    if (demands.keep_one_sided && is_one_sided(operation)) return UINT64_MAX / 2;
    if (demands.reorder && operation->kind & FI_SEND) return SEND_DELAYS[sends++ % COUNT(SEND_DELAYS)];
    if (demands.overtake && is_one_sided(operation))
        return ONE_SIDED_DELAYS[one_sided++ % COUNT(ONE_SIDED_DELAYS)];
    return 0;
}

// The user may change an injected buffer as soon as the call returns.
static void copy_injected(struct operation *operation) {
    char *place = operation->copy = allocate(ATOMIC_PIECES * operation_size(operation) + 1);
    for (struct iovec *piece = operation->pieces; piece < operation->pieces + operation->count; piece++) {
        if (!piece->iov_len || (operation->kind & FI_ATOMIC && piece == &operation->pieces[RESULT])) continue;
        piece->iov_base = memcpy(place, piece->iov_base, piece->iov_len);
        place += piece->iov_len;
    }
}

static void wait_in(struct operations *list, struct operation *operation) {
    operation->waits_in = list;
    TAILQ_INSERT_TAIL(list, operation, in_queue);
}

void schedule_forget(struct operation *operation) {
    if (!operation->waits_in) return;
    TAILQ_REMOVE(operation->waits_in, operation, in_queue);
    operation->waits_in = NULL;
}

// The real provider refuses an operation until its peer has accepted the connection.
static ssize_t submit_when_connected(struct operation *operation) {
    time_t deadline = time(NULL) + (time_t)demands.blocking_connect;
    ssize_t status;
    while ((status = operation->submit(operation, operation->endpoint->real)) == -FI_EAGAIN) {
        if (time(NULL) > deadline) fail("a connect has timed out");
        fi_cq_read(operation->side->queue->real, NULL, 0);
    }
    return status;
}

static ssize_t submit(struct operation *operation) {
    // The layer sees every completion. It passes no FI_MORE, since the next operation may be held.
    uint64_t asked = operation->flags;
    operation->flags = (asked | FI_COMPLETION) & ~FI_MORE;
    ssize_t status = operation->endpoint->connects_in_call
                         ? submit_when_connected(operation)
                         : operation->submit(operation, operation->endpoint->real);
    operation->flags = asked;
    if (status) return status;

    const struct operation *oldest = TAILQ_FIRST(&operation->side->queue->held);
    counts.overtaken += oldest && oldest != operation && !(operation->kind & FI_RECV);
    schedule_forget(operation);
    if (operation->silent) operation_discard(operation);
    return 0;
}

// A receive cannot be taken back from the real provider, so one is kept for a write to use up.
static bool is_spare(const struct operation *operation) {
    if (!demands.rx_cq_data || operation->kind != (FI_MSG | FI_RECV)) return false;
    const struct operation *first;
    TAILQ_FOREACH (first, &operation->endpoint->pending, in_endpoint)
        if (first->kind == operation->kind) break;
    return first != operation && TAILQ_EMPTY(&operation->side->queue->spare);
}

ssize_t schedule_start(struct operation *operation) {
    struct queue *queue = operation->side->queue;
    if (is_spare(operation)) {
        wait_in(&queue->spare, operation);
        return 0;
    }
    operation->error = error_for(operation, demands.fail_sends, demands.fail_one_sided);
    if (operation->error) {
        wait_in(&queue->failed, operation);
        return 0;
    }
    uint64_t reads = delay(operation);
    if (!reads) {
        ssize_t status = submit(operation);
        if (status) operation_discard(operation);
        return status;
    }
    if (operation->flags & FI_INJECT && operation->kind != (FI_RMA | FI_READ)) copy_injected(operation);
    operation->due = queue->reads + reads;
    wait_in(&queue->held, operation);
    return 0;
}

void schedule_tick(struct queue *queue) {
    queue->reads++;
    for (struct operation *operation = TAILQ_FIRST(&queue->held), *next; operation; operation = next) {
        next = TAILQ_NEXT(operation, in_queue);
        ssize_t status = operation->due <= queue->reads ? submit(operation) : 0;
        if (!status || status == -FI_EAGAIN) continue;
        operation->error = (int)-status;
        schedule_forget(operation);
        wait_in(&queue->failed, operation);
    }
}
