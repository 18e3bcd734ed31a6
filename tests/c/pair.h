// Two contexts in one process, and callbacks that record what they are given.

#ifndef PAIR_H
#define PAIR_H

#include <pthread.h>

#include "expect.h"

enum { TAG = 5, LARGE = 1 << 20 };

// The last message, and how many there have been.
struct inbox {
    int count;
    cw_message message;
    char header[64], payload[32 << 10];
};

// The last completion, and how many there have been.
struct outcome {
    int count;
    cw_status status;
};

struct pair {
    cw_context *sender, *receiver;
    // The sender's number for the receiver.
    cw_peer peer;
    // What has reached the receiver with TAG.
    struct inbox inbox;
};

// Makes progress on both sides until `condition` holds.
#define PROGRESS_UNTIL(pair, condition)             \
    while (!(condition)) {                          \
        EXPECT(cw_progress((pair)->sender) >= 0);   \
        EXPECT(cw_progress((pair)->receiver) >= 0); \
    }

// Runs `test` on a fresh pair.
#define WITH_PAIR(test)      \
    do {                     \
        struct pair fresh;   \
        open_pair(&fresh, 0); \
        test(&fresh);        \
        close_pair(&fresh);  \
    } while (0)

// For a test that needs what has been sent to stay unread until it makes progress.
#define WITHOUT_HELPER(statement)                   \
    do {                                            \
        setenv("COREWIRE_HELPER_THREAD", "off", 1); \
        statement;                                  \
        unsetenv("COREWIRE_HELPER_THREAD");         \
    } while (0)

static inline void record_message(cw_context *context, const cw_message *message, void *arg) {
    struct inbox *inbox = arg;
    EXPECT(context && message->size == sizeof *message && (uintptr_t)message->header % 8 == 0);
    inbox->count++;
    inbox->message = *message;
    memcpy(inbox->header, message->header, message->header_length);
    if (!message->offer) memcpy(inbox->payload, message->payload, message->payload_length);
}

static inline void record_outcome(cw_context *context, cw_status status, void *const *state) {
    struct outcome *outcome = state[0];
    EXPECT(context);
    outcome->count++;
    outcome->status = status;
}

static inline cw_completion recording(struct outcome *outcome) {
    *outcome = (struct outcome){0};
    return (cw_completion){sizeof(cw_completion), record_outcome, {outcome}};
}

static inline cw_peer connect_to(cw_context *context, cw_context *other) {
    const void *address;
    size_t length;
    cw_peer peer;
    OK(cw_address(other, &address, &length));
    OK(cw_connect(context, address, length, &peer));
    return peer;
}

static inline size_t limit_of(cw_context *context, uint32_t limit) {
    size_t value;
    OK(cw_limit(context, limit, &value));
    return value;
}

// Proves that the pair works, and that nothing was on its way: the next message to arrive is one sent now.
static inline void expect_nothing_in_flight(struct pair *pair) {
    int before = pair->inbox.count;
    EXPECT(cw_send(pair->sender, pair->peer, TAG, "marker", 6, NULL, 0, 0, NULL) >= 0);
    PROGRESS_UNTIL(pair, pair->inbox.count > before);
    EXPECT(pair->inbox.count == before + 1 && !memcmp(pair->inbox.header, "marker", 6));
}

// `flags` are the sender's.
static inline void open_pair(struct pair *pair, uint32_t flags) {
    memset(pair, 0, sizeof *pair);
    OK(cw_open(NULL, flags, &pair->sender));
    OK(cw_open(NULL, 0, &pair->receiver));
    pair->peer = connect_to(pair->sender, pair->receiver);
    OK(cw_on_message(pair->receiver, TAG, record_message, &pair->inbox));
    expect_nothing_in_flight(pair);
    pair->inbox.count = 0;
}

static inline void *close_context(void *context) {
    OK(cw_close(context));
    return NULL;
}

// On a network each close waits for the other side's progress, so the two run at once.
static inline void close_pair(struct pair *pair) {
    pthread_t closer;
    expect_nothing_in_flight(pair);
    EXPECT(pthread_create(&closer, NULL, close_context, pair->sender) == 0);
    close_context(pair->receiver);
    EXPECT(pthread_join(closer, NULL) == 0);
}

#endif
