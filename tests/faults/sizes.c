// Usage: sizes DENSE
// Messages, puts and gets of every length up to DENSE, and around each larger threshold; and empty regions.

#include "letters.h"

// A threshold may count the header and the library's own framing, so the lengths below it are tried too.
enum { FRAMING = 136, KIB = 1024, MOST_LENGTHS = 40000, BATCH = 5 << 20 };

// Fragments, the longest small payload, the eager limit and buffer; then chunks, credit and the rotation.
static const size_t FRAMED[] = {4 * KIB, 16 * KIB, 32 * KIB, 33 * KIB, 36 * KIB};
static const size_t PLAIN[] = {64 * KIB, 128 * KIB, 256 * KIB, 1024 * KIB, 2048 * KIB, 4096 * KIB};

static size_t lengths[MOST_LENGTHS], count;

static void add_lengths(size_t first, size_t last) {
    for (size_t length = first; length <= last; length++) {
        EXPECT(count < MOST_LENGTHS);
        if (!count || length > lengths[count - 1]) lengths[count++] = length;
    }
}

static void headerless_has_arrived(cw_context *caller, const cw_message *message, void *arrived) {
    size_t length = lengths[(*(size_t *)arrived)++];
    EXPECT(caller && message->header_length == 0 && message->payload_length == length && !message->offer);
    EXPECT(!memcmp(message->payload, text_of(length, length), length));
}

static void messages_arrive_whole(void) {
    size_t small = 0, arrived = 0;
    OK(cw_on_message(context, TAG, headerless_has_arrived, &arrived));
    for (size_t i = 0; i < count; i++) {
        size_t length = lengths[i];
        send_letter(next_rank, length);
        if (length <= limit_of(context, CW_LIMIT_SMALL)) {
            OK(cw_send_and_wait(context, next_rank, TAG, NULL, 0, text_of(length, length), length));
            small++;
        }
    }
    await_letters(count);
    while (arrived < small) OK(cw_wait(context, CW_FOREVER));
    OK(cw_on_message(context, TAG, NULL, NULL));
}

static void start(cw_status (*call)(cw_context *, const cw_transfer *, const cw_completion *), cw_transfer transfer) {
    cw_status status;
    while ((status = call(context, &transfer, NULL)) == CW_RETRY) OK(cw_wait(context, CW_FOREVER));
    STARTS(status);
}

// The pieces from `first` to `end` lie one after another, each followed by a byte that must stay 0.
static void expect_pieces(const unsigned char *at, size_t first, size_t end) {
    for (size_t i = first; i < end; at += lengths[i++] + 1) {
        EXPECT(!memcmp(at, text_of(i, lengths[i]), lengths[i]) && at[lengths[i]] == 0);
    }
}

static void transfers_move_exactly_their_bytes(enum memory memory) {
    static unsigned char fetched[BATCH];
    struct regions regions = expose(memory, BATCH, CW_REGION_ALL_RIGHTS);
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t at = 0; end < count && at + lengths[end] < BATCH; at += lengths[end++] + 1) {
            start(cw_put, transfer_at(&regions, at, (void *)text_of(end, lengths[end]), lengths[end]));
        }
        OK(cw_sync(context));
        expect_pieces(regions.own.base, first, end);
        for (size_t i = first, at = 0; i < end; at += lengths[i++] + 1) {
            start(cw_get, transfer_at(&regions, at, fetched + at, lengths[i]));
        }
        OK(cw_sync(context));
        expect_pieces(fetched, first, end);
        memset(regions.own.base, 0, BATCH);
        memset(fetched, 0, BATCH);
        OK(cw_barrier(context));
    }
    withdraw(&regions);
}

static void an_empty_region_takes_only_empty_transfers(enum memory memory) {
    struct regions regions = expose(memory, 0, CW_REGION_ALL_RIGHTS);
    char byte = 1;
    start(cw_put, transfer_at(&regions, 0, NULL, 0));
    start(cw_get, transfer_at(&regions, 0, NULL, 0));
    OK(cw_flush(context, next_rank));
    cw_transfer beyond = transfer_at(&regions, 0, &byte, 1);
    EXPECT_STATUS(cw_put(context, &beyond, NULL), CW_ERROR_ACCESS);
    EXPECT_STATUS(cw_get(context, &beyond, NULL), CW_ERROR_ACCESS);
    EXPECT(byte == 1);
    withdraw(&regions);
}

int main(int arguments, char **words) {
    EXPECT(arguments == 2);
    add_lengths(0, atoi(words[1]));
    for (size_t i = 0; i < sizeof FRAMED / sizeof *FRAMED; i++) add_lengths(FRAMED[i] - FRAMING, FRAMED[i] + 1);
    for (size_t i = 0; i < sizeof PLAIN / sizeof *PLAIN; i++) add_lengths(PLAIN[i] - 1, PLAIN[i] + 1);
    join_job();
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    messages_arrive_whole();
    ON_EACH_MEMORY(an_empty_region_takes_only_empty_transfers);
    // On a network the kinds of memory all take one path.
    char path[8];
    OK(cw_describe_peer(context, next_rank, path, sizeof path));
    if (!strncmp(path, "shm:", 4)) transfers_move_exactly_their_bytes(ALLOCATED);
    transfers_move_exactly_their_bytes(REGISTERED);
    leave_job();
}
