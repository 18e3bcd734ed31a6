// fi_atomic(3): each operation that is called valid does what the manual's formula says.

#include <complex.h>

#include "node.h"

enum { KEY = 1, ELEMENTS = 6, WIDEST = sizeof(long double complex) };
enum form { BASE, FETCH, COMPARE };

#define ANY_TYPE                                                                                             \
    case FI_SUM: return target + operand;                                                                    \
    case FI_PROD: return target * operand;                                                                   \
    case FI_LOR: return target || operand;                                                                   \
    case FI_LAND: return target && operand;                                                                  \
    case FI_LXOR: return !target != !operand;                                                                \
    case FI_ATOMIC_READ: return target;                                                                      \
    case FI_ATOMIC_WRITE: return operand;                                                                    \
    case FI_CSWAP: return compare == target ? operand : target;                                              \
    case FI_CSWAP_NE: return compare != target ? operand : target;
#define REAL                                                                                                 \
    case FI_MIN: return operand < target ? operand : target;                                                 \
    case FI_MAX: return operand > target ? operand : target;                                                 \
    case FI_CSWAP_LE: return compare <= target ? operand : target;                                           \
    case FI_CSWAP_LT: return compare < target ? operand : target;                                            \
    case FI_CSWAP_GE: return compare >= target ? operand : target;                                           \
    case FI_CSWAP_GT: return compare > target ? operand : target; ANY_TYPE
#define INTEGER                                                                                              \
    case FI_BOR: return target | operand;                                                                    \
    case FI_BAND: return target & operand;                                                                   \
    case FI_BXOR: return target ^ operand;                                                                   \
    case FI_MSWAP: return (operand & compare) | (target & ~compare); REAL

// Signs differ, to tell signed types from unsigned, and each comparison goes each way.
static const int TARGETS[ELEMENTS] = {5, -3, 0, 7, 0, -9};
static const int OPERANDS[ELEMENTS] = {-2, 4, 6, 0, 0, -11};
static const int COMPARES[ELEMENTS] = {5, 2, -1, 3, 0, -10};

static int validity(const struct node *node, enum form form, enum fi_datatype type, enum fi_op op,
                    size_t *count) {
    return (form == BASE    ? fi_atomicvalid
            : form == FETCH ? fi_fetch_atomicvalid
                            : fi_compare_atomicvalid)(node->ep, type, op, count);
}

struct request {
    enum form form;
    enum fi_datatype type;
    enum fi_op op;
    size_t count;
    const void *operands, *compares;
    void *results;
    uint64_t offset, key;
};

static ssize_t post(const struct node *node, struct request r) {
    switch (r.form) {
    case BASE:
        return fi_atomic(node->ep, r.operands, r.count, NULL, node->peer, r.offset, r.key, r.type, r.op,
                         NULL);
    case FETCH:
        return fi_fetch_atomic(node->ep, r.op == FI_ATOMIC_READ ? NULL : r.operands, r.count, NULL, r.results,
                               NULL, node->peer, r.offset, r.key, r.type, r.op, NULL);
    default:
        return fi_compare_atomic(node->ep, r.operands, r.count, NULL, r.compares, NULL, r.results, NULL,
                                 node->peer, r.offset, r.key, r.type, r.op, NULL);
    }
}

// Each rank applies the operation to the first `count` elements at the other.
#define DEFINE(name, T, operations, scale)                                                                   \
    static T formula_##name(enum fi_op op, T target, T operand, T compare) {                                 \
        switch (op) {                                                                                        \
        default: return EXPECT(!"the operation means something for this type"), 0; operations                \
        }                                                                                                    \
    }                                                                                                        \
    static void check_##name(const struct node *node, struct request request, void *exposed) {               \
        T *targets = exposed, before[ELEMENTS], operands[ELEMENTS], compares[ELEMENTS], results[ELEMENTS];   \
        for (size_t i = 0; i < ELEMENTS; i++) {                                                              \
            targets[i] = before[i] = TARGETS[i] * scale;                                                     \
            operands[i] = OPERANDS[i] * scale, compares[i] = COMPARES[i] * scale, results[i] = 1;            \
        }                                                                                                    \
        request.operands = operands, request.compares = compares, request.results = results;                 \
        meet(node);                                                                                          \
        POST(node, post(node, request));                                                                     \
        EQUAL(DONE(node->tx, NULL).flags, FI_ATOMIC | (request.form == BASE ? FI_WRITE : FI_READ));          \
        meet(node);                                                                                          \
        for (size_t i = 0; i < ELEMENTS; i++) {                                                              \
            bool named = i < request.count;                                                                  \
            EXPECT(targets[i] ==                                                                             \
                   (named ? formula_##name(request.op, before[i], operands[i], compares[i]) : before[i]));   \
            EXPECT(results[i] == (named && request.form != BASE ? before[i] : 1));                           \
        }                                                                                                    \
    }

#define TYPES(X)                                                                                             \
    X(INT8, int8_t, INTEGER, 1)                                                                              \
    X(UINT8, uint8_t, INTEGER, 1)                                                                            \
    X(INT16, int16_t, INTEGER, 1)                                                                            \
    X(UINT16, uint16_t, INTEGER, 1)                                                                          \
    X(INT32, int32_t, INTEGER, 1)                                                                            \
    X(UINT32, uint32_t, INTEGER, 1)                                                                          \
    X(INT64, int64_t, INTEGER, 1)                                                                            \
    X(UINT64, uint64_t, INTEGER, 1)                                                                          \
    X(FLOAT, float, REAL, 0.5)                                                                               \
    X(DOUBLE, double, REAL, 0.5)                                                                             \
    X(LONG_DOUBLE, long double, REAL, 0.5)                                                                   \
    X(FLOAT_COMPLEX, float complex, ANY_TYPE, (0.5 + I))                                                     \
    X(DOUBLE_COMPLEX, double complex, ANY_TYPE, (0.5 + I))                                                   \
    X(LONG_DOUBLE_COMPLEX, long double complex, ANY_TYPE, (0.5 + I))                                         \
    X(INT128, __int128, INTEGER, 1)                                                                          \
    X(UINT128, unsigned __int128, INTEGER, 1)

TYPES(DEFINE)

#define ENTRY(name, T, operations, scale) {FI_##name, sizeof(T), check_##name},
static const struct {
    enum fi_datatype type;
    size_t size;
    void (*check)(const struct node *, struct request, void *);
} CHECKS[] = {TYPES(ENTRY)};

static bool belongs(enum fi_op op, enum form form) {
    return op >= FI_CSWAP ? form == COMPARE : op == FI_ATOMIC_READ ? form == FETCH : form != COMPARE;
}

PAIR(every_valid_atomic_follows_its_formula_and_the_others_are_refused) {
    struct node node = join((struct options){.caps = FI_ATOMIC, .op_flags = FI_DELIVERY_COMPLETE});
    _Alignas(WIDEST) char exposed[ELEMENTS * WIDEST], spare[WIDEST] = {0};
    struct fid_mr *region = expose(&node, exposed, sizeof exposed, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
    const uint64_t flags[] = {[FETCH] = FI_FETCH_ATOMIC, [COMPARE] = FI_COMPARE_ATOMIC};
    for (size_t i = 0; i < COUNT(CHECKS); i++)
        for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++)
            for (enum form form = BASE; form <= COMPARE; form++) {
                struct request request = {form, CHECKS[i].type, op, 1, spare, spare, spare, 0, KEY};
                trying("type %d, operation %d, form %d", request.type, op, form);
                size_t limit;
                struct fi_atomic_attr attributes;
                bool valid = !validity(&node, form, request.type, op, &limit);
                EQUAL(!fi_query_atomic(node.domain, request.type, op, &attributes, flags[form]), valid);
                if (request.type == FI_UINT64 && (op == FI_SUM || op == FI_CSWAP))
                    EQUAL(valid, belongs(op, form));
                if (!valid) {
                    ssize_t status = post(&node, request);
                    EXPECT(status < 0 && status != -FI_EAGAIN);
                    continue;
                }
                EXPECT(belongs(op, form) && limit > 0 && attributes.count == limit &&
                       attributes.size == CHECKS[i].size);
                CHECKS[i].check(&node, request, exposed);
                request.count = limit < ELEMENTS ? limit : ELEMENTS;
                CHECKS[i].check(&node, request, exposed);
            }
    meet(&node);
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(an_atomic_takes_as_many_elements_as_it_says) {
    struct node node = join((struct options){.caps = FI_ATOMIC});
    size_t count;
    OK(validity(&node, FETCH, FI_UINT32, FI_SUM, &count));
    if (count > LARGE) count = LARGE;
    uint32_t *exposed = patterned(4 * count, 1), *ones = malloc(4 * count), *results = malloc(4 * count);
    for (size_t i = 0; i < count; i++) ones[i] = 1;
    struct fid_mr *region = expose(&node, exposed, 4 * count, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
    meet(&node);
    POST(&node, post(&node, (struct request){FETCH, FI_UINT32, FI_SUM, count, ones, NULL, results, 0, KEY}));
    DONE(node.tx, NULL);
    meet(&node);
    EXPECT(has_pattern(results, 4 * count, 1));
    for (size_t i = 0; i < count; i++) EQUAL(exposed[i], results[i] + 1);
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(additions_from_a_peer_and_from_the_owner_are_none_lost) {
    enum { ADDITIONS = 1000 };
    struct node node = join((struct options){.caps = FI_ATOMIC});
    uint64_t sum = 0, one = 1, *fetched = calloc(ADDITIONS, sizeof *fetched);
    struct fid_mr *region = expose(&node, &sum, sizeof sum, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
    if (rank == 0) node.peer = insert(&node, name_of(node.ep));
    meet(&node);
    for (size_t i = 0; i < ADDITIONS; i++) {
        POST(&node,
             post(&node, (struct request){FETCH, FI_UINT64, FI_SUM, 1, &one, NULL, &fetched[i], 0, KEY}));
        DONE(node.tx, NULL);
        EXPECT(i == 0 || fetched[i] > fetched[i - 1]);
    }
    meet(&node);
    EQUAL(sum, rank == 0 ? 2 * ADDITIONS : 0);
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(atomics_keep_the_order_that_mpi_asks_for) {
    enum { ROUNDS = 200 };
    const uint64_t order =
        FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
    struct node node = join((struct options){.caps = FI_ATOMIC, .order = order});
    EXPECT(node.info->ep_attr->max_order_raw_size >= 8 && node.info->ep_attr->max_order_waw_size >= 8);
    uint64_t word = 0, fetched[ROUNDS];
    struct fid_mr *region = expose(&node, &word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
    meet(&node);
    for (uint64_t i = 0; i < ROUNDS; i++) {
        POST(&node,
             fi_inject_atomic(node.ep, &(uint64_t){i}, 1, node.peer, 0, KEY, FI_UINT64, FI_ATOMIC_WRITE));
        POST(&node, fi_inject_atomic(node.ep, &(uint64_t){3}, 1, node.peer, 0, KEY, FI_UINT64, FI_PROD));
        POST(&node, post(&node, (struct request){FETCH, FI_UINT64, FI_ATOMIC_READ, 1, NULL, NULL, &fetched[i],
                                                 0, KEY}));
    }
    for (size_t i = 0; i < ROUNDS; i++) DONE(node.tx, NULL);
    for (size_t i = 0; i < ROUNDS; i++) EQUAL(fetched[i], 3 * i);
    meet(&node);
    OK(fi_close(&region->fid));
    leave(&node);
}

PAIR(an_atomic_with_a_bad_key_range_or_right_is_an_error_that_touches_nothing) {
    enum { READ_ONLY = KEY + 1, WRITE_ONLY, UNKNOWN };
    struct node node = join((struct options){.caps = FI_ATOMIC, .op_flags = FI_DELIVERY_COMPLETE});
    uint64_t words[2] = {0}, one = 1, result = 77;
    struct fid_mr *regions[] = {expose(&node, words, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY),
                                expose(&node, words, 8, FI_REMOTE_READ, READ_ONLY),
                                expose(&node, words, 8, FI_REMOTE_WRITE, WRITE_ONLY)};
    const struct request requests[] = {
        {BASE, FI_UINT64, FI_SUM, 1, &one, NULL, NULL, 0, UNKNOWN},
        {BASE, FI_UINT64, FI_SUM, 1, &one, NULL, NULL, 8, KEY},
        {BASE, FI_UINT64, FI_SUM, 1, &one, NULL, NULL, 0, READ_ONLY},
        {FETCH, FI_UINT64, FI_SUM, 1, &one, NULL, &result, 0, READ_ONLY},
        {FETCH, FI_UINT64, FI_SUM, 1, &one, NULL, &result, 0, WRITE_ONLY},
        {COMPARE, FI_UINT64, FI_CSWAP, 1, &one, &one, &result, 0, UNKNOWN},
    };
    meet(&node);
    for (size_t i = 0; i < COUNT(requests); i++) {
        trying("request %zu", i);
        POST(&node, post(&node, requests[i]));
        EXPECT(FAILED(node.tx, NULL).flags & FI_ATOMIC);
    }
    meet(&node);
    EXPECT(is_zero(words, sizeof words) && result == 77);
    for (size_t i = 0; i < COUNT(regions); i++) OK(fi_close(&regions[i]->fid));
    leave(&node);
}
