// Small messages: their handlers, their completions, and back-pressure.

#define _POSIX_C_SOURCE 200809L

#include "pair.h"

static void the_handler_is_lent_header_and_payload(struct pair *pair) {
    uint64_t before, after;
    OK(cw_counter(pair->sender, "shm.sent", &before));
    struct outcome sent;
    cw_completion done = recording(&sent);
    OK(cw_send(pair->sender, pair->peer, TAG, "head", 4, "payload", 7, CW_SEND_MORE, &done));
    PROGRESS_UNTIL(pair, pair->inbox.count == 1);
    const cw_message *message = &pair->inbox.message;
    EXPECT(message->peer == connect_to(pair->receiver, pair->sender) && message->tag == TAG);
    EXPECT(message->header_length == 4 && message->payload_length == 7 && message->offer == 0);
    EXPECT((uintptr_t)message->payload == (uintptr_t)message->header + 4);
    EXPECT(!memcmp(pair->inbox.header, "head", 4) && !memcmp(pair->inbox.payload, "payload", 7));
    OK(cw_counter(pair->sender, "shm.sent", &after));
    EXPECT(after == before + 1);
    // It was done at once, so no callback is due.
    OK(cw_flush_sent(pair->sender));
    EXPECT(sent.count == 0);
}

static void a_message_with_no_handler_is_kept_for_the_next(struct pair *pair) {
    static struct inbox late;
    OK(cw_on_message(pair->receiver, TAG + 1, record_message, &late));
    OK(cw_on_message(pair->receiver, TAG + 1, NULL, NULL));
    OK(cw_send(pair->sender, pair->peer, TAG + 1, "kept", 4, NULL, 0, 0, NULL));
    expect_nothing_in_flight(pair);
    EXPECT(late.count == 0);
    OK(cw_on_message(pair->receiver, TAG + 1, record_message, &late));
    PROGRESS_UNTIL(pair, late.count == 1);
    EXPECT(!memcmp(late.header, "kept", 4));
}

struct flood {
    uintptr_t received, completed, rooms;
};

static void on_numbered(cw_context *context, const cw_message *message, void *arg) {
    struct flood *flood = arg;
    EXPECT(context && *(const uintptr_t *)message->header == flood->received);
    EXPECT(*(const uintptr_t *)message->payload == flood->received++);
}

static void on_sent(cw_context *context, cw_status status, void *const *state) {
    struct flood *flood = state[0];
    EXPECT(context && status == CW_OK);
    for (uintptr_t word = 1; word < CW_COMPLETION_WORDS; word++) {
        EXPECT((uintptr_t)state[word] == flood->completed + word);
    }
    flood->completed++;
}

static void on_room(cw_context *context, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    EXPECT(status == CW_OK && cw_check_peer(context, peer) == CW_OK);
    ((struct flood *)arg)->rooms += event == CW_PEER_ROOM;
}

static void a_flood_is_queued_then_refused_and_each_completion_has_its_own_state(struct pair *pair) {
    struct flood flood = {0};
    OK(cw_on_message(pair->receiver, TAG + 1, on_numbered, &flood));
    OK(cw_on_peer(pair->sender, on_room, &flood));
    uintptr_t sent = 0, queued = 0, payload[512] = {0};
    for (;; sent++) {
        // One buffer and one completion serve every send, so the library must have copied them.
        cw_completion done = {sizeof done, on_sent, {&flood}};
        for (uintptr_t word = 1; word < CW_COMPLETION_WORDS; word++) done.state[word] = (void *)(queued + word);
        payload[0] = sent;
        cw_status status =
            cw_send(pair->sender, pair->peer, TAG + 1, &sent, sizeof sent, payload, sizeof payload, 0, &done);
        if (status == CW_RETRY) break;
        EXPECT((status == CW_OK || status == CW_QUEUED) && sent < 100000);
        if (status == CW_QUEUED && queued++ == 0) {
            EXPECT_STATUS(cw_send(pair->sender, pair->peer, TAG, "", 1, NULL, 0, CW_SEND_NO_QUEUE, NULL), CW_RETRY);
        }
    }
    EXPECT(queued > 0 && flood.completed == 0);
    PROGRESS_UNTIL(pair, flood.received == sent && flood.completed == queued && flood.rooms > 0);
    expect_nothing_in_flight(pair);
    EXPECT(flood.received == sent && flood.completed == queued);
    OK(cw_on_peer(pair->sender, NULL, NULL));
}

int main(void) {
    WITH_PAIR(the_handler_is_lent_header_and_payload);
    WITH_PAIR(a_message_with_no_handler_is_kept_for_the_next);
    WITHOUT_HELPER(WITH_PAIR(a_flood_is_queued_then_refused_and_each_completion_has_its_own_state));
}
