// Every message has one corewire tag, so all those from a rank reach one handler in the order of their sends, and the
// user's tag is the header. corewire does the rendezvous: an unexpected large message is only an offer.

#include "matching.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { TAG = 0 };

TAILQ_HEAD(requests, match_request);

// A message that came before its receive.
struct unexpected {
    TAILQ_ENTRY(unexpected) link;
    int32_t tag;
    cw_message message;
    char payload[];
};

struct rank {
    // Sends that wait for CW_PEER_ROOM, oldest first.
    struct requests held;
    // CW_OK, or why no more messages will come from it.
    cw_status end;
};

struct matcher {
    cw_context *context;
    struct requests posted;
    TAILQ_HEAD(, unexpected) unexpected;
    // CW_OK, or how the first rank to end without a close has ended.
    cw_status loss;
    bool out_of_memory;
    int32_t size;
    struct rank ranks[];
};

static void on_completion(cw_context *context, cw_status status, void *const *state) {
    (void)context;
    ((match_request *)state[0])->status = status;
}

static bool matches(const match_request *receive, const cw_message *message, int32_t tag) {
    return (receive->rank == MATCH_ANY || (cw_peer)receive->rank == message->peer) &&
           (receive->tag == MATCH_ANY || receive->tag == tag);
}

static void deliver(cw_context *context, match_request *receive, const cw_message *message, int32_t tag) {
    size_t capacity = receive->length;
    receive->rank = message->peer;
    receive->tag = tag;
    receive->length = message->payload_length;
    if (receive->length > capacity) {
        if (message->offer) cw_decline(context, message->offer);
        receive->status = CW_ERROR_LIMIT;
    } else if (message->offer) {
        cw_completion done = {sizeof done, on_completion, {receive}};
        receive->status = cw_accept(context, message->offer, receive->buffer, capacity, &done);
        if (receive->status == CW_ERROR_INVALID) cw_decline(context, message->offer);
    } else {
        if (receive->length > 0) memcpy(receive->buffer, message->payload, receive->length);
        receive->status = CW_OK;
    }
}

static void keep(matcher *matcher, const cw_message *message, int32_t tag) {
    size_t lent = message->offer ? 0 : message->payload_length;
    struct unexpected *kept = malloc(sizeof *kept + lent);
    if (!kept) {
        matcher->out_of_memory = true;
        return;
    }
    kept->tag = tag;
    kept->message = (cw_message){.peer = message->peer,
                                 .payload = kept->payload,
                                 .payload_length = message->payload_length,
                                 .offer = message->offer};
    if (lent > 0) memcpy(kept->payload, message->payload, lent);
    TAILQ_INSERT_TAIL(&matcher->unexpected, kept, link);
}

static void on_message(cw_context *context, const cw_message *message, void *arg) {
    matcher *matcher = arg;
    // Once a message has been lost, a later one could match in its place.
    if (matcher->out_of_memory) return;
    int32_t tag = *(const int32_t *)message->header;
    match_request *receive;
    TAILQ_FOREACH(receive, &matcher->posted, link) {
        if (matches(receive, message, tag)) {
            TAILQ_REMOVE(&matcher->posted, receive, link);
            deliver(context, receive, message, tag);
            return;
        }
    }
    keep(matcher, message, tag);
}

// Starts a rank's held sends, until one is answered with retry.
static void send_held(cw_context *context, struct requests *held) {
    for (match_request *send; (send = TAILQ_FIRST(held));) {
        cw_completion done = {sizeof done, on_completion, {send}};
        cw_status status =
            cw_send(context, send->rank, TAG, &send->tag, sizeof send->tag, send->buffer, send->length, 0, &done);
        if (status == CW_RETRY) return;
        TAILQ_REMOVE(held, send, link);
        send->status = status;
    }
}

// CW_QUEUED if a message may still come for a receive from `rank`, and otherwise why none will.
static cw_status prospect(const matcher *matcher, int32_t rank) {
    cw_status end = rank == MATCH_ANY ? matcher->loss : matcher->ranks[rank].end;
    return end < 0 ? end : CW_QUEUED;
}

// corewire fails the operations that it has been given. Posted receives are known only here.
static void note_end(matcher *matcher, cw_peer rank, cw_status end) {
    matcher->ranks[rank].end = end;
    if (matcher->loss == CW_OK && end != CW_ERROR_PEER_CLOSED) matcher->loss = end;
    for (match_request *receive = TAILQ_FIRST(&matcher->posted), *next; receive; receive = next) {
        next = TAILQ_NEXT(receive, link);
        receive->status = prospect(matcher, receive->rank);
        if (receive->status < 0) TAILQ_REMOVE(&matcher->posted, receive, link);
    }
}

static void on_peer(cw_context *context, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    matcher *matcher = arg;
    if (peer >= (cw_peer)matcher->size) return;
    if (event == CW_PEER_FAILED) note_end(matcher, peer, status);
    // A send to a failed peer ends with that peer's error.
    if (event == CW_PEER_ROOM || event == CW_PEER_FAILED) send_held(context, &matcher->ranks[peer].held);
}

cw_status match_join(matcher **joined) {
    cw_context *context;
    cw_status status = cw_join(NULL, 0, &context);
    if (status < 0) return status;
    int32_t size = cw_size(context);
    matcher *matcher = calloc(1, sizeof *matcher + size * sizeof *matcher->ranks);
    if (!matcher) {
        cw_close(context);
        return CW_ERROR_SYSTEM;
    }
    matcher->context = context;
    matcher->size = size;
    TAILQ_INIT(&matcher->posted);
    TAILQ_INIT(&matcher->unexpected);
    for (int32_t rank = 0; rank < size; rank++) TAILQ_INIT(&matcher->ranks[rank].held);
    status = cw_on_message(context, TAG, on_message, matcher);
    if (status == CW_OK) status = cw_on_peer(context, on_peer, matcher);
    if (status < 0) {
        match_close(matcher);
    } else {
        *joined = matcher;
    }
    return status;
}

cw_context *match_context(const matcher *matcher) { return matcher->context; }

void match_isend(matcher *matcher, int32_t rank, int32_t tag, const void *buffer, size_t length,
                 match_request *send) {
    bool valid = rank >= 0 && rank < matcher->size && tag >= 0;
    *send = (match_request){.status = valid ? CW_QUEUED : CW_ERROR_INVALID,
                            .rank = rank, .tag = tag, .length = length, .buffer = (void *)buffer};
    if (!valid) return;
    // It must not overtake one that was answered with retry.
    struct requests *held = &matcher->ranks[rank].held;
    TAILQ_INSERT_TAIL(held, send, link);
    if (TAILQ_FIRST(held) == send) send_held(matcher->context, held);
}

void match_irecv(matcher *matcher, int32_t rank, int32_t tag, void *buffer, size_t capacity,
                 match_request *receive) {
    *receive = (match_request){.status = CW_ERROR_INVALID,
                               .rank = rank, .tag = tag, .length = capacity, .buffer = buffer};
    if (rank < MATCH_ANY || rank >= matcher->size || tag < MATCH_ANY) return;
    struct unexpected *kept;
    TAILQ_FOREACH(kept, &matcher->unexpected, link) {
        if (matches(receive, &kept->message, kept->tag)) {
            TAILQ_REMOVE(&matcher->unexpected, kept, link);
            deliver(matcher->context, receive, &kept->message, kept->tag);
            free(kept);
            return;
        }
    }
    receive->status = prospect(matcher, rank);
    if (receive->status == CW_QUEUED) TAILQ_INSERT_TAIL(&matcher->posted, receive, link);
}

cw_status match_wait(matcher *matcher, match_request *request) {
    while (request->status == CW_QUEUED) {
        cw_status status = matcher->out_of_memory ? CW_ERROR_SYSTEM : cw_wait(matcher->context, CW_FOREVER);
        if (status < 0) return status;
    }
    return request->status;
}

cw_status match_close(matcher *matcher) {
    // Callbacks run during the close, which also declines the offers that were kept.
    cw_status status = cw_close(matcher->context);
    for (struct unexpected *kept; (kept = TAILQ_FIRST(&matcher->unexpected)); free(kept))
        TAILQ_REMOVE(&matcher->unexpected, kept, link);
    free(matcher);
    return status;
}
