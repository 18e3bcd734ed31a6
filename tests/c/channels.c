// Bounded channels.

#include "job.h"

enum { CONSUMER = 0, CAPACITY = 3, ITEM = 100 };

struct traffic {
    cw_channel *channel;
    // An item's number is also its length.
    size_t pushed, popped[MOST_RANKS], total;
};

static int push(struct traffic *traffic) {
    char item[ITEM];
    fill(item, ITEM);
    cw_status status = cw_channel_push(context, traffic->channel, item, traffic->pushed);
    EXPECT(status == CW_OK || status == CW_RETRY);
    traffic->pushed += status == CW_OK;
    return status == CW_OK;
}

static int pop(struct traffic *traffic) {
    char item[ITEM];
    cw_peer producer;
    size_t length;
    cw_status status = cw_channel_pop(context, traffic->channel, item, ITEM, &producer, &length);
    if (status == CW_RETRY) return 0;
    OK(status);
    EXPECT(producer < ranks && length == traffic->popped[producer]++ && is_from(producer, item, length));
    traffic->total++;
    return 1;
}

static int has_moved_every_item(void *arg) {
    struct traffic *traffic = arg;
    while ((traffic->pushed <= ITEM && push(traffic)) || (rank == CONSUMER && pop(traffic))) continue;
    return traffic->pushed > ITEM && (rank != CONSUMER || traffic->total == ranks * (ITEM + 1));
}

static void a_channel_refuses_when_full_takes_turns_and_keeps_each_producers_order(void) {
    struct traffic traffic = {0};
    OK(cw_channel_create(context, CONSUMER, NULL, ranks, CAPACITY, ITEM, &traffic.channel));
    EXPECT(rank != CONSUMER || !pop(&traffic));
    OK(cw_barrier(context));
    while (push(&traffic)) continue;
    EXPECT(traffic.pushed == CAPACITY);
    OK(cw_sync(context));
    if (rank == CONSUMER) {
        for (cw_peer i = 0; i < ranks; i++) EXPECT(pop(&traffic));
        for (cw_peer i = 0; i < ranks; i++) EXPECT(traffic.popped[i] == 1);
    }
    OK(cw_wait_until(context, has_moved_every_item, &traffic, CW_FOREVER));
    OK(cw_channel_free(context, traffic.channel));
}

static void each_end_can_do_only_its_own_job(void) {
    const cw_peer producer = 1;
    if (ranks == 1 || rank > producer) return;
    cw_channel *channel;
    char item[ITEM] = {0};
    cw_peer from;
    size_t length;
    OK(cw_channel_create(context, CONSUMER, &producer, 1, CAPACITY, ITEM, &channel));
    if (rank == CONSUMER) {
        REFUSED(cw_channel_push(context, channel, item, 1), "not a producer");
    } else {
        REFUSED(cw_channel_pop(context, channel, item, ITEM, &from, &length), "not the consumer");
        OK(cw_channel_push(context, channel, item, ITEM));
    }
    OK(cw_channel_free(context, channel));
}

static void a_channel_needs_one_sound_shape(void) {
    const cw_peer twice[] = {CONSUMER, CONSUMER, CONSUMER};
    cw_channel *channel = NULL;
    REFUSED(cw_channel_create(context, CONSUMER, NULL, ranks, 1, 8, NULL), "`channel` is a null pointer");
    REFUSED(cw_channel_create(context, CONSUMER, NULL, ranks + 1, 1, 8, &channel), "`producers` is a null pointer");
    REFUSED(cw_channel_create(context, CONSUMER, NULL, ranks, 0, 8, &channel), "capacity");
    REFUSED(cw_channel_create(context, CONSUMER, NULL, ranks, SIZE_MAX, 8, &channel), "capacity");
    REFUSED(cw_channel_create(context, CONSUMER, twice, 0, 1, 8, &channel), "producers");
    REFUSED(cw_channel_create(context, CONSUMER, twice, 3, 1, 8, &channel), "distinct producers");
    REFUSED(cw_channel_create(context, 99, NULL, ranks, 1, 8, &channel), "peer 99");
    if (ranks > 1)
        REFUSED(cw_channel_create(context, CONSUMER, NULL, ranks, 1 + rank, 8, &channel), "different shapes");
    EXPECT(!channel);
}

static void push_and_try_collective_calls(void *arg) {
    struct traffic *traffic = arg;
    cw_channel *other;
    EXPECT(push(traffic));
    REFUSED(cw_channel_create(context, rank, &rank, 1, 1, 8, &other), "callback");
    REFUSED(cw_channel_free(context, traffic->channel), "callback");
}

static void a_refused_call_loses_no_item(void) {
    struct traffic traffic = {0};
    char item[ITEM + 1] = {0};
    cw_peer from;
    size_t length;
    OK(cw_channel_create(context, rank, &rank, 1, CAPACITY, ITEM, &traffic.channel));
    cw_channel *channel = traffic.channel;
    in_handler(push_and_try_collective_calls, &traffic);
    FAILS(cw_channel_push(context, channel, item, ITEM + 1), CW_ERROR_LIMIT, "too long");
    REFUSED(cw_channel_push(context, channel, NULL, 1), "`item` is a null pointer");
    REFUSED(cw_channel_push(context, NULL, item, 1), "`channel` is a null pointer");
    OK(cw_flush(context, rank));
    REFUSED(cw_channel_pop(context, NULL, item, ITEM, &from, &length), "`channel` is a null pointer");
    REFUSED(cw_channel_pop(context, channel, NULL, ITEM, &from, &length), "`buffer` is a null pointer");
    REFUSED(cw_channel_pop(context, channel, item, ITEM - 1, &from, &length), "too short");
    REFUSED(cw_channel_pop(context, channel, item, ITEM, NULL, &length), "`producer` is a null pointer");
    REFUSED(cw_channel_pop(context, channel, item, ITEM, &from, NULL), "`length` is a null pointer");
    REFUSED(cw_channel_free(context, NULL), "`channel` is a null pointer");
    EXPECT(pop(&traffic) && !pop(&traffic));
    OK(cw_channel_free(context, channel));
}

int main(void) {
    join_job();
    a_channel_refuses_when_full_takes_turns_and_keeps_each_producers_order();
    each_end_can_do_only_its_own_job();
    a_channel_needs_one_sound_shape();
    a_refused_call_loses_no_item();
    leave_job();
}
