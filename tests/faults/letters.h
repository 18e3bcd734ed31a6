// Messages whose every byte is checked. The header gives a letter's number, and the payload follows from that.

#ifndef LETTERS_H
#define LETTERS_H

#include "../c/job.h"

enum { LETTER = TAG + 1, LONGEST = (4 << 20) + 1, SHIFTS = 4093, MOST_AUTHORS = 64 };

// How many letters have gone to each rank, how many have begun to come from each, and how many are whole.
static uint64_t letters_to[MOST_AUTHORS], letters_from[MOST_AUTHORS], letters_read;

// LONGEST bytes that depend on `number`. They are made only as far as they are asked for.
static inline const unsigned char *text_of(uint64_t number, size_t length) {
    static unsigned char noise[LONGEST + SHIFTS];
    static uint64_t made, state;
    EXPECT(length <= LONGEST);
    for (; made < length + SHIFTS; made++) noise[made] = (state = state * 6364136223846793005u + 1) >> 56;
    return noise + number % SHIFTS;
}

static inline const unsigned char *letter(cw_peer author, uint64_t number, size_t length) {
    return text_of(61 * author + number, length);
}

static inline void check_accepted(cw_context *caller, cw_status status, void *const *state) {
    EXPECT(caller && status == CW_OK && !memcmp(state[0], state[1], (size_t)state[2]));
    free(state[0]);
    letters_read++;
}

static inline void read_letter(cw_context *caller, const cw_message *message, void *arg) {
    EXPECT(!arg && message->peer < MOST_AUTHORS);
    uint64_t number = letters_from[message->peer]++;
    size_t length = message->payload_length;
    const void *expected = letter(message->peer, number, length);
    EXPECT(message->header_length == sizeof number && !memcmp(message->header, &number, sizeof number));
    if (message->offer) {
        void *buffer = malloc(length);
        cw_completion done = {sizeof done, check_accepted, {buffer, (void *)expected, (void *)length}};
        EXPECT_STATUS(cw_accept(caller, message->offer, buffer, length, &done), CW_QUEUED);
    } else {
        EXPECT(!memcmp(message->payload, expected, length));
        letters_read++;
    }
}

static inline cw_status try_letter(cw_peer to, size_t length) {
    uint64_t number = letters_to[to];
    cw_status status =
        cw_send(context, to, LETTER, &number, sizeof number, letter(rank, number, length), length, 0, NULL);
    EXPECT(status >= 0);
    letters_to[to] += status != CW_RETRY;
    return status;
}

static inline void send_letter(cw_peer to, size_t length) {
    while (try_letter(to, length) == CW_RETRY) OK(cw_wait(context, CW_FOREVER));
}

static inline int has_read(void *count) { return letters_read >= *(uint64_t *)count; }

// Waits until `count` letters have been read since the start.
static inline void await_letters(uint64_t count) { OK(cw_wait_until(context, has_read, &count, CW_FOREVER)); }

#endif
