// Every rank of a job is killed. It needs the right to make a mount namespace, where it has a /dev/shm and a /tmp
// of its own.

#define _GNU_SOURCE

#include <glob.h>
#include <sched.h>
#include <sys/mount.h>

#include "crew.h"

enum { RANKS = 3 };

static size_t count_files(const char *directory) {
    char pattern[64];
    glob_t found = {0};
    // Hidden files too, but not `.` and `..`.
    snprintf(pattern, sizeof pattern, "%s/{*,.[!.]*}", directory);
    int outcome = glob(pattern, GLOB_BRACE, NULL, &found);
    size_t count = found.gl_pathc;
    EXPECT(outcome == 0 || outcome == GLOB_NOMATCH);
    globfree(&found);
    return count;
}

static void join_and_wait(void) {
    cw_context *context;
    cw_window *window;
    setenv("COREWIRE_RANK", (char[]){'0' + rank, 0}, 1);
    setenv("COREWIRE_SIZE", (char[]){'0' + RANKS, 0}, 1);
    setenv("COREWIRE_RENDEZVOUS", "/tmp", 1);
    OK(cw_join(NULL, 0, &context));
    OK(cw_window_allocate(context, NULL, RANKS, 1 << 20, CW_REGION_ALL_RIGHTS, &window));
    reach(1);
    for (;;) cw_wait(context, CW_FOREVER);
}

static void kill_a_job(void) {
    for (int number = 0; number < RANKS; number++) start(number, join_and_wait);
    for (int number = 0; number < RANKS; number++) IDLE_UNTIL(has_reached(number, 1));
    for (int number = 0; number < RANKS; number++) kill_rank(number);
    finish();
}

static void nothing_stays_with_the_default_backing(void) {
    kill_a_job();
    EXPECT(count_files("/dev/shm") == 0 && count_files("/tmp") == 0);
}

static void the_next_start_removes_named_segments(void) {
    cw_context *context;
    setenv("COREWIRE_SHM_BACKING", "named", 1);
    kill_a_job();
    // Each rank has a segment, a socket, and one for its helper thread.
    EXPECT(count_files("/dev/shm") == 3 * RANKS && count_files("/tmp") == 0);
    unsetenv("COREWIRE_SHM_BACKING");
    OK(cw_open(NULL, 0, &context));
    EXPECT(count_files("/dev/shm") == 0);
    OK(cw_close(context));
}

int main(void) {
    EXPECT(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    EXPECT(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL) == 0 && mount("tmpfs", "/tmp", "tmpfs", 0, NULL) == 0);
    nothing_stays_with_the_default_backing();
    if (is_on("shm")) the_next_start_removes_named_segments();
}
