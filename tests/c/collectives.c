// Groups and collectives from C: each kind and type, in place, with varying parts, and with bad arguments.

#include "job.h"

#define COLLECTIVE(...) (&(cw_collective){.size = sizeof(cw_collective), __VA_ARGS__})
#define RUN(...) cw_collect_and_wait(context, CW_JOB, COLLECTIVE(__VA_ARGS__))

static int triangle(int n) { return n * (n + 1) / 2; }

static void each_kind_moves_the_right_words(void) {
    int own = rank + 1, last = ranks - 1, one = 0, all[MOST_RANKS] = {0}, each[MOST_RANKS];
    for (cw_peer i = 0; i < ranks; i++) each[i] = 10 * own + i;
    // Extents that a kind has no use for are never read.
    const cw_extent *stale = (const cw_extent *)8;
    OK(RUN(.kind = CW_BARRIER, .input_extents = stale, .output_extents = stale));
    OK(RUN(.kind = CW_BROADCAST, .root = last, .input = &own, .output = &one, .length = sizeof one));
    EXPECT(one == last + 1);
    OK(RUN(.kind = CW_REDUCE, .input = &own, .output = rank ? NULL : &one, .length = sizeof one,
           .operation = CW_OP_SUM, .type = CW_TYPE_I32));
    EXPECT(rank || one == triangle(ranks));
    OK(RUN(.kind = CW_REDUCE_SCATTER, .input = each, .output = &one, .length = sizeof one, .operation = CW_OP_MAX,
           .type = CW_TYPE_I32));
    EXPECT(one == (int)(10 * ranks + rank));
    OK(RUN(.kind = CW_GATHER, .input = &own, .output = rank ? NULL : all, .length = sizeof own));
    EXPECT(rank || all[last] == last + 1);
    OK(RUN(.kind = CW_SCATTER, .input = rank ? NULL : each, .output = &one, .length = sizeof one));
    EXPECT(one == (int)(10 + rank));
    all[rank] = -own;
    OK(RUN(.kind = CW_ALLGATHER, .input = all, .output = all, .length = sizeof own));
    OK(RUN(.kind = CW_ALLTOALL, .input = each, .output = each, .length = sizeof own));
    for (int i = 0; i <= last; i++) EXPECT(all[i] == -i - 1 && each[i] == 10 * (i + 1) + (int)rank);
}

// Rank 0 has the first number, and the others the second. Neither is aligned.
#define REDUCES(T, TYPE, OP, first, second, expected)                                                                \
    do {                                                                                                             \
        unsigned char bytes[1 + sizeof(T)];                                                                          \
        T value = rank ? (second) : (first);                                                                         \
        memcpy(bytes + 1, &value, sizeof value);                                                                     \
        OK(RUN(.kind = CW_ALLREDUCE, .input = bytes + 1, .output = bytes + 1, .length = sizeof(T), .operation = OP, \
               .type = TYPE));                                                                                       \
        memcpy(&value, bytes + 1, sizeof value);                                                                     \
        EXPECT(value == (ranks > 1 ? (T)(expected) : (T)(first)));                                                   \
    } while (0)

static void each_type_and_operation_has_its_number(void) {
    REDUCES(uint8_t, CW_TYPE_U8, CW_OP_MAX, 200, 3, 200);
    REDUCES(int8_t, CW_TYPE_I8, CW_OP_MAX, -56, 3, 3);
    REDUCES(uint16_t, CW_TYPE_U16, CW_OP_MIN, 65000, 258, 258);
    REDUCES(int16_t, CW_TYPE_I16, CW_OP_MIN, -536, 258, -536);
    REDUCES(uint32_t, CW_TYPE_U32, CW_OP_AND, 6, 3, 2);
    REDUCES(uint32_t, CW_TYPE_U32, CW_OP_OR, 6, 3, 7);
    REDUCES(int32_t, CW_TYPE_I32, CW_OP_XOR, 6, 3, ranks % 2 ? 6 : 5);
    REDUCES(uint64_t, CW_TYPE_U64, CW_OP_LOGICAL_AND, 4, 3, 1);
    REDUCES(uint64_t, CW_TYPE_U64, CW_OP_LOGICAL_OR, 4, 0, 1);
    REDUCES(int64_t, CW_TYPE_I64, CW_OP_LOGICAL_XOR, 4, 3, ranks % 2);
    REDUCES(float, CW_TYPE_F32, CW_OP_PRODUCT, 1.5, 2, 0.75 * (1 << ranks));
    REDUCES(double, CW_TYPE_F64, CW_OP_SUM, 0.5, 1, ranks - 0.5);
    // The first is a NaN only as an f16.
    REDUCES(uint16_t, CW_TYPE_F16, CW_OP_MAX, 0x7e00, 0x3c00, 0x3c00);
    REDUCES(uint16_t, CW_TYPE_BF16, CW_OP_MAX, 0x7e00, 0x3c00, 0x7e00);
}

struct located {
    double value;
    int64_t rank;
};

static void keep_greatest(const void *left, void *right, size_t count, void *calls) {
    const struct located *from = left;
    struct located *to = right;
    for (size_t i = 0; i < count; i++) to[i] = from[i].value > to[i].value ? from[i] : to[i];
    ++*(int *)calls;
}

static void two_groups_run_at_once_with_varying_parts_and_a_function(void) {
    cw_peer reversed[MOST_RANKS];
    cw_extent extents[MOST_RANKS];
    for (cw_peer i = 0; i < ranks; i++) reversed[i] = ranks - 1 - i, extents[i] = (cw_extent){10 * i, i};
    cw_group groups[2];
    OK(cw_group_create(context, NULL, 0, 7, &groups[0]));
    OK(cw_group_create(context, reversed, ranks, 7, &groups[1]));

    int calls = 0;
    struct located best = {rank % 3 - 0.01 * rank, rank};
    unsigned char part[MOST_RANKS], all[10 * MOST_RANKS] = {0};
    fill(part, sizeof part);
    struct outcome outcomes[2];
    cw_completion done[2] = {recording(&outcomes[0]), recording(&outcomes[1])};
    cw_collective collectives[2] = {
        *COLLECTIVE(.kind = CW_ALLREDUCE, .input = &best, .output = &best, .length = sizeof best,
                    .operation = CW_OP_FUNCTION, .element_size = sizeof best, .function = keep_greatest,
                    .argument = &calls),
        *COLLECTIVE(.kind = CW_ALLGATHER | CW_VARYING, .input = part, .output = all, .length = ranks - 1 - rank,
                    .output_extents = extents)};
    cw_status statuses[2];
    for (cw_peer turn = 0, i; i = (turn + rank) % 2, turn < 2; turn++) {
        STARTS(statuses[i] = cw_collect(context, groups[i], &collectives[i], &done[i]));
        OK(cw_group_free(context, groups[i]));
        REFUSED(cw_collect(context, groups[i], &collectives[i], NULL), "`group`");
    }
    memset(extents, 0, sizeof extents);
    for (int i = 0; i < 2; i++) OK(outcomes[i].count ? outcomes[i].status : ending(statuses[i], &outcomes[i]));
    EXPECT(best.rank == (ranks < 3 ? ranks - 1 : 2) && (rank || ranks == 1 || calls > 0));
    for (cw_peer i = 0; i < ranks; i++) EXPECT(is_from(reversed[i], all + 10 * i, i) && is_zero(all + 11 * i, 10 - i));
}

static void wait_in_a_handler(void *unused) {
    (void)unused;
    REFUSED(RUN(.kind = CW_BARRIER), "handler");
}

// Only rank 0 errs, so anything that a refused call changed would put it out of step.
static void bad_arguments_are_named_and_change_nothing(void) {
    double data[2 * MOST_RANKS];
    cw_extent extents[MOST_RANKS] = {{0, 8}}, far[MOST_RANKS] = {{SIZE_MAX - 3, 8}};
    cw_peer twice[] = {0, 0}, stranger[] = {0, 99};
    cw_group group;
    if (rank == 0) {
        REFUSED(cw_group_create(context, twice, 2, 0, &group), "each member once");
        REFUSED(cw_group_create(context, stranger, 2, 0, &group), "peer 99");
        REFUSED(cw_group_create(context, NULL, 99, 0, &group), "`members`");
        REFUSED(cw_group_create(context, NULL, 0, 0, NULL), "`group`");
        REFUSED(cw_group_free(context, CW_JOB), "`group`");
        REFUSED(cw_group_free(context, 0), "`group`");
        REFUSED(cw_collect(context, CW_JOB, NULL, NULL), "`collective`");
        REFUSED(cw_collect(context, CW_JOB, &(cw_collective){.kind = CW_BARRIER}, NULL), "`collective->size`");
        REFUSED(RUN(.kind = 0), "`kind`");
        REFUSED(RUN(.kind = CW_BROADCAST | CW_VARYING), "`kind`");
        REFUSED(RUN(.kind = CW_BROADCAST, .root = ranks), "`root`");
        REFUSED(RUN(.kind = CW_BROADCAST, .input = data, .length = 8), "`output`");
        REFUSED(RUN(.kind = CW_GATHER, .output = data, .length = 8), "`input`");
        REFUSED(RUN(.kind = CW_ALLGATHER, .input = data, .output = data, .length = SIZE_MAX), "`output`");
        REFUSED(RUN(.kind = CW_ALLTOALL, .input = data, .output = data + 1, .length = 16), "overlaps");
        REFUSED(RUN(.kind = CW_ALLREDUCE), "`operation`");
        REFUSED(RUN(.kind = CW_ALLREDUCE, .operation = CW_OP_SUM, .type = 12), "`type`");
        REFUSED(RUN(.kind = CW_ALLREDUCE, .operation = CW_OP_XOR, .type = CW_TYPE_F64), "`operation`");
        REFUSED(RUN(.kind = CW_ALLREDUCE, .operation = CW_OP_PRODUCT, .type = CW_TYPE_F16), "`operation`");
        REFUSED(RUN(.kind = CW_ALLREDUCE, .operation = CW_OP_FUNCTION, .element_size = 8), "`function`");
        REFUSED(RUN(.kind = CW_ALLREDUCE, .operation = CW_OP_FUNCTION, .function = keep_greatest,
                    .element_size = limit_of(context, CW_LIMIT_ELEMENT) + 1),
                "`element_size`");
        REFUSED(RUN(.kind = CW_ALLREDUCE, .input = data, .output = data, .length = 6, .operation = CW_OP_SUM), "`length`");
        REFUSED(RUN(.kind = CW_ALLGATHER | CW_VARYING, .input = data, .output = data), "`output_extents`");
        REFUSED(RUN(.kind = CW_ALLGATHER, .input = data, .output = data, .output_extents = extents), "`output_extents`");
        REFUSED(RUN(.kind = CW_ALLGATHER | CW_VARYING, .input = data, .output = data, .output_extents = far), "`output`");
        REFUSED(RUN(.kind = CW_GATHER | CW_VARYING, .input = data + 1, .output = data, .length = 4,
                    .output_extents = extents),
                "`output_extents`");
        in_handler(wait_in_a_handler, NULL);
    }
    each_kind_moves_the_right_words();
}

// The others enter the barrier only once rank 0 has seen that it has not ended.
static void a_check_says_when_a_collective_has_ended(void) {
    cw_group group;
    OK(cw_group_create(context, NULL, 0, 0, &group));
    OK(cw_group_check(context, group));
    if (rank > 0) OK(cw_barrier(context));
    STARTS(cw_collect(context, group, COLLECTIVE(.kind = CW_BARRIER), NULL));
    if (rank == 0) {
        EXPECT(cw_group_check(context, group) == (ranks > 1 ? CW_QUEUED : CW_OK));
        OK(cw_barrier(context));
    }
    while (cw_group_check(context, group) == CW_QUEUED) EXPECT(cw_progress(context) >= 0);
    OK(cw_group_check(context, group));
    OK(cw_group_free(context, group));
    REFUSED(cw_group_check(context, group), "`group`");
}

static void a_group_that_one_member_breaks_fails_for_all(void) {
    cw_group group;
    OK(cw_group_create(context, NULL, 0, 0, &group));
    if (rank == 0) OK(cw_group_break(context, group));
    EXPECT(cw_collect_and_wait(context, group, COLLECTIVE(.kind = CW_BARRIER)) == CW_ERROR_INVALID);
    OK(cw_group_free(context, group));
    REFUSED(cw_group_break(context, group), "`group`");
}

int main(void) {
    join_job();
    each_kind_moves_the_right_words();
    each_type_and_operation_has_its_number();
    two_groups_run_at_once_with_varying_parts_and_a_function();
    a_check_says_when_a_collective_has_ended();
    a_group_that_one_member_breaks_fails_for_all();
    bad_arguments_are_named_and_change_nothing();
    leave_job();
}
