// Opens and closes the context, and makes its progress.

#include "context.h"

#include <opal/runtime/opal_progress.h>

#include "failure.h"
#include "hooks.h"
#include "options.h"
#include "peers.h"

// `opal_progress` takes several times as long as the context's, and delays a message that arrives meanwhile.
enum { POLLS_FOR_EACH_FULL_ONE = 256 };

cw_context *context;
static bool is_shared;

void context_open(bool threads) {
    if (context) return;
    cw_options *options = NULL;
    // A component that starts a thread says so through `opal_using_threads`.
    is_shared = threads || opal_using_threads();
    uint32_t flags = is_shared ? CW_OPEN_SHARED : 0;
    if (cw_options_create(&options) || options_adjust(options) || cw_open(options, flags, &context))
        failure_exit("cannot start: %s", cw_last_error());
    cw_options_destroy(options);
    peers_open();
    opal_progress_register(context_progress);
}

void context_close(void) {
    if (!context) return;
    opal_progress_unregister(context_progress);
    cw_context *closing = context;
    context = NULL;
    cw_status status = cw_close(closing);
    hooks_disconnect();
    peers_close();
    if (status != CW_OK) failure_exit("cannot close: %s", cw_last_error());
}

void context_check_threads(void) {
    if (opal_using_threads() && !is_shared)
        failure_exit("cannot serve several threads: ask for MPI_THREAD_MULTIPLE in the first session or MPI_Init_thread");
}

size_t context_limit(uint32_t which) {
    size_t value = 0;
    cw_limit(context, which, &value);
    return value;
}

int context_progress(void) {
    int32_t events = cw_progress(context);
    if (OPAL_LIKELY(events >= 0)) return events;
    // Open MPI may poll from inside a callback, where there is nothing to do: the outer call carries on.
    if (events != CW_ERROR_INVALID) failure_report("make progress", NULL);
    return 0;
}

bool context_poll(void) {
    // It counts across waits, so that a run of short ones starves nothing.
    static atomic_uint polls;
    // Only `opal_progress` yields the CPU to other ranks.
    if (context_count(&polls) % POLLS_FOR_EACH_FULL_ONE && !opal_progress_yield_when_idle)
        return context_progress() > 0;
    opal_progress();
    return true;
}

void context_wait_long(bool (*condition)(void *argument), void *argument) {
    static atomic_uint waiters;
    waiters++;
    do {
        if (waiters > 1) sched_yield();
        context_poll();
    } while (!condition(argument));
    waiters--;
}
