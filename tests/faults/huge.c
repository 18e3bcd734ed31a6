// Usage: huge OPERATION
// Moves 5 GiB from rank 0 to rank 1 in one send, put or get.
//
// The range is made of tiles. Nearly all are one small file, mapped again and again, so it takes little memory. The
// landmarks are tiles of their own, which show whether data came from and went to the right place.

#define _GNU_SOURCE

#include <sys/mman.h>
#include <unistd.h>

#include "letters.h"

// No power of two is a multiple of a tile, so an offset that wraps lands out of step.
#define TILE ((size_t)5 << 19)
#define LENGTH ((size_t)5 << 30)

// The first stands for all the tiles that are the same.
static const size_t DISTINCT[] = {1, 0, ((size_t)2 << 30) / TILE, ((size_t)4 << 30) / TILE,
                                  ((size_t)4 << 30) / TILE + 1, LENGTH / TILE - 1};
enum { KINDS = sizeof DISTINCT / sizeof *DISTINCT };

static char *range;

static void map_range(void) {
    int file = memfd_create("tile", 0), access = PROT_READ | PROT_WRITE, fixed = MAP_FIXED | MAP_POPULATE;
    range = mmap(NULL, LENGTH, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(range != MAP_FAILED && !ftruncate(file, TILE));
    for (char *tile = range; tile < range + LENGTH; tile += TILE) {
        EXPECT(mmap(tile, TILE, access, fixed | MAP_SHARED, file, 0) == tile);
    }
    for (size_t i = 1; i < KINDS; i++) {
        char *tile = range + DISTINCT[i] * TILE;
        EXPECT(mmap(tile, TILE, access, fixed | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == tile);
    }
}

static void accept_all(cw_context *caller, const cw_message *message, void *outcome) {
    cw_completion done = recording(outcome);
    EXPECT(message->payload_length == LENGTH);
    EXPECT_STATUS(cw_accept(caller, message->offer, range, LENGTH, &done), CW_QUEUED);
}

static void move(const char *operation, const struct regions *regions) {
    cw_transfer all = transfer_at(regions, 0, range, LENGTH);
    if (!strcmp(operation, "put")) {
        if (rank == 0) STARTS(cw_put(context, &all, NULL));
    } else if (!strcmp(operation, "get")) {
        if (rank == 1) STARTS(cw_get(context, &all, NULL));
    } else if (rank == 0) {
        EXPECT(!strcmp(operation, "send"));
        OK(cw_send_and_wait(context, 1, TAG, NULL, 0, range, LENGTH));
    } else {
        struct outcome arrival = {0};
        OK(cw_on_message(context, TAG, accept_all, &arrival));
        OK(ending(CW_QUEUED, &arrival));
        OK(cw_on_message(context, TAG, NULL, NULL));
    }
    OK(cw_sync(context));
}

int main(int count, char **words) {
    struct regions regions = {.own.size = sizeof(cw_region)};
    cw_region both[2];
    EXPECT(count == 2);
    map_range();
    join_job();
    OK(cw_register(context, range, LENGTH, CW_REGION_ALL_RIGHTS, &regions.own));
    OK(cw_allgatherv(context, NULL, 2, &regions.own, sizeof *both, (size_t[]){sizeof *both, sizeof *both}, both));
    regions.next = both[next_rank];
    for (size_t i = 0; rank == 0 && i < KINDS; i++) memcpy(range + DISTINCT[i] * TILE, text_of(i, TILE), TILE);
    OK(cw_barrier(context));
    move(words[1], &regions);
    for (size_t i = 0; i < KINDS; i++) EXPECT(!memcmp(range + DISTINCT[i] * TILE, text_of(i, TILE), TILE));
    withdraw(&regions);
    leave_job();
}
