// Enforces `context`, `context2`, and the provider's ownership of a prefix.

#include "loans.h"

#include <search.h>

// The loans that are out. None overlap, so they have an order.
static void *outstanding;

static int by_range(const void *first, const void *second) {
    const struct loan *a = first, *b = second;
    return (a->bytes >= b->bytes + b->len) - (a->bytes + a->len <= b->bytes);
}

// It is never 0, and as a pointer it is never valid.
static unsigned char scribble(size_t place) { return (unsigned char)(0xa5 + place % 64); }

static const char *context_mode(void) { return demands.context2 ? "FI_CONTEXT2" : "FI_CONTEXT"; }

static void take(struct loan *loan, void *bytes, size_t len, const char *mode) {
    REQUIRE(bytes, "%s", "an operation lends a null pointer", mode);
    *loan = (struct loan){bytes, len};
    struct loan **found = tsearch(loan, &outstanding, by_range);
    if (!found) fail("cannot track a loan");
    REQUIRE(*found == loan, "%s", "%zu bytes at %p are lent again before their operation has completed", mode,
            len, bytes);
    for (size_t i = 0; i < len; i++) loan->bytes[i] = scribble(i);
}

static void check(const struct loan *loan, const char *mode) {
    for (size_t i = 0; i < loan->len; i++)
        REQUIRE(loan->bytes[i] == scribble(i), "%s", "byte %zu at %p was changed while it was lent", mode, i,
                (void *)loan->bytes);
}

void loans_take(struct operation *operation) {
    size_t len = demands.context2  ? sizeof(struct fi_context2)
                 : demands.context ? sizeof(struct fi_context)
                                   : 0;
    if (len && operation_reports(operation))
        take(&operation->lent_context, operation->context, len, context_mode());
    bool keeps_buffer =
        operation->kind & FI_RECV || (operation->kind & FI_SEND && !(operation->flags & FI_INJECT));
    size_t prefix = operation->endpoint->prefix;
    if (prefix && keeps_buffer) take(&operation->lent_prefix, operation->real_start, prefix, "FI_MSG_PREFIX");
}

void loans_check(const struct operation *operation) {
    check(&operation->lent_context, context_mode());
    check(&operation->lent_prefix, "FI_MSG_PREFIX");
}

void loans_return(struct operation *operation) {
    if (operation->lent_context.len) tdelete(&operation->lent_context, &outstanding, by_range);
    if (operation->lent_prefix.len) tdelete(&operation->lent_prefix, &outstanding, by_range);
}
