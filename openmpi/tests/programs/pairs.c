// Accumulates on every pair type, by every call and in each kind of window, give the right values and spare all padding.

#include <stdbool.h>
#include <stddef.h>

#include "check.h"

struct pair {
    MPI_Datatype type;
    size_t extent;
    void (*store)(void *pair, int value, int index);
    bool (*equals)(const void *pair, const void *other);
};

// `equals` compares all but a value's own bytes exactly: a long double has some that mean nothing.
#define DEFINE_PAIR(name, value_type)                                                                        \
    struct name {                                                                                            \
        value_type value;                                                                                    \
        int index;                                                                                           \
    };                                                                                                       \
    static void store_##name(void *pair, int value, int index) {                                             \
        ((struct name *)pair)->value = (value_type)value;                                                    \
        ((struct name *)pair)->index = index;                                                                \
    }                                                                                                        \
    static bool equals_##name(const void *pair, const void *other) {                                         \
        size_t skip = sizeof(value_type);                                                                    \
        return ((const struct name *)pair)->value == ((const struct name *)other)->value &&                  \
               !memcmp((const char *)pair + skip, (const char *)other + skip, sizeof(struct name) - skip);   \
    }
#define PAIR(name, type) {type, sizeof(struct name), store_##name, equals_##name}

DEFINE_PAIR(short_int, short)
DEFINE_PAIR(int_int, int)
DEFINE_PAIR(long_int, long)
DEFINE_PAIR(float_int, float)
DEFINE_PAIR(double_int, double)
DEFINE_PAIR(long_double_int, long double)

enum call { ACCUMULATE, RACCUMULATE, GET_ACCUMULATE, RGET_ACCUMULATE, FETCH_AND_OP };
// A long run of any pair is more than osc/rdma takes in one piece.
enum { FEW = 5, LONG_RUN = 700, BYTES = LONG_RUN * sizeof(struct long_double_int), TURNS = 40 };

// Each of the three buffers has its items `spacing` apart, and padding of its own.
struct shape {
    int count, origin_spacing, target_spacing, result_spacing;
};
enum { ORIGIN_PADDING = 1, TARGET_PADDING, RESULT_PADDING };

static struct {
    MPI_Win handle;
    char *memory;
    // The next rank's, which only this one touches.
    MPI_Aint place;
} window;

static _Alignas(long double) char origin[BYTES], result[BYTES], expected[BYTES];

// Values are lower, equal and higher in turn, with a lower and a higher index for each.
static int old_value(int i) { return 300 + i; }
static int old_index(int i) { return 70000 + i; }
static int given_value(int i) { return old_value(i) + i % 3 - 1; }
static int given_index(int i) { return old_index(i) + (i % 2 ? -70000 : 70000); }

static bool given_wins(MPI_Op op, int i) {
    if (op == MPI_REPLACE || op == MPI_NO_OP) return op == MPI_REPLACE;
    if (given_value(i) == old_value(i)) return given_index(i) < old_index(i);
    return (given_value(i) < old_value(i)) == (op == MPI_MINLOC);
}

// Writes what `op` leaves of the old pairs and the given ones.
static void lay_out(char *buffer, const struct pair *pair, int count, int spacing, int padding, MPI_Op op) {
    memset(buffer, padding, BYTES);
    for (int i = 0; i < count; i++) {
        bool wins = given_wins(op, i);
        pair->store(buffer + i * spacing * pair->extent, wins ? given_value(i) : old_value(i),
                    wins ? given_index(i) : old_index(i));
    }
}

static void check(const char *buffer, const struct pair *pair, int count, int spacing, int padding, MPI_Op op) {
    lay_out(expected, pair, count, spacing, padding, op);
    for (size_t at = 0; at < BYTES; at += pair->extent)
        CHECK(!memcmp(buffer + at, expected + at, pair->extent) || pair->equals(buffer + at, expected + at));
}

struct data {
    int count;
    MPI_Datatype type;
};

static struct data describe(const struct pair *pair, int count, int spacing) {
    if (spacing == 1) return (struct data){count, pair->type};
    MPI_Datatype spaced;
    MPI_Type_vector(count, 1, spacing, pair->type, &spaced);
    MPI_Type_commit(&spaced);
    return (struct data){1, spaced};
}

static void call(enum call which, const struct pair *pair, struct shape shape, MPI_Op op) {
    struct data from = describe(pair, shape.count, shape.origin_spacing),
                to = describe(pair, shape.count, shape.target_spacing),
                back = describe(pair, shape.count, shape.result_spacing);
    int peer = (rank + 1) % ranks;
    MPI_Request request = MPI_REQUEST_NULL;
    switch (which) {
    case ACCUMULATE:
        MPI_Accumulate(origin, from.count, from.type, peer, window.place, to.count, to.type, op, window.handle);
        break;
    case RACCUMULATE:
        MPI_Raccumulate(origin, from.count, from.type, peer, window.place, to.count, to.type, op, window.handle,
                        &request);
        break;
    case GET_ACCUMULATE:
        MPI_Get_accumulate(origin, from.count, from.type, result, back.count, back.type, peer, window.place, to.count,
                           to.type, op, window.handle);
        break;
    case RGET_ACCUMULATE:
        MPI_Rget_accumulate(origin, from.count, from.type, result, back.count, back.type, peer, window.place,
                            to.count, to.type, op, window.handle, &request);
        break;
    case FETCH_AND_OP: MPI_Fetch_and_op(origin, result, pair->type, peer, window.place, op, window.handle);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Datatype types[] = {from.type, to.type, back.type};
    for (int i = 0; i < COUNT(types); i++)
        if (types[i] != pair->type) MPI_Type_free(&types[i]);
}

static void meet(void) {
    MPI_Win_flush_all(window.handle);
    MPI_Win_sync(window.handle);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window.handle);
}

static void try(enum call which, const struct pair *pair, struct shape shape, MPI_Op op) {
    bool fetches = which >= GET_ACCUMULATE;
    if ((op == MPI_NO_OP && !fetches) || (which == FETCH_AND_OP && shape.count > 1)) return;
    lay_out(window.memory, pair, shape.count, shape.target_spacing, TARGET_PADDING, MPI_NO_OP);
    lay_out(origin, pair, shape.count, shape.origin_spacing, ORIGIN_PADDING, MPI_REPLACE);
    memset(result, RESULT_PADDING, BYTES);
    meet();
    call(which, pair, shape, op);
    meet();
    check(window.memory, pair, shape.count, shape.target_spacing, TARGET_PADDING, op);
    check(result, pair, fetches ? shape.count : 0, shape.result_spacing, RESULT_PADDING, MPI_NO_OP);
}

// All ranks swap pairs of two equal numbers into one place. None may be torn, lost or fetched twice.
static void contend(MPI_Aint place) {
    struct short_int *held = (struct short_int *)window.memory;
    *held = (struct short_int){0, 0};
    meet();
    long given = 0, fetched = 0;
    for (int turn = 1; turn <= TURNS; turn++) {
        struct short_int next = {(short)(rank * TURNS + turn), rank * TURNS + turn}, old;
        MPI_Fetch_and_op(&next, &old, MPI_SHORT_INT, 0, place, MPI_REPLACE, window.handle);
        MPI_Win_flush(0, window.handle);
        CHECK(old.value == old.index);
        given += next.index, fetched += old.index;
    }
    meet();
    long balance = given - fetched - (rank == 0 ? held->index : 0);
    MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(balance == 0);
}

static void try_all(MPI_Aint own_place, enum call first) {
    const struct pair pairs[] = {PAIR(short_int, MPI_SHORT_INT),   PAIR(int_int, MPI_2INT),
                                 PAIR(long_int, MPI_LONG_INT),     PAIR(float_int, MPI_FLOAT_INT),
                                 PAIR(double_int, MPI_DOUBLE_INT), PAIR(long_double_int, MPI_LONG_DOUBLE_INT)};
    const struct shape shapes[] = {{1, 1, 1, 1}, {FEW, 1, 1, 1}, {FEW, 2, 3, 4}};
    const MPI_Op ops[] = {MPI_MINLOC, MPI_MAXLOC, MPI_REPLACE, MPI_NO_OP};
    MPI_Aint places[ranks];
    MPI_Allgather(&own_place, 1, MPI_AINT, places, 1, MPI_AINT, MPI_COMM_WORLD);
    window.place = places[(rank + 1) % ranks];

    MPI_Win_lock_all(0, window.handle);
    for (const struct pair *pair = pairs; pair < pairs + COUNT(pairs); pair++) {
        for (enum call which = first; which <= FETCH_AND_OP; which++) {
            for (int i = 0; i < COUNT(ops); i++)
                for (int j = 0; j < COUNT(shapes); j++) try(which, pair, shapes[j], ops[i]);
        }
        try(GET_ACCUMULATE, pair, (struct shape){LONG_RUN, 1, 1, 1}, MPI_MAXLOC);
    }
    contend(places[0]);
    MPI_Win_unlock_all(window.handle);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    static _Alignas(long double) char memory[BYTES];
    window.memory = memory;
    MPI_Win_create(memory, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    try_all(0, ACCUMULATE);
    MPI_Win_free(&window.handle);

    // The other calls go the same way as the last two, which therefore stand for them from here on.
    MPI_Aint address;
    MPI_Get_address(memory, &address);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    MPI_Win_attach(window.handle, memory, BYTES);
    try_all(address, RGET_ACCUMULATE);
    MPI_Win_detach(window.handle, memory);
    MPI_Win_free(&window.handle);

    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.memory, &window.handle);
    try_all(0, RGET_ACCUMULATE);
    MPI_Win_free(&window.handle);

    MPI_Comm host;
    int neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    MPI_Comm_free(&host);
    if (neighbours == ranks) {
        MPI_Win_allocate_shared(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.memory, &window.handle);
        try_all(0, RGET_ACCUMULATE);
        MPI_Win_free(&window.handle);
    }
    MPI_Finalize();
}
