// Usage: rounds COUNT
// In each round, two ranks open a context each, connect, exchange letters and close. Nothing may pile up.

#define _GNU_SOURCE

#include <unistd.h>

#include "footprint.h"
#include "letters.h"

// What the courier's own lists may still grow by.
enum { HEAP_SLACK = 8 << 10 };

struct footprint {
    size_t descriptors, mappings, heap;
};

// The job's context, which only carries addresses.
static cw_context *courier;

static void count_letter(cw_context *caller, const cw_message *message, void *arg) {
    cw_message from_partner = *message;
    from_partner.peer = 1 - rank;
    read_letter(caller, &from_partner, arg);
}

static void play_round(void) {
    struct {
        size_t length;
        char bytes[1024];
    } own, both[2];
    const void *address;
    cw_peer peer;
    OK(cw_open(NULL, 0, &context));
    OK(cw_on_message(context, LETTER, count_letter, NULL));
    OK(cw_address(context, &address, &own.length));
    EXPECT(own.length <= sizeof own.bytes);
    memcpy(own.bytes, address, own.length);
    OK(cw_allgatherv(courier, NULL, 2, &own, sizeof own, (size_t[]){sizeof own, sizeof own}, both));
    OK(cw_connect(context, both[1 - rank].bytes, both[1 - rank].length, &peer));
    send_letter(peer, 100);
    send_letter(peer, 100000);
    await_letters(letters_to[peer]);
    OK(cw_close(context));
    if (rank == 0 && letters_read % 2000 == 0) EXPECT(write(STDOUT_FILENO, "1000 rounds\n", 12) == 12);
}

static size_t pick(size_t one, size_t other, int greater) { return (one > other) == greater ? one : other; }

// The most that was held between any two of `count` rounds, or the least.
static struct footprint play(int count, int most) {
    struct footprint held = most ? (struct footprint){0} : (struct footprint){SIZE_MAX, SIZE_MAX, SIZE_MAX};
    while (count--) {
        play_round();
        held = (struct footprint){pick(held.descriptors, open_descriptors(), most),
                                  pick(held.mappings, mappings(), most), pick(held.heap, heap_bytes(), most)};
    }
    return held;
}

int main(int count, char **words) {
    cw_options *options;
    EXPECT(count == 2);
    OK(cw_options_create(&options));
    OK(cw_options_set(options, "transports", "self,shm"));
    OK(cw_options_set(options, "shm_rotation", "0"));
    OK(cw_join(options, 0, &courier));
    cw_options_destroy(options);
    rank = cw_rank(courier);
    // The courier makes buffers the first time that it has to keep an address, which could otherwise be in any round.
    static char address_sized[sizeof(size_t) + 1024];
    OK(cw_send_and_wait(courier, rank, 0, NULL, 0, address_sized, sizeof address_sized));
    OK(cw_flush_received(courier));

    int rounds = atoi(words[1]), sample = rounds / 5;
    struct footprint early = play(sample, 1);
    for (int round = 2 * sample; round < rounds; round++) play_round();
    struct footprint late = play(sample, 0);
    printf("rank %u: descriptors %zu to %zu, mappings %zu to %zu, heap %zu to %zu\n", rank, early.descriptors,
           late.descriptors, early.mappings, late.mappings, early.heap, late.heap);
    EXPECT(late.descriptors <= early.descriptors && late.mappings <= early.mappings);
    EXPECT(late.heap <= early.heap + HEAP_SLACK);
    OK(cw_barrier(courier));
    OK(cw_close(courier));
}
