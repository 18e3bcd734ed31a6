// Bad arguments. Each gets an error that names the cause, and sends nothing, which closing the pair verifies.

#include "pair.h"

static uint64_t aligned[32];
#define MISALIGNED ((void *)((uintptr_t)aligned + 1))

static int never(void *arg) {
    (void)arg;
    return 0;
}

static void every_call_refuses(cw_context *bad, const char *cause) {
    const void *address;
    size_t length;
    uint64_t count;
    cw_peer peer;
    int descriptor;
    char text[8] = "";
    cw_reservation reservation = {.size = sizeof reservation};
    cw_completion done = {.size = sizeof done};
    REFUSED(cw_unreserve(bad, 1), cause);
    REFUSED(cw_accept(bad, 1, text, sizeof text, &done), cause);
    REFUSED(cw_address(bad, &address, &length), cause);
    REFUSED(cw_arm(bad), cause);
    REFUSED(cw_barrier(bad), cause);
    REFUSED(cw_check_peer(bad, 0), cause);
    REFUSED(cw_close(bad), cause);
    REFUSED(cw_commit(bad, 1, TAG, 0, 0, 0, NULL), cause);
    REFUSED(cw_connect(bad, text, sizeof text, &peer), cause);
    REFUSED(cw_counter(bad, "shm.sent", &count), cause);
    REFUSED(cw_decline(bad, 1), cause);
    REFUSED(cw_describe_peer(bad, 0, text, sizeof text), cause);
    REFUSED(cw_descriptor(bad, &descriptor), cause);
    REFUSED(cw_find_peer(bad, text, sizeof text, &peer), cause);
    REFUSED(cw_flush_sent(bad), cause);
    REFUSED(cw_limit(bad, CW_LIMIT_TAGS, &length), cause);
    REFUSED(cw_on_message(bad, TAG, NULL, NULL), cause);
    REFUSED(cw_on_peer(bad, NULL, NULL), cause);
    REFUSED(cw_progress(bad), cause);
    REFUSED(cw_rank(bad), cause);
    REFUSED(cw_reaches(bad, text, sizeof text), cause);
    REFUSED(cw_reserve(bad, 0, 8, &reservation), cause);
    REFUSED(cw_send(bad, 0, TAG, NULL, 0, NULL, 0, 0, NULL), cause);
    REFUSED(cw_send_and_wait(bad, 0, TAG, NULL, 0, NULL, 0), cause);
    REFUSED(cw_size(bad), cause);
    REFUSED(cw_wait(bad, 0), cause);
    REFUSED(cw_wait_until(bad, never, NULL, 0), cause);
    REFUSED(cw_wake(bad), cause);
}

static void null_pointers_are_refused_by_name(struct pair *pair) {
    cw_context *context = pair->sender;
    const void *address = NULL;
    size_t length = 7;
    uint64_t count;
    cw_peer peer;
    REFUSED(cw_open(NULL, 0, NULL), "`context` is a null pointer");
    REFUSED(cw_join(NULL, 0, NULL), "`context` is a null pointer");
    REFUSED(cw_address(context, NULL, &length), "`address` is a null pointer");
    REFUSED(cw_address(context, &address, NULL), "`length` is a null pointer");
    EXPECT(address == NULL && length == 7);
    REFUSED(cw_limit(context, CW_LIMIT_TAGS, NULL), "`value` is a null pointer");
    REFUSED(cw_counter(context, NULL, &count), "`name` is a null pointer");
    REFUSED(cw_counter(context, "shm.sent", NULL), "`value` is a null pointer");
    REFUSED(cw_connect(context, NULL, 9, &peer), "`address` is a null pointer, but its length is 9");
    REFUSED(cw_connect(context, "address", 7, NULL), "`peer` is a null pointer");
    REFUSED(cw_reaches(context, NULL, 9), "`address` is a null pointer");
    REFUSED(cw_find_peer(context, "address", 7, NULL), "`peer` is a null pointer");
    REFUSED(cw_describe_peer(context, 0, NULL, 9), "`buffer` is a null pointer");
    REFUSED(cw_descriptor(context, NULL), "`descriptor` is a null pointer");
    REFUSED(cw_wait_until(context, NULL, NULL, 0), "`condition` is a null pointer");
    REFUSED(cw_reserve(context, pair->peer, 8, NULL), "`reservation` is a null pointer");
    REFUSED(cw_send(context, pair->peer, TAG, NULL, 1, NULL, 0, 0, NULL), "`header` is a null pointer");
    REFUSED(cw_send(context, pair->peer, TAG, NULL, 0, NULL, 1, 0, NULL), "`payload` is a null pointer");
    REFUSED(cw_send_and_wait(context, pair->peer, TAG, NULL, 0, NULL, 1), "`payload` is a null pointer");
}

static void misaligned_pointers_are_refused_by_name(struct pair *pair) {
    cw_context *context;
    REFUSED(cw_open(MISALIGNED, 0, &context), "`options` is misaligned");
    REFUSED(cw_open(NULL, 0, MISALIGNED), "`context` is misaligned");
    context = pair->sender;
    REFUSED(cw_limit(context, CW_LIMIT_TAGS, MISALIGNED), "`value` is misaligned");
    REFUSED(cw_reserve(context, pair->peer, 8, MISALIGNED), "`reservation` is misaligned");
    REFUSED(cw_send(context, pair->peer, TAG, NULL, 0, NULL, 0, 0, MISALIGNED), "`completion` is misaligned");
}

static void a_longer_completion_passes_only_if_its_new_fields_are_0(struct pair *pair) {
    struct {
        cw_completion known;
        uint64_t later;
    } done = {.later = 1};
    size_t wrong[] = {0, sizeof done.known - 1, sizeof done, SIZE_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        done.known.size = wrong[i];
        REFUSED(cw_send(pair->sender, pair->peer, TAG, NULL, 0, NULL, 0, 0, &done.known), "`completion->size`");
    }
    expect_nothing_in_flight(pair);
    done.known.size = sizeof done;
    done.later = 0;
    STARTS(cw_send(pair->sender, pair->peer, TAG, NULL, 0, NULL, 0, 0, &done.known));
    PROGRESS_UNTIL(pair, pair->inbox.count == 2);
}

static void a_longer_reservation_passes_only_if_its_new_fields_are_0(struct pair *pair) {
    struct {
        cw_reservation known;
        uint64_t later;
    } room = {.later = 1};
    size_t wrong[] = {0, sizeof room.known - 1, sizeof room, SIZE_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        room.known.size = wrong[i];
        REFUSED(cw_reserve(pair->sender, pair->peer, 8, &room.known), "`reservation->size`");
        EXPECT(room.known.id == 0 && room.known.data == NULL);
    }
    room.known.size = sizeof room;
    room.later = 0;
    OK(cw_reserve(pair->sender, pair->peer, 8, &room.known));
    EXPECT(room.known.size == sizeof room && room.later == 0);
    OK(cw_unreserve(pair->sender, room.known.id));
}

static void unknown_flags_are_refused(struct pair *pair) {
    cw_context *context = NULL;
    REFUSED(cw_open(NULL, 0x80, &context), "`flags` has the bits 0x80");
    REFUSED(cw_join(NULL, 0x80 | CW_OPEN_SHARED, &context), "`flags` has the bits 0x80");
    EXPECT(context == NULL);
    REFUSED(cw_send(pair->sender, pair->peer, TAG, NULL, 0, NULL, 0, CW_COMMIT_KEEP_SCRATCH, NULL), "bits 0x4");
}

static void values_out_of_range_are_refused(struct pair *pair) {
    static char bytes[LARGE];
    cw_context *context = pair->sender;
    size_t value, header = limit_of(context, CW_LIMIT_HEADER);
    uint64_t count;
    uint32_t tags[] = {limit_of(context, CW_LIMIT_TAGS), (1 << 16) + TAG, UINT32_MAX};
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
        REFUSED(cw_send(context, pair->peer, tags[i], NULL, 0, NULL, 0, 0, NULL), "is out of range");
        REFUSED(cw_on_message(context, tags[i], record_message, NULL), "is out of range");
    }
    REFUSED(cw_send(context, 99, TAG, NULL, 0, NULL, 0, 0, NULL), "no peer 99");
    REFUSED(cw_check_peer(context, UINT32_MAX), "no peer 4294967295");
    REFUSED(cw_send(context, pair->peer, TAG, NULL, 0, bytes, SIZE_MAX, 0, NULL), "impossible length");
    FAILS(cw_send(context, pair->peer, TAG, bytes, header + 1, NULL, 0, 0, NULL), CW_ERROR_LIMIT, "header");
    FAILS(cw_send(context, pair->peer, TAG, NULL, 0, bytes, LARGE, CW_SEND_NO_QUEUE, NULL), CW_ERROR_LIMIT,
          "has to be queued");
    REFUSED(cw_limit(context, 99, &value), "`limit` is 99");
    REFUSED(cw_counter(context, "self.snet", &count), "self.sent");
}

static void call_back_in(cw_context *context, const cw_message *message, void *calls) {
    const char *cause = "a handler or callback may not";
    REFUSED(cw_progress(context), cause);
    REFUSED(cw_wait(context, 0), cause);
    REFUSED(cw_wait_until(context, never, NULL, 0), cause);
    REFUSED(cw_flush_sent(context), cause);
    REFUSED(cw_barrier(context), cause);
    REFUSED(cw_send_and_wait(context, message->peer, TAG, NULL, 0, NULL, 0), cause);
    REFUSED(cw_close(context), cause);
    ++*(int *)calls;
}

static void a_handler_cannot_make_progress_or_close(struct pair *pair) {
    int calls = 0;
    OK(cw_on_message(pair->receiver, TAG + 1, call_back_in, &calls));
    STARTS(cw_send(pair->sender, pair->peer, TAG + 1, NULL, 0, NULL, 0, 0, NULL));
    PROGRESS_UNTIL(pair, calls == 1);
    OK(cw_barrier(pair->receiver));
}

int main(void) {
    every_call_refuses(NULL, "`context` is a null pointer");
    every_call_refuses(MISALIGNED, "`context` is misaligned");
    WITH_PAIR(null_pointers_are_refused_by_name);
    WITH_PAIR(misaligned_pointers_are_refused_by_name);
    WITH_PAIR(a_longer_completion_passes_only_if_its_new_fields_are_0);
    WITH_PAIR(a_longer_reservation_passes_only_if_its_new_fields_are_0);
    WITH_PAIR(unknown_flags_are_refused);
    WITH_PAIR(values_out_of_range_are_refused);
    WITH_PAIR(a_handler_cannot_make_progress_or_close);
}
