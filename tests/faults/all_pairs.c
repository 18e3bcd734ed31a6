// Usage: all_pairs [ROUNDS | EVENT ROUND]
// Every pair of ranks exchanges letters of many sizes, and each rank puts to and gets from the next. EVENT befalls
// the last rank before ROUND. In the end each prints its paths, as `corewire check` does.

#define _GNU_SOURCE

#include <fcntl.h>
#include <unistd.h>

#include "letters.h"
#include "seccomp.h"

enum { ROUNDS = 8, REGION = 300000 };

static const size_t LENGTHS[] = {0, 100, 900, 3000, 20000, 32768, 100000, 600000};

static void exchange(struct regions *regions, int round) {
    static unsigned char fetched[REGION];
    static uint64_t due;
    for (size_t i = 0; i < sizeof LENGTHS / sizeof *LENGTHS; i++) {
        for (cw_peer step = 1; step < ranks; step++, due++) send_letter((rank + step) % ranks, LENGTHS[i]);
    }
    await_letters(due);

    cw_transfer put = transfer_at(regions, 0, (void *)letter(rank, round, REGION), REGION);
    cw_transfer get = transfer_at(regions, 0, fetched, REGION);
    STARTS(cw_put(context, &put, NULL));
    OK(cw_fence(context, next_rank));
    STARTS(cw_get(context, &get, NULL));
    OK(cw_sync(context));
    EXPECT(!memcmp(regions->own.base, letter(previous_rank, round, REGION), REGION));
    EXPECT(!memcmp(fetched, put.local, REGION));
    OK(cw_barrier(context));
}

static void deny_cma(void) {
    deny(SYS_process_vm_readv);
    deny(SYS_process_vm_writev);
}

// Refuses to touch a /dev/shm of a machine's size.
static void fill_dev_shm(void) {
    static const char page[4096];
    int file = open("/dev/shm", O_TMPFILE | O_WRONLY, 0600), pages = 0;
    while (write(file, page, sizeof page) > 0) EXPECT(++pages <= 1 << 14);
    EXPECT(errno == ENOSPC);
}

static void undergo(const char *event) {
    if (!strcmp(event, "cma-denied")) {
        deny_cma();
    } else if (!strcmp(event, "not-dumpable")) {
        EXPECT(!prctl(PR_SET_DUMPABLE, 0));
    } else {
        EXPECT(!strcmp(event, "dev-shm-fills"));
        fill_dev_shm();
    }
}

static void run(int rounds, const char *event, int moment) {
    struct regions regions = expose(REGISTERED, REGION, CW_REGION_ALL_RIGHTS);
    for (int round = 0; round < rounds; round++) {
        if (event && round == moment && rank == ranks - 1) undergo(event);
        OK(cw_barrier(context));
        exchange(&regions, round);
    }
    withdraw(&regions);
}

int main(int count, char **words) {
    join_job();
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    run(count == 2 ? atoi(words[1]) : ROUNDS, count > 2 ? words[1] : NULL, count > 2 ? atoi(words[2]) : 0);
    for (cw_peer peer = 0; peer < ranks; peer++) {
        char path[256];
        OK(cw_describe_peer(context, peer, path, sizeof path));
        printf("rank %u -> rank %u: %s\n", rank, peer, path);
    }
    fflush(stdout);
    leave_job();
}
