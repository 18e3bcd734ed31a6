// Addresses and keys that are well formed, but of another version or of a context that has ended.

#define _GNU_SOURCE

#include "traffic.h"

enum { CALLER = 0, LIVE, CLOSED, KILLED };

static uint32_t crc32(const unsigned char *bytes, size_t length) {
    uint32_t crc = UINT32_MAX;
    for (size_t at = 0; at < length; at++) {
        crc ^= bytes[at];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

static void a_damaged_address_is_refused(struct seat seat) {
    cw_peer peer;
    for (size_t at = 0; at < seat.address_length; at++) {
        FAILS(cw_connect(context, seat.address, at, &peer), CW_ERROR_ADDRESS, "address");
        seat.address[at] ^= 1 << at % 8;
        FAILS(cw_connect(context, seat.address, seat.address_length, &peer), CW_ERROR_ADDRESS, "address");
        seat.address[at] ^= 1 << at % 8;
    }
}

// An address has its version after two bytes, and ends with a CRC-32 of the rest.
static void an_address_of_another_version_is_named(struct seat seat) {
    cw_peer peer;
    seat.address[2] = 99;
    uint32_t crc = crc32((unsigned char *)seat.address, seat.address_length - sizeof crc);
    memcpy(seat.address + seat.address_length - sizeof crc, &crc, sizeof crc);
    FAILS(cw_connect(context, seat.address, seat.address_length, &peer), CW_ERROR_ADDRESS, "version 99");
}

// A key has its version in the last byte of its first word, and ends with the sum of its other words.
static void a_key_of_another_version_is_named(const struct link *link) {
    uint64_t key[CW_KEY_SIZE / 8], word = 7;
    memcpy(key, link->region.key, sizeof key);
    key[0] += 1ull << 56, key[CW_KEY_SIZE / 8 - 1] += 1ull << 56;
    cw_transfer put = {sizeof put, link->peer, 0, key, (uintptr_t)link->region.base, &word, sizeof word, 0};
    FAILS(cw_put(context, &put, NULL), CW_ERROR_ADDRESS, "another version");
}

// A transport that can tell at once refuses the connect. On another, the first operations fail.
static void stale_addresses_are_unreachable(void) {
    int64_t start = now();
    for (int gone = CLOSED; gone <= KILLED; gone++) {
        const struct seat *seat = &board->seats[gone];
        cw_peer peer;
        cw_status status = cw_connect(context, seat->address, seat->address_length, &peer);
        if (status == CW_OK) open_link(gone, peer, seat->region, ALL_DEEDS);
        else EXPECT_STATUS(status, CW_ERROR_UNREACHABLE), printf("at the connect: %s\n", cw_last_error());
    }
    for (struct link *link = links + CLOSED; link <= links + KILLED && link->is_open; link++) {
        WORK_UNTIL(link->failure);
        printf("after %lld ms: %s\n", (long long)(now() - start) / MILLISECOND, link->cause);
        EXPECT_STATUS(link->failure, CW_ERROR_UNREACHABLE);
        EXPECT(link->succeeded == 0 && link->failed > 0);
    }
}

static void call(void) {
    open_rank();
    IDLE_UNTIL(board->cue);
    a_damaged_address_is_refused(board->seats[LIVE]);
    an_address_of_another_version_is_named(board->seats[LIVE]);
    struct link *live = meet(LIVE, 0);
    a_key_of_another_version_is_named(live);
    stale_addresses_are_unreachable();
    live->deeds = ALL_DEEDS;
    prove_alive(live, 50);
    part(live);
    OK(cw_close(context));
}

static void answer(void) {
    open_rank();
    IDLE_UNTIL(rank != LIVE || board->cue);
    if (rank == LIVE) part(meet(CALLER, 0));
    if (rank == KILLED) IDLE_UNTIL(0);
    OK(cw_close(context));
    reach(2);
}

int main(void) {
    for (int number = CALLER; number <= KILLED; number++) start(number, number == CALLER ? call : answer);
    IDLE_UNTIL(has_reached(CALLER, 1) && has_reached(LIVE, 1) && has_reached(CLOSED, 2) && has_reached(KILLED, 1));
    kill_rank(KILLED);
    board->cue = 1;
    finish();
}
