// Reserve, commit and abort, and the scratch that comes with them.

#include "pair.h"

// Reserves `length` bytes, and fills them and the scratch with `fill`.
static cw_reservation reserve(struct pair *pair, size_t length, char fill) {
    cw_reservation room = {.size = sizeof room};
    OK(cw_reserve(pair->sender, pair->peer, length, &room));
    EXPECT(room.id != 0 && (uintptr_t)room.data % 8 == 0 && (uintptr_t)room.scratch % 16 == 0);
    memset(room.data, fill, length);
    memset(room.scratch, fill, limit_of(pair->sender, CW_LIMIT_SCRATCH));
    return room;
}

static int is_filled(const char *bytes, size_t length, char fill) {
    while (length > 0 && bytes[length - 1] == fill) length--;
    return length == 0;
}

static void expect_delivered(struct pair *pair, uint64_t id, size_t length, char fill, uint32_t flags) {
    int before = pair->inbox.count;
    cw_status status = cw_commit(pair->sender, id, TAG, 64, length, flags, NULL);
    EXPECT(status == CW_OK || status == CW_QUEUED);
    PROGRESS_UNTIL(pair, pair->inbox.count > before);
    EXPECT(pair->inbox.message.header_length == 64 && pair->inbox.message.payload_length == length - 64);
    EXPECT(is_filled(pair->inbox.header, 64, fill) && is_filled(pair->inbox.payload, length - 64, fill));
}

static void open_reservations_block_nothing_and_leave_in_commit_order(struct pair *pair) {
    size_t longest = 64 + sizeof pair->inbox.payload;
    cw_reservation first = reserve(pair, longest, 'a'), second = reserve(pair, 100, 'b');
    cw_reservation third = reserve(pair, 5000, 'c');
    expect_nothing_in_flight(pair);
    expect_delivered(pair, third.id, 70, 'c', CW_SEND_MORE);
    OK(cw_unreserve(pair->sender, second.id));
    expect_delivered(pair, first.id, longest, 'a', 0);
}

static void kept_scratch_outlives_the_commit_until_the_abort(struct pair *pair) {
    cw_reservation kept = reserve(pair, 100, 'k');
    expect_delivered(pair, kept.id, 100, 'k', CW_COMMIT_KEEP_SCRATCH);
    for (int i = 0; i < 100; i++) expect_delivered(pair, reserve(pair, 100, 'o').id, 100, 'o', 0);
    REFUSED(cw_commit(pair->sender, kept.id, TAG, 0, 0, 0, NULL), "is not open");
    EXPECT(is_filled(kept.scratch, limit_of(pair->sender, CW_LIMIT_SCRATCH), 'k'));
    OK(cw_unreserve(pair->sender, kept.id));
    REFUSED(cw_unreserve(pair->sender, kept.id), "is not open");
}

static void a_refused_commit_leaves_the_reservation_open(struct pair *pair) {
    cw_completion unsized = {0};
    uint64_t id = reserve(pair, 100, 'r').id;
    REFUSED(cw_commit(pair->sender, id, TAG, 0, 101, 0, NULL), "of the 100 reserved");
    REFUSED(cw_commit(pair->sender, id, TAG, 9, 8, 0, NULL), "9 of them header");
    REFUSED(cw_commit(pair->sender, id, UINT16_MAX, 0, 8, 0, NULL), "is out of range");
    REFUSED(cw_commit(pair->sender, id, TAG, 0, 8, CW_SEND_NO_QUEUE, NULL), "`flags` has the bits 0x1");
    REFUSED(cw_commit(pair->sender, id, TAG, 0, 8, 0, &unsized), "`completion->size` is 0");
    expect_delivered(pair, id, 100, 'r', 0);
}

static void a_stale_id_does_not_name_a_later_reservation(struct pair *pair) {
    uint64_t committed = reserve(pair, 100, 'c').id;
    expect_delivered(pair, committed, 100, 'c', 0);
    uint64_t aborted = reserve(pair, 100, 'a').id;
    OK(cw_unreserve(pair->sender, aborted));
    uint64_t open = reserve(pair, 100, 'o').id, wrong[] = {committed, aborted, 0, UINT64_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        REFUSED(cw_commit(pair->sender, wrong[i], TAG, 0, 8, 0, NULL), "is not open");
        REFUSED(cw_unreserve(pair->sender, wrong[i]), "is not open");
    }
    expect_delivered(pair, open, 100, 'o', 0);
}

static void reservations_are_bounded_and_every_commit_succeeds(struct pair *pair) {
    enum { TOO_MANY = 10000 };
    static uint64_t ids[TOO_MANY];
    cw_reservation room = {.size = sizeof room};
    size_t longest = limit_of(pair->sender, CW_LIMIT_RESERVATION);
    FAILS(cw_reserve(pair->sender, pair->peer, longest + 1, &room), CW_ERROR_LIMIT, "cannot reserve");
    int count = 0, queued = 0;
    cw_status status;
    while ((status = cw_reserve(pair->sender, pair->peer, 8000, &room)) == CW_OK && count < TOO_MANY) {
        memset(room.data, 0, 8000);
        ids[count++] = room.id;
    }
    EXPECT(status == CW_RETRY && count > 1);
    struct outcome sent;
    cw_completion done = recording(&sent);
    for (int i = 0; i < count; i++) {
        status = cw_commit(pair->sender, ids[i], TAG, 0, 8000, 0, &done);
        EXPECT(status == CW_OK || status == CW_QUEUED);
        queued += status == CW_QUEUED;
    }
    PROGRESS_UNTIL(pair, pair->inbox.count == count && sent.count == queued);
    // This one is left for the close to free.
    reserve(pair, 8000, 'z');
}

int main(void) {
    WITH_PAIR(open_reservations_block_nothing_and_leave_in_commit_order);
    WITH_PAIR(kept_scratch_outlives_the_commit_until_the_abort);
    WITH_PAIR(a_refused_commit_leaves_the_reservation_open);
    WITH_PAIR(a_stale_id_does_not_name_a_later_reservation);
    WITH_PAIR(reservations_are_bounded_and_every_commit_succeeds);
}
