// One data transfer, from the user's call to its completion. Every form of every call becomes one of these.

#ifndef OPERATION_H
#define OPERATION_H

#include "info.h"
#include "region.h"

// Where an atomic keeps its buffers among the pieces. Those that it lacks are empty.
enum { OPERAND, RESULT, COMPARAND, ATOMIC_PIECES };

struct operation {
    // First, so that the real provider's context is the operation.
    struct fi_context2 real_context;

    // What the user asked for. `kind` is FI_MSG, FI_TAGGED, FI_RMA or FI_ATOMIC, with the direction.
    uint64_t kind, flags;
    // It is an inject call, which has no completion.
    bool silent;
    struct iovec pieces[MAX_PIECES];
    void *descriptors[MAX_PIECES];
    size_t count;
    fi_addr_t peer;
    uint64_t address, key, data, tag, ignore;
    enum fi_datatype type;
    enum fi_op op;
    void *context;
    // Hands it to the real provider, once the pieces and the address have been translated.
    ssize_t (*submit)(struct operation *operation, struct fid_ep *real);

    // What the layer keeps.
    struct endpoint *endpoint;
    struct side *side;
    struct region *regions[MAX_PIECES];
    // Where the first piece was before its translation, prefix included, and where that really is.
    char *user_start, *real_start;
    struct loan {
        unsigned char *bytes;
        size_t len;
    } lent_context, lent_prefix;
    // The data of an injected operation that is held back.
    char *copy;
    uint64_t due;
    int error;
    bool orphaned;
    TAILQ_ENTRY(operation) in_endpoint, in_queue;
    struct operations *waits_in;
};

// A vector of one piece.
#define PIECE(base, len) (&(struct iovec){(void *)(base), len})

// The flags of a call that has no argument for them.
uint64_t default_flags(struct fid_ep *endpoint, uint64_t direction);

// Checks the call that `asked` describes, with these local buffers, and starts it.
ssize_t operation_post(struct fid_ep *endpoint, struct operation asked, const struct iovec *pieces,
                       void **descriptors, size_t count);

// The operation that a context of the real provider stands for, or null.
struct operation *operation_of(void *real_context);

// Whether the user is told of its success.
bool operation_reports(const struct operation *operation);

// Checks that the user has left alone what it lent, and ends the operation.
void operation_complete(struct operation *operation);

// Ends it with no check: the user may have taken everything back.
void operation_discard(struct operation *operation);

// Notes that `region` is closing under the operations that use it.
void operations_orphan(struct endpoint *endpoint, const struct region *region);

#endif
