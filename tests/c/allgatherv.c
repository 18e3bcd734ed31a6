// Gathering a part from every member of a group.

#include "job.h"

static void parts_of_any_length_arrive_in_the_groups_order(int in_place) {
    static char part[LARGE], all[MOST_RANKS * LARGE + 1];
    const size_t choices[] = {0, 5, LARGE, 0};
    for (size_t shift = 0; shift < 4; shift++) {
        cw_peer group[MOST_RANKS];
        size_t lengths[MOST_RANKS], starts[MOST_RANKS + 1] = {0}, own = ranks - 1 - rank;
        for (size_t i = 0; i < ranks; i++) {
            group[i] = ranks - 1 - i;
            lengths[i] = choices[(i + shift) % 4];
            starts[i + 1] = starts[i] + lengths[i];
        }
        char *source = lengths[own] == 0 ? NULL : in_place ? all + starts[own] : part;
        memset(all, 0, starts[ranks] + 1);
        fill(source, lengths[own]);
        OK(cw_allgatherv(context, group, ranks, source, lengths[own], lengths, all));
        for (size_t i = 0; i < ranks; i++) EXPECT(is_from(group[i], all + starts[i], lengths[i]));
        EXPECT(all[starts[ranks]] == 0);
    }
}

static void try_to_gather(void *lengths) {
    REFUSED(cw_allgatherv(context, NULL, ranks, NULL, 0, lengths, NULL), "callback");
}

static void a_refused_call_does_not_count_as_a_gather(void) {
    size_t nothing[MOST_RANKS + 1] = {0}, ones[MOST_RANKS];
    const size_t huge[] = {SIZE_MAX, 2};
    const cw_peer twice[] = {rank, rank}, stranger[] = {rank, 99};
    char all[MOST_RANKS], own = 'a' + rank;
    for (size_t i = 0; i < MOST_RANKS; i++) ones[i] = 1;
    REFUSED(cw_allgatherv(context, NULL, ranks + 1, NULL, 0, nothing, NULL), "`group` is a null pointer");
    REFUSED(cw_allgatherv(context, NULL, ranks, NULL, 1, ones, all), "`part` is a null pointer");
    REFUSED(cw_allgatherv(context, NULL, ranks, &own, 1, NULL, all), "`lengths` is a null pointer");
    REFUSED(cw_allgatherv(context, NULL, ranks, &own, 1, ones, NULL), "`all` is a null pointer");
    REFUSED(cw_allgatherv(context, NULL, ranks, &own, 0, ones, all), "its length is given as 1");
    REFUSED(cw_allgatherv(context, stranger, 2, &own, 1, huge, all), "impossible length");
    REFUSED(cw_allgatherv(context, twice, 2, &own, 1, ones, all), "each member once");
    REFUSED(cw_allgatherv(context, stranger, 2, &own, 1, ones, all), "peer 99");
    if (ranks > 1) REFUSED(cw_allgatherv(context, &next_rank, 1, &own, 1, ones, all), "this context too");
    in_handler(try_to_gather, nothing);
    OK(cw_allgatherv(context, NULL, ranks, &own, 1, ones, all));
    EXPECT(!memcmp(all, "abcdefgh", ranks));
}

static void a_part_that_is_longer_than_was_said_is_an_error_and_no_overrun(void) {
    size_t lengths[MOST_RANKS] = {0};
    char all[2] = {0};
    lengths[0] = rank == 0 ? 2 : 1;
    cw_status status = cw_allgatherv(context, NULL, ranks, "ab", lengths[rank], lengths, all);
    if (ranks == 1) OK(status);
    else REFUSED(status, rank == 0 ? "peer 1" : "peer 0");
    EXPECT(all[1] == (ranks == 1 ? 'b' : 0));
}

static void a_null_group_with_no_count_is_the_whole_job(void) {
    size_t ones[MOST_RANKS];
    char all[MOST_RANKS], own = 'a' + rank;
    cw_window *window;
    const void *key;
    uint64_t base;
    for (size_t i = 0; i < MOST_RANKS; i++) ones[i] = 1;
    OK(cw_allgatherv(context, NULL, 0, &own, 1, ones, all));
    EXPECT(!memcmp(all, "abcdefgh", ranks));
    OK(cw_window_allocate(context, NULL, 0, 8, CW_REGION_ALL_RIGHTS, &window));
    OK(cw_window_member(context, window, ranks - 1, &key, &base));
    OK(cw_window_free(context, window));
}

int main(void) {
    join_job();
    parts_of_any_length_arrive_in_the_groups_order(0);
    parts_of_any_length_arrive_in_the_groups_order(1);
    a_refused_call_does_not_count_as_a_gather();
    a_part_that_is_longer_than_was_said_is_an_error_and_no_overrun();
    a_null_group_with_no_count_is_the_whole_job();
    leave_job();
}
