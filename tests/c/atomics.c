// Atomics, and the calls that watch a word.

#include <math.h>

#include "job.h"

// A value of any type. Those of 32 bits leave the second half 0, where a stray write shows.
union word {
    uint64_t u64;
    int64_t i64;
    uint32_t u32;
    int32_t i32;
    float f32;
    double f64;
};

struct example {
    uint32_t op, type;
    union word before, operand, after, expected;
};

#define EXAMPLE(operation, TYPE, field, old, argument, new) \
    {.op = CW_ATOMIC_##operation, .type = CW_TYPE_##TYPE, .before.field = old, .operand.field = argument, \
     .after.field = new, .expected.field = 5}

static const struct example examples[] = {
    EXAMPLE(ADD, U32, u32, UINT32_MAX, 3, 2),
    EXAMPLE(ADD, I32, i32, 5, -7, -2),
    EXAMPLE(ADD, U64, u64, UINT32_MAX, 1, 1ull << 32),
    EXAMPLE(ADD, I64, i64, INT64_MAX, 1, INT64_MIN),
    EXAMPLE(ADD, F32, f32, 1.5f, 0.25f, 1.75f),
    EXAMPLE(ADD, F64, f64, 1.5, -4, -2.5),
    EXAMPLE(AND, U32, u32, 12, 10, 8),
    EXAMPLE(OR, I32, i32, 12, 10, 14),
    EXAMPLE(XOR, U64, u64, 12ull << 40, 10ull << 40, 6ull << 40),
    EXAMPLE(SWAP, I64, i64, 12, -1, -1),
    EXAMPLE(SWAP, I32, i32, 12, -1, -1),
    EXAMPLE(SWAP, F32, f32, NAN, -0.0f, -0.0f),
    EXAMPLE(SWAP, F64, f64, 2.5, NAN, NAN),
    EXAMPLE(MIN, U32, u32, 1, UINT32_MAX, 1),
    EXAMPLE(MIN, I32, i32, 1, -1, -1),
    EXAMPLE(MAX, U64, u64, 1, UINT64_MAX, UINT64_MAX),
    EXAMPLE(MAX, I64, i64, 1, -1, 1),
    EXAMPLE(MIN, F32, f32, NAN, 2, 2),
    EXAMPLE(MAX, F64, f64, -2, NAN, -2),
    EXAMPLE(MAX, F32, f32, -2, -1, -1),
    EXAMPLE(COMPARE_SWAP, U32, u32, 5, 9, 9),
    EXAMPLE(COMPARE_SWAP, I64, i64, 5, -9, -9),
    EXAMPLE(COMPARE_SWAP, U64, u64, 5 + (1ull << 32), 9, 5 + (1ull << 32)),
};

enum { EXAMPLES = sizeof examples / sizeof *examples };

// Each example runs on two words: with its result wanted, and without.
static void each_operation_gives_the_old_value_and_leaves_the_new(enum memory memory) {
    struct regions regions = expose(memory, 2 * EXAMPLES * sizeof(union word), CW_REGION_ATOMIC);
    union word *own = regions.own.base, results[EXAMPLES] = {{0}};
    for (size_t i = 0; i < 2 * EXAMPLES; i++) own[i] = examples[i / 2].before;
    OK(cw_barrier(context));
    for (size_t i = 0; i < 2 * EXAMPLES; i++) {
        // It is a copy, since only the result's place need outlast the call.
        struct example example = examples[i / 2];
        cw_atomic_request request = increment_at(&regions, i * sizeof(union word));
        request.op = example.op;
        request.type = example.type;
        request.operand = &example.operand;
        request.expected = example.op == CW_ATOMIC_COMPARE_SWAP ? &example.expected : NULL;
        request.result = i % 2 ? NULL : &results[i / 2];
        STARTS(cw_atomic(context, &request, NULL));
    }
    OK(cw_sync(context));
    for (size_t i = 0; i < 2 * EXAMPLES; i++)
        EXPECT(own[i].u64 == examples[i / 2].after.u64 && results[i / 2].u64 == examples[i / 2].before.u64);
    withdraw(&regions);
}

static void peers_adds_are_atomic_against_the_owners_own(enum memory memory) {
    enum { ADDS = 500 };
    struct regions regions = expose(memory, 8, CW_REGION_ATOMIC);
    _Atomic uint64_t *own = regions.own.base;
    cw_atomic_request add = increment_at(&regions, 0);
    for (int i = 0; i < ADDS; i++) {
        STARTS(cw_atomic(context, &add, NULL));
        ++*own;
    }
    OK(cw_sync(context));
    EXPECT(*own == 2 * ADDS);
    withdraw(&regions);
}

// `cw_atomic` refuses `good` once `change` is made to its copy, `bad`.
#define ATOMIC_FAILS(change, status, cause)                    \
    do {                                                       \
        cw_atomic_request bad = good;                          \
        change;                                                \
        FAILS(cw_atomic(context, &bad, &done), status, cause); \
        FAILS(cw_fetch_and_wait(context, &bad), status, cause); \
    } while (0)

static void a_bad_request_changes_nothing(void) {
    struct regions regions = expose(ALLOCATED, 20, CW_REGION_ATOMIC);
    struct outcome unused;
    cw_completion done = recording(&unused), unsized = {0};
    const cw_atomic_request good = increment_at(&regions, 0);
    ATOMIC_FAILS(bad.size = 0, CW_ERROR_INVALID, "`request->size` is 0");
    ATOMIC_FAILS(bad.peer = 99, CW_ERROR_INVALID, "peer 99");
    ATOMIC_FAILS(bad.flags = 0x100, CW_ERROR_INVALID, "`flags` has the bits 0x100");
    ATOMIC_FAILS(bad.key = NULL, CW_ERROR_INVALID, "`key` is a null pointer");
    ATOMIC_FAILS(bad.op = 8, CW_ERROR_INVALID, "`op` is 8");
    ATOMIC_FAILS(bad.type = 6, CW_ERROR_INVALID, "`type` is 6");
    ATOMIC_FAILS(bad.operand = NULL, CW_ERROR_INVALID, "`operand` is a null pointer");
    ATOMIC_FAILS(bad.op = CW_ATOMIC_COMPARE_SWAP, CW_ERROR_INVALID, "`expected` is a null pointer");
    ATOMIC_FAILS((bad.op = CW_ATOMIC_XOR, bad.type = CW_TYPE_F64), CW_ERROR_INVALID, "F64 has no atomic Xor");
    ATOMIC_FAILS(bad.remote += 4, CW_ERROR_ACCESS, "misaligned");
    ATOMIC_FAILS(bad.remote += 16, CW_ERROR_ACCESS, "outside the region");
    REFUSED(cw_atomic(context, NULL, NULL), "`request` is a null pointer");
    REFUSED(cw_atomic(context, &good, &unsized), "`completion->size` is 0");
    OK(cw_sync(context));
    EXPECT(unused.count == 0 && is_zero(regions.own.base, 20));
    withdraw(&regions);
}

static void atomics_on_a_peer_are_native_only_on_allocated_memory(enum memory memory) {
    struct regions regions = expose(memory, 8, CW_REGION_ATOMIC);
    const void *key = regions.next.key;
    int native = !is_emulating() && ((memory == ALLOCATED && !is_on_network()) || ranks == 1);
    EXPECT_STATUS(cw_atomic_is_native(context, next_rank, key, CW_ATOMIC_MAX, CW_TYPE_F64), native);
    REFUSED(cw_atomic_is_native(context, next_rank, NULL, CW_ATOMIC_ADD, CW_TYPE_U64), "`key` is a null pointer");
    REFUSED(cw_atomic_is_native(context, next_rank, key, 8, CW_TYPE_U64), "`op` is 8");
    REFUSED(cw_atomic_is_native(context, next_rank, key, CW_ATOMIC_ADD, 6), "`type` is 6");
    REFUSED(cw_atomic_is_native(context, next_rank, key, CW_ATOMIC_OR, CW_TYPE_F32), "F32 has no atomic Or");
    withdraw(&regions);
}

static void a_word_is_compared_as_unsigned(void) {
    // Whether each comparison holds for a value below the word, equal to it, and above it.
    static const int holds[][3] = {
        [CW_COMPARE_EQ] = {0, 1, 0}, [CW_COMPARE_NE] = {1, 0, 1}, [CW_COMPARE_LT] = {0, 0, 1},
        [CW_COMPARE_LE] = {0, 1, 1}, [CW_COMPARE_GT] = {1, 0, 0}, [CW_COMPARE_GE] = {1, 1, 0},
    };
    const uint64_t values[] = {4, 5, UINT64_MAX};
    struct regions regions = expose(ALLOCATED, 16, CW_REGION_ATOMIC);
    uint64_t *word = regions.own.base;
    *word = 5;
    for (uint32_t compare = 0; compare < sizeof holds / sizeof *holds; compare++)
        for (size_t i = 0; i < 3; i++) {
            EXPECT_STATUS(cw_test_word(context, word, compare, values[i]), holds[compare][i]);
            EXPECT_STATUS(cw_wait_word(context, word, compare, values[i], MILLISECOND),
                          holds[compare][i] ? CW_OK : CW_ERROR_TIMED_OUT);
        }
    REFUSED(cw_test_word(context, word, 6, 0), "`compare` is 6");
    REFUSED(cw_wait_word(context, word, 6, 0, CW_FOREVER), "`compare` is 6");
    REFUSED(cw_test_word(context, NULL, CW_COMPARE_EQ, 0), "`word` is a null pointer");
    REFUSED(cw_wait_word(context, (void *)((char *)word + 4), CW_COMPARE_EQ, 0, 0), "`word` is misaligned");
    withdraw(&regions);
}

static void a_wait_takes_the_sign_and_the_width_of_its_type(enum memory memory) {
    struct regions regions = expose(memory, 16, CW_REGION_ATOMIC);
    const int32_t *narrow = regions.own.base, minus_two = -2, zero = 0;
    const int64_t *wide = (int64_t *)regions.own.base + 1, minus_three = -3, wide_zero = 0;
    cw_atomic_request add = increment_at(&regions, 4);
    int32_t old = 1;
    add.type = CW_TYPE_I32, add.operand = &minus_two, add.result = &old;
    OK(cw_fetch_and_wait(context, &add));
    EXPECT(old == 0);
    OK(cw_fetch_and_wait(context, &add));
    EXPECT(old == -2);
    add = increment_at(&regions, 8);
    add.type = CW_TYPE_I64, add.operand = &minus_three;
    STARTS(cw_atomic(context, &add, NULL));

    OK(cw_wait_integer(context, narrow + 1, CW_TYPE_I32, CW_COMPARE_LT, &minus_two, CW_FOREVER));
    OK(cw_wait_integer(context, wide, CW_TYPE_I64, CW_COMPARE_LT, &wide_zero, CW_FOREVER));
    EXPECT(narrow[1] == -4 && *wide == -3);
    EXPECT_STATUS(cw_test_integer(context, narrow + 1, CW_TYPE_U32, CW_COMPARE_GT, &zero), 1);
    EXPECT_STATUS(cw_test_integer(context, narrow, CW_TYPE_U32, CW_COMPARE_NE, &zero), 0);
    EXPECT_STATUS(cw_wait_integer(context, wide, CW_TYPE_U64, CW_COMPARE_LE, &wide_zero, MILLISECOND), CW_ERROR_TIMED_OUT);
    REFUSED(cw_test_integer(context, narrow + 1, CW_TYPE_I64, CW_COMPARE_EQ, &wide_zero), "`word` is misaligned");
    REFUSED(cw_test_integer(context, narrow, CW_TYPE_F32, CW_COMPARE_EQ, &zero), "`type` is a float");
    REFUSED(cw_wait_integer(context, narrow, 6, CW_COMPARE_EQ, &zero, 0), "`type` is 6");
    REFUSED(cw_wait_integer(context, narrow, CW_TYPE_I32, CW_COMPARE_EQ, NULL, 0), "`value` is a null pointer");
    withdraw(&regions);
}

int main(void) {
    join_job();
    ON_EACH_MEMORY(each_operation_gives_the_old_value_and_leaves_the_new);
    ON_EACH_MEMORY(peers_adds_are_atomic_against_the_owners_own);
    a_bad_request_changes_nothing();
    ON_EACH_MEMORY(atomics_on_a_peer_are_native_only_on_allocated_memory);
    a_word_is_compared_as_unsigned();
    ON_EACH_MEMORY(a_wait_takes_the_sign_and_the_width_of_its_type);
    leave_job();
}
