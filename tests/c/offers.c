// Large messages, which reach the handler as offers.

#include "pair.h"

static char payload[LARGE], buffer[LARGE + 1];

static uint64_t offer(struct pair *pair, struct outcome *sent) {
    cw_completion done = recording(sent);
    int before = pair->inbox.count;
    EXPECT_STATUS(cw_send(pair->sender, pair->peer, TAG, "head", 4, payload, LARGE, 0, &done), CW_QUEUED);
    PROGRESS_UNTIL(pair, pair->inbox.count > before);
    const cw_message *message = &pair->inbox.message;
    EXPECT(message->offer != 0 && message->payload == NULL && message->payload_length == LARGE);
    EXPECT(!memcmp(pair->inbox.header, "head", 4));
    return message->offer;
}

static void expect_accepted(struct pair *pair, uint64_t id, struct outcome *sent) {
    struct outcome received;
    cw_completion done = recording(&received);
    memset(buffer, 'x', sizeof buffer);
    EXPECT_STATUS(cw_accept(pair->receiver, id, buffer, sizeof buffer, &done), CW_QUEUED);
    REFUSED(cw_decline(pair->receiver, id), "is not open");
    PROGRESS_UNTIL(pair, sent->count && received.count);
    expect_nothing_in_flight(pair);
    EXPECT(sent->count == 1 && sent->status == CW_OK && received.count == 1 && received.status == CW_OK);
    EXPECT(!memcmp(buffer, payload, LARGE) && buffer[LARGE] == 'x');
}

static void an_offer_waits_without_holding_back_other_messages(struct pair *pair) {
    struct outcome sent;
    uint64_t id = offer(pair, &sent);
    expect_nothing_in_flight(pair);
    EXPECT(sent.count == 0);
    expect_accepted(pair, id, &sent);
}

static void a_declined_offer_fails_its_send(struct pair *pair) {
    struct outcome sent;
    OK(cw_decline(pair->receiver, offer(pair, &sent)));
    PROGRESS_UNTIL(pair, sent.count);
    FAILS(sent.status, CW_ERROR_DECLINED, "declined");
}

static void a_refused_accept_leaves_the_offer_open(struct pair *pair) {
    struct outcome sent, unused;
    uint64_t id = offer(pair, &sent);
    cw_completion done = recording(&unused), unsized = {0};
    REFUSED(cw_accept(pair->receiver, id, buffer, LARGE - 1, &done), "too short");
    REFUSED(cw_accept(pair->receiver, id, NULL, LARGE, &done), "`buffer` is a null pointer");
    REFUSED(cw_accept(pair->receiver, id, buffer, LARGE, NULL), "`completion` is a null pointer");
    REFUSED(cw_accept(pair->receiver, id, buffer, LARGE, &unsized), "`completion->size` is 0");
    expect_accepted(pair, id, &sent);
    EXPECT(unused.count == 0);
}

static void a_stale_id_does_not_name_a_later_offer(struct pair *pair) {
    struct outcome sent, unused;
    cw_completion done = recording(&unused);
    uint64_t first = offer(pair, &sent);
    expect_accepted(pair, first, &sent);
    uint64_t second = offer(pair, &sent), wrong[] = {first, 0, UINT64_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        REFUSED(cw_accept(pair->receiver, wrong[i], buffer, LARGE, &done), "is not open");
        REFUSED(cw_decline(pair->receiver, wrong[i]), "is not open");
    }
    expect_accepted(pair, second, &sent);
    EXPECT(unused.count == 0);
}

static void a_close_that_runs_out_of_time_cancels_the_send(void) {
    cw_options *options;
    struct pair pair = {0};
    struct outcome sent;
    OK(cw_options_create(&options));
    OK(cw_options_set(options, "close_timeout", "10 ms"));
    OK(cw_open(options, 0, &pair.sender));
    OK(cw_open(options, 0, &pair.receiver));
    cw_options_destroy(options);
    pair.peer = connect_to(pair.sender, pair.receiver);
    OK(cw_on_message(pair.receiver, TAG, record_message, &pair.inbox));
    offer(&pair, &sent);
    FAILS(cw_close(pair.sender), CW_ERROR_TIMED_OUT, "COREWIRE_CLOSE_TIMEOUT");
    EXPECT(sent.count == 1 && sent.status == CW_ERROR_CANCELLED);
    OK(cw_close(pair.receiver));
}

int main(void) {
    for (size_t i = 0; i < LARGE; i++) payload[i] = (char)(i % 251);
    WITH_PAIR(an_offer_waits_without_holding_back_other_messages);
    WITH_PAIR(a_declined_offer_fails_its_send);
    WITH_PAIR(a_refused_accept_leaves_the_offer_open);
    WITH_PAIR(a_stale_id_does_not_name_a_later_offer);
    a_close_that_runs_out_of_time_cancels_the_send();
}
