// The optional progress thread.

#define _POSIX_C_SOURCE 200809L

#include <glob.h>
#include <pthread.h>
#include <sched.h>

#include "pair.h"

static size_t progress_threads(void) {
    glob_t tasks;
    size_t found = 0;
    EXPECT(glob("/proc/self/task/*/comm", 0, NULL, &tasks) == 0);
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(tasks.gl_pathv[i], "r");
        if (!file) continue;
        found += fgets(name, sizeof name, file) && !strcmp(name, "corewire\n");
        fclose(file);
    }
    globfree(&tasks);
    return found;
}

static void note_thread(cw_context *context, const cw_message *message, void *thread) {
    (void)message;
    REFUSED(cw_close(context), "callback");
    *(_Atomic pthread_t *)thread = pthread_self();
}

static void a_target_that_makes_no_call_is_served_until_it_closes(void) {
    static char memory[LARGE], source[LARGE];
    _Atomic pthread_t handler = pthread_self();
    cw_context *origin, *target;
    cw_region region = {.size = sizeof region};
    OK(cw_open(NULL, CW_OPEN_SHARED, &origin));
    EXPECT(progress_threads() == 0);
    OK(cw_open(NULL, CW_OPEN_PROGRESS_THREAD, &target));
    OK(cw_on_message(target, TAG, note_thread, (void *)&handler));
    OK(cw_register(target, memory, LARGE, CW_REGION_WRITE, &region));
    cw_peer peer = connect_to(origin, target);

    memset(source, 'p', LARGE);
    cw_transfer put = {sizeof put, peer, 0, region.key, (uintptr_t)memory, source, LARGE, 0};
    EXPECT(cw_put(origin, &put, NULL) >= 0);
    OK(cw_flush(origin, peer));
    EXPECT(!memcmp(memory, source, LARGE));
    OK(cw_send_and_wait(origin, peer, TAG, NULL, 0, NULL, 0));
    while (pthread_equal(handler, pthread_self())) sched_yield();
    // A thread names itself once it runs. Only the handler shows that it has, since the helper may serve the put.
    EXPECT(progress_threads() == 1);

    OK(cw_close(target));
    OK(cw_close(origin));
    // A thread that has been joined may linger in /proc for a moment.
    while (progress_threads() > 0) sched_yield();
}

int main(void) { a_target_that_makes_no_call_is_served_until_it_closes(); }
