// Tag matching with MPI's rules, as a runtime would build it on corewire. tests/c/matching.c shows it in use:
//
//     cargo build --release
//     cc -O2 tests/c/matching.c examples/matching/matching.c -Iinclude target/release/libcorewire.a
//     target/release/corewire run -n 4 ./a.out
//
// A message goes to the oldest receive that matches it, and a receive takes the oldest message that matches it.
// One thread at a time may call a matcher.

#ifndef MATCHING_H
#define MATCHING_H

#include <corewire.h>
#include <sys/queue.h>

enum { MATCH_ANY = -1 };

typedef struct matcher matcher;

// A send or a receive. The caller keeps it and its buffer in place until it has ended.
typedef struct match_request {
    // CW_QUEUED until it ends, and then CW_OK or an error.
    cw_status status;
    // Once a receive has found its message, these are the message's.
    int32_t rank, tag;
    size_t length;

    // The rest is private.
    void *buffer;
    TAILQ_ENTRY(match_request) link;
} match_request;

// Joins the job, as cw_join does.
cw_status match_join(matcher **matcher);

// For cw_rank, cw_barrier and the like. The matcher has tag 0 and the peer listener.
cw_context *match_context(const matcher *matcher);

// Starts a send, with a tag that is not negative. It never blocks. A large one ends only once it has been matched.
void match_isend(matcher *matcher, int32_t rank, int32_t tag, const void *buffer, size_t length,
                 match_request *request);

// Starts a receive, whose rank and tag may each be MATCH_ANY. It never blocks.
//
// A message that is too long is dropped, and the receive fails with CW_ERROR_LIMIT. A receive from any rank fails
// rather than wait once a rank has died, since that may have been its sender.
void match_irecv(matcher *matcher, int32_t rank, int32_t tag, void *buffer, size_t capacity,
                 match_request *request);

// Makes progress until the request has ended, and returns its status. If it returns an error and the request is
// still CW_QUEUED, the matcher can only be closed.
cw_status match_wait(matcher *matcher, match_request *request);

// Closes the context and frees the matcher. Requests that have not ended must stay in place until it returns.
cw_status match_close(matcher *matcher);

#endif
