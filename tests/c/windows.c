// Windows, and broadcasts into them.

#include "job.h"

enum { PART = 50000 };

// Each member's region.
struct board {
    uint64_t count;
    char parts[MOST_RANKS][PART];
};

static cw_window *open_board(enum memory memory, struct board **board) {
    static struct board heap;
    cw_window *window;
    cw_region region = {.size = sizeof region};
    uint32_t flags = CW_REGION_ALL_RIGHTS;
    memset(&heap, 0, sizeof heap);
    if (memory == ALLOCATED) OK(cw_window_allocate(context, NULL, ranks, sizeof heap, flags, &window));
    else OK(cw_window_register(context, NULL, ranks, &heap, sizeof heap, flags, &window));
    OK(cw_window_region(context, window, &region));
    EXPECT(region.length == sizeof heap && (region.base == &heap) == (memory != ALLOCATED));
    *board = region.base;
    return window;
}

// This rank's part of each member's board.
static void aim_at_all(const cw_window *window, cw_destination *destinations) {
    for (cw_peer member = 0; member < ranks; member++) {
        cw_destination *to = &destinations[member];
        *to = (cw_destination){.size = sizeof *to, .peer = member};
        OK(cw_window_member(context, window, member, &to->key, &to->counter));
        to->remote = to->counter + offsetof(struct board, parts) + rank * PART;
    }
}

static void a_broadcast_is_counted_after_its_data_and_frees_its_source(enum memory memory) {
    static char source[PART];
    struct board *board;
    struct outcome outcome;
    cw_destination destinations[MOST_RANKS];
    cw_window *window = open_board(memory, &board);
    cw_completion done = recording(&outcome);
    aim_at_all(window, destinations);
    fill(source, PART);
    OK(ending(cw_broadcast(context, source, PART, 0, destinations, ranks, &done), &outcome));
    memset(source, 0, PART);
    OK(cw_wait_word(context, &board->count, CW_COMPARE_EQ, ranks, CW_FOREVER));
    for (cw_peer member = 0; member < ranks; member++) EXPECT(is_from(member, board->parts[member], PART));
    OK(cw_window_free(context, window));
}

static void one_bad_destination_stops_the_whole_broadcast(void) {
    struct board *board;
    struct outcome unused;
    cw_destination to[MOST_RANKS + 1], *last = &to[ranks];
    cw_window *window = open_board(ALLOCATED, &board);
    cw_completion done = recording(&unused);
    aim_at_all(window, to);
    *last = to[0];
    last->counter++;
    FAILS(cw_broadcast(context, "data", 4, 0, to, ranks + 1, &done), CW_ERROR_ACCESS, "misaligned");
    last->key = NULL;
    REFUSED(cw_broadcast(context, "data", 4, 0, to, ranks + 1, &done), "`key` is a null pointer");
    last->size = 0;
    REFUSED(cw_broadcast(context, "data", 4, 0, to, ranks + 1, &done), "`destinations->size` is 0");
    REFUSED(cw_broadcast(context, NULL, 4, 0, to, ranks, &done), "`source` is a null pointer");
    REFUSED(cw_broadcast(context, "data", 4, 0, NULL, 1, &done), "`destinations` is a null pointer");
    REFUSED(cw_broadcast(context, "data", 4, 0, to, SIZE_MAX, &done), "`count` has the impossible value");
    REFUSED(cw_broadcast(context, "data", 4, UINT64_MAX, to, ranks, &done), "is not registered");
    OK(cw_broadcast(context, "data", 4, 0, NULL, 0, &done));
    OK(cw_sync(context));
    EXPECT(unused.count == 0 && is_zero(board, sizeof *board));
    OK(cw_window_free(context, window));
}

// The other destinations are served, and the failure is told once, with a completion or without.
static void a_stale_destination_fails_alone(enum memory memory) {
    static char source[PART];
    if (is_on("ofi")) return;
    struct board *board;
    struct outcome outcome;
    cw_destination to[1 + MOST_RANKS];
    cw_window *window = open_board(REGISTERED, &board);
    struct regions gone = expose(memory, sizeof *board, CW_REGION_ALL_RIGHTS);
    withdraw(&gone);
    to[0] = (cw_destination){sizeof *to, next_rank, gone.next.key, remote_at(&gone, 8), remote_at(&gone, 0)};
    aim_at_all(window, to + 1);
    cw_completion done = recording(&outcome), *completions[] = {NULL, &done};
    for (int i = 0; i < 2; i++) {
        cw_status call = cw_broadcast(context, source, PART, 0, to, 1 + ranks, completions[i]);
        cw_status flush = cw_flush(context, CW_ALL_PEERS);
        EXPECT((call == CW_ERROR_ACCESS) + (flush == CW_ERROR_ACCESS) + (outcome.status == CW_ERROR_ACCESS) == 1);
    }
    OK(cw_wait_word(context, &board->count, CW_COMPARE_EQ, 2 * ranks, CW_FOREVER));
    OK(cw_window_free(context, window));
}

static void freeing_a_window_completes_every_members_puts(void) {
    static char source[PART];
    struct board *board;
    cw_window *window = open_board(REGISTERED, &board);
    cw_transfer put = {.size = sizeof put, .peer = next_rank, .local = source, .length = PART};
    OK(cw_window_member(context, window, next_rank, &put.key, &put.remote));
    fill(source, PART);
    STARTS(cw_put(context, &put, NULL));
    OK(cw_window_free(context, window));
    EXPECT(is_from(previous_rank, board, PART));
}

static void members_are_numbered_as_in_the_group_and_other_ranks_take_no_part(void) {
    const cw_peer group[] = {ranks - 1, 0};
    if (ranks == 1 || (rank != group[0] && rank != group[1])) return;
    cw_window *window;
    cw_region region = {.size = sizeof region};
    const void *key;
    uint64_t base;
    OK(cw_window_allocate(context, group, 2, 8 * rank, CW_REGION_READ, &window));
    OK(cw_window_region(context, window, &region));
    OK(cw_window_member(context, window, rank == 0, &key, &base));
    EXPECT(region.length == 8 * rank && base == (uintptr_t)region.base && !memcmp(key, region.key, CW_KEY_SIZE));
    OK(cw_window_free(context, window));
}

static void a_window_says_what_carries_its_atomics(enum memory memory) {
    struct board *board;
    cw_window *window = open_board(memory, &board);
    char text[256], cut[5];
    const void *key;
    uint64_t base;
    OK(cw_window_describe(context, window, text, sizeof text));
    OK(cw_window_describe(context, window, cut, sizeof cut));
    EXPECT(strlen(cut) == 4 && !memcmp(cut, text, 4) && strstr(text, ": "));
    int primary = !strncmp(text, "primary ", 8);
    EXPECT(primary || !strncmp(text, "alternates ", 11));
    EXPECT(primary == (!is_emulating() && (is_on("ofi") || (memory == ALLOCATED && !is_on_network()))));
    OK(cw_window_member(context, window, next_rank, &key, &base));
    EXPECT_STATUS(cw_atomic_is_native(context, next_rank, key, CW_ATOMIC_ADD, CW_TYPE_U64), primary);
    OK(cw_window_free(context, window));
}

static void if_one_member_has_no_memory_they_all_fail(void) {
    cw_window *window = NULL;
    EXPECT(cw_window_allocate(context, NULL, ranks, rank == 0 ? SIZE_MAX : 8, 0, &window) < 0 && !window);
    EXPECT(rank == 0 || strstr(cw_last_error(), "member 0 could not make its region"));
}

static void try_collective_calls(void *window) {
    cw_window *other;
    REFUSED(cw_window_allocate(context, NULL, ranks, 8, 0, &other), "callback");
    REFUSED(cw_window_register(context, NULL, ranks, &other, 8, 0, &other), "callback");
    REFUSED(cw_window_free(context, window), "callback");
}

static void a_refused_call_leaves_the_window_as_it_was(void) {
    struct board *board;
    cw_window *window = open_board(ALLOCATED, &board), *other = NULL;
    const cw_peer twice[] = {rank, rank}, stranger[] = {rank, 99};
    cw_region unsized = {0};
    const void *key;
    uint64_t base;
    char text[8];
    REFUSED(cw_window_allocate(context, NULL, ranks, 8, 0, NULL), "`window` is a null pointer");
    REFUSED(cw_window_allocate(context, NULL, ranks + 1, 8, 0, &other), "`group` is a null pointer");
    REFUSED(cw_window_allocate(context, NULL, ranks, 8, 0x100, &other), "`flags` has the bits 0x100");
    REFUSED(cw_window_allocate(context, twice, 2, 8, 0, &other), "each member once");
    REFUSED(cw_window_allocate(context, twice, 0, 8, 0, &other), "this context too");
    REFUSED(cw_window_allocate(context, stranger, 2, 8, 0, &other), "peer 99");
    REFUSED(cw_window_register(context, NULL, ranks, NULL, 8, 0, &other), "`memory` is a null pointer");
    REFUSED(cw_window_region(context, NULL, &unsized), "`window` is a null pointer");
    REFUSED(cw_window_region(context, window, &unsized), "`region->size` is 0");
    REFUSED(cw_window_member(context, window, ranks, &key, &base), "there is no member");
    REFUSED(cw_window_member(context, window, 0, NULL, &base), "`key` is a null pointer");
    REFUSED(cw_window_member(context, window, 0, &key, NULL), "`base` is a null pointer");
    REFUSED(cw_window_describe(context, window, NULL, 8), "`buffer` is a null pointer");
    REFUSED(cw_window_describe(context, window, text, 0), "`capacity` is 0");
    REFUSED(cw_window_free(context, NULL), "`window` is a null pointer");
    in_handler(try_collective_calls, window);
    cw_context *alien;
    OK(cw_open(NULL, 0, &alien));
    REFUSED(cw_window_free(alien, window), "another context");
    OK(cw_close(alien));
    EXPECT(!other);
    OK(cw_window_free(context, window));
}

int main(void) {
    join_job();
    ON_EACH_MEMORY(a_broadcast_is_counted_after_its_data_and_frees_its_source);
    one_bad_destination_stops_the_whole_broadcast();
    ON_EACH_MEMORY(a_stale_destination_fails_alone);
    freeing_a_window_completes_every_members_puts();
    members_are_numbered_as_in_the_group_and_other_ranks_take_no_part();
    ON_EACH_MEMORY(a_window_says_what_carries_its_atomics);
    if_one_member_has_no_memory_they_all_fail();
    a_refused_call_leaves_the_window_as_it_was();
    leave_job();
}
