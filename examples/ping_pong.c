// Two ranks bounce a counter between them, and rank 0 prints how long a round trip takes.
//
//     cargo build --release
//     cc -O2 examples/ping_pong.c -Iinclude -Ltarget/release -lcorewire -Wl,-rpath,"$PWD/target/release"
//     target/release/corewire run -n 2 ./a.out

#define _POSIX_C_SOURCE 200809L

#include <corewire.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BALL = 0, ROUNDS = 10000 };

static int32_t check(int32_t status) {
    if (status < 0) {
        fprintf(stderr, "ping_pong: %s\n", cw_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void on_ball(cw_context *context, const cw_message *message, void *ball) {
    (void)context;
    *(int32_t *)ball = *(const int32_t *)message->header;
}

int main(void) {
    cw_context *context;
    check(cw_join(NULL, 0, &context));
    if (check(cw_size(context)) != 2) {
        fputs("ping_pong: this needs two ranks: start it with `corewire run -n 2`\n", stderr);
        cw_close(context);
        return EXIT_FAILURE;
    }
    int32_t rank = check(cw_rank(context)), ball = 0;
    check(cw_on_message(context, BALL, on_ball, &ball));

    // Rank 0 makes the odd strokes, and rank 1 the even ones.
    double started = nanoseconds();
    for (int32_t stroke = 1; stroke <= 2 * ROUNDS; stroke++) {
        if (stroke % 2 == rank) {
            while (ball != stroke) check(cw_wait(context, CW_FOREVER));
        } else {
            check(cw_send_and_wait(context, 1 - rank, BALL, &stroke, sizeof stroke, NULL, 0));
        }
    }
    if (rank == 0) printf("%d round trips, %.0f ns each\n", ROUNDS, (nanoseconds() - started) / ROUNDS);
    check(cw_close(context));
    return EXIT_SUCCESS;
}
