// Usage: helper SCENE [FILE]
// The helper thread as a guest in its host's process. In most scenes rank 0 works on the memory of rank 1, which
// makes no call.

#define _GNU_SOURCE

#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "letters.h"
#include "seccomp.h"

enum { BLOCK = 100000, FORKS = 40 };

// What each rank registers.
static struct board {
    _Atomic uint64_t rounds, is_over;
    unsigned char block[BLOCK];
} board;

// Returns how many helper threads there are, and gives the signals that the last of them blocks.
static int read_helpers(unsigned long long *blocked) {
    glob_t threads;
    int helpers = 0;
    EXPECT(!glob("/proc/self/task/*/status", 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char status[4096] = "";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        if (!file) continue;
        if (fread(status, 1, sizeof status - 1, file) && strstr(status, "Name:\tcorewire-helper\n")) {
            helpers += sscanf(strstr(status, "SigBlk:"), "SigBlk: %llx", blocked);
        }
        fclose(file);
    }
    globfree(&threads);
    return helpers;
}

static int count_helpers(void) { return read_helpers(&(unsigned long long){0}); }

// A thread names itself once it runs, and is listed for a moment after it has ended.
static void await_helpers(int count) {
    while (count_helpers() != count) usleep(1000);
}

static void each_context_has_one(void) {
    cw_context *first, *second;
    OK(cw_open(NULL, 0, &first));
    await_helpers(1);
    OK(cw_open(NULL, CW_OPEN_SHARED, &second));
    await_helpers(2);
    OK(cw_close(first));
    await_helpers(1);
    OK(cw_close(second));
    await_helpers(0);
}

static void no_thread_is_started(void) {
    glob_t threads;
    join_job();
    EXPECT(!glob("/proc/self/task/*", 0, NULL, &threads) && threads.gl_pathc == 1);
    globfree(&threads);
    leave_job();
}

// The host blocks its signal only after the helper has started. A helper that took it would end the process.
static void takes_no_signal(void) {
    unsigned long long blocked;
    sigset_t all, own;
    int taken;
    join_job();
    await_helpers(1);
    EXPECT(read_helpers(&blocked) == 1 && !sigfillset(&all));
    for (int number = 1; number <= 64; number++) {
        EXPECT(blocked >> (number - 1) & 1 || number == SIGKILL || number == SIGSTOP || !sigismember(&all, number));
    }
    EXPECT(!sigemptyset(&own) && !sigaddset(&own, SIGUSR1) && !sigprocmask(SIG_BLOCK, &own, NULL));
    EXPECT(!kill(getpid(), SIGUSR1) && !sigwait(&own, &taken) && taken == SIGUSR1);
    leave_job();
}

// One round of work on the next rank's board. Fails only if that rank has gone.
static cw_status work(const struct regions *regions, uint64_t *is_over) {
    cw_transfer put = transfer_at(regions, offsetof(struct board, block), board.block, BLOCK);
    cw_transfer get = transfer_at(regions, offsetof(struct board, is_over), is_over, sizeof *is_over);
    cw_atomic_request count = increment_at(regions, offsetof(struct board, rounds));
    cw_status status = cw_put(context, &put, NULL);
    if (status >= 0) status = cw_get(context, &get, NULL);
    if (status >= 0) status = cw_atomic(context, &count, NULL);
    return status < 0 ? status : cw_flush(context, next_rank);
}

// Computes until the helper has served two more rounds.
static void await_rounds(void) {
    for (uint64_t due = board.rounds + 2; board.rounds < due;) usleep(100);
}

// Rank 1 does `errand` while rank 0 works. Returns how that work has ended.
static cw_status during_work(void (*errand)(void)) {
    struct regions regions = {.own.size = sizeof(cw_region)};
    cw_status status = CW_OK;
    join_job();
    OK(cw_register(context, &board, sizeof board, CW_REGION_ALL_RIGHTS, &regions.own));
    swap_regions(&regions);
    if (rank == 0) {
        fill(board.block, BLOCK);
        for (uint64_t is_over = 0; status == CW_OK && !is_over;) status = work(&regions, &is_over);
    } else {
        await_rounds();
        errand();
        board.is_over = 1;
    }
    return status;
}

static void finish_work(void) {
    OK(cw_sync(context));
    EXPECT(is_from(0, board.block, BLOCK));
    OK(cw_close(context));
}

static void fork_children(void) {
    for (int number = 0; number < FORKS; number++, await_rounds()) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            EXPECT(count_helpers() == 0);
            if (number % 2) OK(cw_close(context));
            exit(EXIT_SUCCESS);
        }
        EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
}

static void exit_at_once(void) { exit(EXIT_SUCCESS); }

// Calls between the rounds take the context back from the helper.
static void poll_now_and_then(void) {
    for (int number = 0; number < 20; number++, await_rounds()) EXPECT(cw_progress(context) >= 0);
}

static void works_without_one(void) {
    cw_context *spare;
    deny(SYS_clone);
    deny(SYS_clone3);
    OK(cw_open(NULL, 0, &spare));
    OK(cw_close(spare));
    join_job();
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    send_letter(next_rank, 8);
    send_letter(next_rank, LARGE);
    await_letters(2);
    leave_job();
}

// Rank 0 starts its sends, and computes until rank 1 has made `file`.
static void sends_and_computes(const char *file) {
    static const size_t lengths[] = {8, 3000, 2 << 20, 20000, 8};
    enum { COUNT = sizeof lengths / sizeof *lengths };
    join_job();
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    if (rank == 0) {
        for (size_t i = 0; i < COUNT; i++) send_letter(1, lengths[i]);
        while (access(file, F_OK)) usleep(1000);
    } else {
        await_letters(COUNT);
        EXPECT(fopen(file, "w"));
    }
    leave_job();
}

int main(int count, char **words) {
    EXPECT(count > 1);
    const char *scene = words[1];
    if (!strcmp(scene, "one-each")) {
        each_context_has_one();
    } else if (!strcmp(scene, "none")) {
        no_thread_is_started();
    } else if (!strcmp(scene, "signals")) {
        takes_no_signal();
    } else if (!strcmp(scene, "forks")) {
        OK(during_work(fork_children));
        finish_work();
    } else if (!strcmp(scene, "exit")) {
        EXPECT_STATUS(during_work(exit_at_once), CW_ERROR_PEER_DIED);
    } else if (!strcmp(scene, "no-membarrier")) {
        deny(SYS_membarrier);
        OK(during_work(poll_now_and_then));
        finish_work();
    } else if (!strcmp(scene, "no-threads")) {
        works_without_one();
    } else {
        EXPECT(!strcmp(scene, "sends") && count == 3);
        sends_and_computes(words[2]);
    }
}
