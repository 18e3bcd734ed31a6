/* The work of tagged.h on corewire's own C API.
 * Build: cc -O2 -o tagged_corewire tagged_corewire.c -Iinclude target/release/libcorewire.a
 * Usage: corewire run -n 2 ./tagged_corewire [DIVISOR] */
#define _GNU_SOURCE
#include <corewire.h>

#include "tagged.h"

static cw_context *context;
static int queued;

static cw_status checked(cw_status status) {
    if (status < 0) need(0, cw_last_error());
    return status;
}

static void on_done(cw_context *owner, cw_status status, void *const *state) {
    (void)owner, (void)state;
    checked(status);
    queued--;
}

static const cw_completion done = { .size = sizeof done, .callback = on_done };

static void make_progress(void) { checked(cw_progress(context)); }

static int outstanding(void) { return queued; }

static void start_send(const void *data, size_t length, uint64_t tag) {
    if (checked(cw_match_send(context, !me, tag, 0, data, length, NULL, 0, &done)) == CW_QUEUED) queued++;
}

static void start_receive(void *buffer, size_t length, uint64_t tag) {
    cw_match match = { .size = sizeof match, .peer = !me, .bits = tag };
    if (checked(cw_match_receive(context, &match, buffer, length, NULL, &done, NULL, NULL)) == CW_QUEUED) queued++;
}

int main(int argc, char **argv) {
    meet();
    checked(cw_join(NULL, 0, &context));
    measure_tagged(argc > 1 ? argv[1] : NULL);
    checked(cw_close(context));
    return 0;
}
