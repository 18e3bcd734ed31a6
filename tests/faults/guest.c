// Usage: guest float-traps | closed-streams | plain
// A host that sets itself up in this way, and then uses every path: messages, each kind of region, and a sleep.

#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <stdatomic.h>
#include <unistd.h>

#include "letters.h"

enum { STREAMS = 3, REGION = 100000 };

static atomic_bool is_done;

// A placeholder is as good as closed: nothing can be read from it or written to it.
static void *keep_logging(void *unused) {
    while (!is_done) {
        for (int stream = 0; stream < STREAMS; stream++) {
            int flags = fcntl(stream, F_GETFL);
            EXPECT(flags < 0 || flags & O_PATH);
            EXPECT(write(stream, "a line for the log\n", 19) < 0 && errno == EBADF);
        }
    }
    return unused;
}

static void expect_streams_closed(void) {
    for (int stream = 0; stream < STREAMS; stream++) EXPECT(fcntl(stream, F_GETFD) < 0);
}

// So many of the longest that each method of transfer is timed.
static void exchange_letters(void) {
    static const size_t lengths[] = {8, 3000, 20000, 100000, 2 << 20};
    uint64_t due = 0;
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    for (int round = 0; round < (is_on_network() ? 3 : 20); round++) {
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++, due++) send_letter(next_rank, lengths[i]);
        await_letters(due);
    }
}

static void access_memory(enum memory memory) {
    // As a float or a double it is a signalling NaN.
    static const uint64_t integer = 0x7ff000017f800001;
    struct regions regions = expose(memory, REGION, CW_REGION_ALL_RIGHTS);
    cw_transfer put = transfer_at(&regions, 8, (void *)letter(rank, 0, REGION - 8), REGION - 8);
    cw_atomic_request maximum = increment_at(&regions, 0);
    maximum.op = CW_ATOMIC_MAX;
    maximum.operand = &integer;
    STARTS(cw_put(context, &put, NULL));
    STARTS(cw_atomic(context, &maximum, NULL));
    OK(cw_sync(context));
    EXPECT(!memcmp(regions.own.base, &integer, 8));
    EXPECT(!memcmp((char *)regions.own.base + 8, letter(previous_rank, 0, REGION - 8), REGION - 8));
    withdraw(&regions);
}

static void use_every_path(void) {
    int descriptor;
    join_job();
    OK(cw_descriptor(context, &descriptor));
    EXPECT(descriptor >= STREAMS);
    ON_EACH_MEMORY(access_memory);
    exchange_letters();
    leave_job();
}

static void with_float_traps(void) {
    char endless[400] = "";
    cw_options *options;
    EXPECT(feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW) >= 0);
    OK(cw_options_create(&options));
    memset(endless, '9', 305);
    EXPECT(cw_options_set(options, "backlog", strcat(endless, " TiB")) < 0);
    cw_options_destroy(options);
    use_every_path();
}

static void with_closed_streams(void) {
    pthread_t logger;
    EXPECT(stderr = fdopen(dup(STDERR_FILENO), "w"));
    for (int stream = 0; stream < STREAMS; stream++) close(stream);
    EXPECT(!pthread_create(&logger, NULL, keep_logging, NULL));
    use_every_path();
    is_done = 1;
    EXPECT(!pthread_join(logger, NULL));
    expect_streams_closed();
}

int main(int count, char **words) {
    EXPECT(count == 2);
    if (!strcmp(words[1], "float-traps")) with_float_traps();
    else if (!strcmp(words[1], "closed-streams")) with_closed_streams();
    else use_every_path();
}
