// Usage: ring LAPS
// Ranks on two CPUs pass a token. Even ranks sleep in the library and odd ones on its descriptor, with no time limit.

#define _GNU_SOURCE

#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "letters.h"

static void keep_to_two_cpus(void) {
    cpu_set_t cpus;
    EXPECT(!sched_getaffinity(0, sizeof cpus, &cpus));
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > 2; cpu--) CPU_CLR(cpu, &cpus);
    EXPECT(!sched_setaffinity(0, sizeof cpus, &cpus));
}

static void await_on_descriptor(uint64_t count) {
    struct pollfd readable = {.events = POLLIN};
    OK(cw_descriptor(context, &readable.fd));
    for (;;) {
        EXPECT(cw_progress(context) >= 0);
        if (has_read(&count)) return;
        cw_status armed = cw_arm(context);
        EXPECT(armed == CW_RETRY || (armed == CW_OK && poll(&readable, 1, -1) == 1));
    }
}

int main(int count, char **words) {
    EXPECT(count == 2);
    keep_to_two_cpus();
    join_job();
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    srand(rank);
    for (int lap = 1; lap <= atoi(words[1]); lap++) {
        if (rank == 0) send_letter(next_rank, 8);
        (rank % 2 ? await_on_descriptor : await_letters)(lap);
        // The token finds the next rank polling, falling asleep or long asleep.
        if (rand() % 32 == 0) usleep(1 << rand() % 12);
        if (rank != 0) send_letter(next_rank, 8);
    }
    leave_job();
}
