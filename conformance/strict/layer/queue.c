// Completion queues. The real one always has the longest format, and each entry is cut down for the user.

#include <stdlib.h>
#include <string.h>

#include "loans.h"
#include "schedule.h"

static const size_t ENTRY_SIZES[] = {
    [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
    [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
    [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
    [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
    [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

// Rewrites an entry in the user's terms, and ends its operation. Returns whether the user asked for it.
static bool translate(struct fi_cq_tagged_entry *entry, int error) {
    struct operation *operation = operation_of(entry->op_context);
    entry->op_context = operation ? operation->context : NULL;
    if (!operation && demands.bare_data) entry->flags &= ~(FI_RMA | FI_REMOTE_WRITE);
    if (!operation) return true;

    if (operation->kind & FI_RECV) {
        // Only a prefix that is demanded counts towards the length.
        entry->len += demands.prefix;
        size_t prefix = operation->endpoint->prefix;
        if (entry->buf)
            entry->buf = operation->user_start + ((char *)entry->buf - operation->real_start - prefix);
    }
    bool reported = operation_reports(operation);
    bool has_room =
        operation->flags & FI_MULTI_RECV && !(entry->flags & FI_MULTI_RECV) && error != FI_ECANCELED;
    if (has_room) {
        loans_check(operation);
    } else {
        operation_complete(operation);
    }
    return reported;
}

// The real provider's next entry. Under `rx_cq_data`, a peer's write has the context of the receive it uses
// up.
static ssize_t next_entry(struct queue *queue, struct fi_cq_tagged_entry *entry, fi_addr_t *source) {
    if (!queue->write.flags) {
        ssize_t found =
            source ? fi_cq_readfrom(queue->real, entry, 1, source) : fi_cq_read(queue->real, entry, 1);
        if (found <= 0 || !demands.rx_cq_data || !(entry->flags & FI_REMOTE_WRITE)) return found;
        queue->write = *entry;
    }
    if (TAILQ_EMPTY(&queue->spare)) return -FI_EAGAIN;
    *entry = queue->write;
    entry->op_context = TAILQ_FIRST(&queue->spare);
    entry->buf = NULL;
    queue->write.flags = 0;
    return 1;
}

static ssize_t read_from(struct fid_cq *public, void *entries, size_t count, fi_addr_t *sources) {
    LOCKED;
    struct queue *queue = (struct queue *)public;
    REQUIRE(!queue->orphans, "fi_close",
            "a registration was closed while in use, and its endpoint is still open");
    schedule_tick(queue);
    if (!TAILQ_EMPTY(&queue->failed)) return -FI_EAVAIL;

    size_t passed = 0;
    for (struct fi_cq_tagged_entry entry; passed < count;) {
        ssize_t found = next_entry(queue, &entry, sources ? &sources[passed] : NULL);
        if (found <= 0) return passed ? (ssize_t)passed : found;
        if (translate(&entry, 0))
            memcpy((char *)entries + passed++ * queue->entry_size, &entry, queue->entry_size);
    }
    return (ssize_t)passed;
}

static ssize_t read_entries(struct fid_cq *queue, void *entries, size_t count) {
    return read_from(queue, entries, count, NULL);
}

static ssize_t read_error(struct fid_cq *public, struct fi_cq_err_entry *entry, uint64_t flags) {
    LOCKED;
    struct queue *queue = (struct queue *)public;
    struct operation *failed = TAILQ_FIRST(&queue->failed);
    if (failed)
        *entry = (struct fi_cq_err_entry){.op_context = failed, .flags = failed->kind, .err = failed->error};
    ssize_t found = failed ? 1 : fi_cq_readerr(queue->real, entry, flags);
    if (found <= 0) return found;

    // An error entry starts with the fields of a tagged one.
    struct fi_cq_tagged_entry start;
    memcpy(&start, entry, sizeof start);
    translate(&start, entry->err);
    memcpy(entry, &start, sizeof start);
    return found;
}

static const char *describe_error(struct fid_cq *queue, int error, const void *data, char *text, size_t len) {
    return fi_cq_strerror(((struct queue *)queue)->real, error, data, text, len);
}

static int control_queue(struct fid *fid, int command, void *argument) {
    if (demands.no_wait && command == FI_GETWAIT) return -FI_ENODATA;
    return fi_control(&((struct queue *)fid)->real->fid, command, argument);
}

static int close_queue(struct fid *fid) {
    LOCKED;
    close_real(&((struct queue *)fid)->real->fid, "a completion queue");
    free(fid);
    return 0;
}

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened, void *context) {
    static struct fi_ops fid_calls = FID_CALLS(close_queue, UNCOVERED, control_queue);
    static struct fi_ops_cq calls = {
        sizeof calls, read_entries, read_from, read_error, UNCOVERED, UNCOVERED, UNCOVERED, describe_error,
    };

    LOCKED;
    if (demands.no_wait && attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    struct fi_cq_attr real_attr = *attr;
    real_attr.format = FI_CQ_FORMAT_TAGGED;
    struct fid_cq *real;
    int status = fi_cq_open(((struct domain *)domain)->real, &real_attr, &real, NULL);
    if (status) return status;

    struct queue *queue = allocate(sizeof *queue);
    *queue = (struct queue){.public = {{FI_CLASS_CQ, context, &fid_calls}, &calls},
                            .real = real,
                            .entry_size = ENTRY_SIZES[attr->format]};
    TAILQ_INIT(&queue->held);
    TAILQ_INIT(&queue->failed);
    TAILQ_INIT(&queue->spare);
    *opened = &queue->public;
    return 0;
}
