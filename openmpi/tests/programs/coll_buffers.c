// Every collective, blocking or not and in place or not, while each rank lays out its buffers in another way.

#include <string.h>
#include <sys/mman.h>

#include "coll.h"

#if OMPI_MAJOR_VERSION == 5
#include <opal_config.h>

#include <opal/mca/accelerator/accelerator.h>
#endif

enum { MOST_RANKS = 16, UNTOUCHED = -1 };

enum kind {
    BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV,
    REDUCE, ALLREDUCE, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, KINDS
};

// The first two are those that a predefined operation takes.
enum layout { PLAIN, ON_DEVICE, PAIRED, SPACED, BACKWARDS, ABSOLUTE, LAYOUTS };

// A device's memory is `FAR` bytes from its contents, where nothing may be read or written.
enum { ARENA = 32 << 20, FAR = 2 * ARENA };
static char *arena;

#if OMPI_MAJOR_VERSION == 5
static int is_on_device(const void *address) { return (uintptr_t)address - (uintptr_t)(arena + FAR) < FAR; }

static int check_address(const void *address, int *number, uint64_t *flags) {
    *number = is_on_device(address) ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = 0;
    return is_on_device(address);
}

static int copy(int to_number, int from_number, void *to, const void *from, size_t length,
                opal_accelerator_transfer_type_t type) {
    (void)to_number, (void)from_number, (void)type;
    memmove((char *)to - is_on_device(to) * FAR, (const char *)from - is_on_device(from) * FAR, length);
    return 0;
}
#endif

static struct {
    enum kind kind;
    int words, root, blocks, in_place;
} trial;

// Its counts and displacements are in elements, and its origin is in the middle of its memory.
struct buffer {
    void *address;
    MPI_Datatype type;
    int count, counts[MOST_RANKS], displacements[MOST_RANKS];
    int *origin, reach, stride, words_in_element;
};

static int is(enum kind one, enum kind other) { return trial.kind == one || trial.kind == other; }
static int reduces(void) { return trial.kind >= REDUCE; }
static int scatters_sums(void) { return is(REDUCE_SCATTER, REDUCE_SCATTER_BLOCK); }
static int splits(void) { return is(SCATTER, SCATTERV) || is(ALLTOALL, ALLTOALLV) || scatters_sums(); }
static int joins(void) { return is(GATHER, GATHERV) || is(ALLGATHER, ALLGATHERV) || is(ALLTOALL, ALLTOALLV); }
static int sends(int from) { return from == trial.root || !(trial.kind == BCAST || is(SCATTER, SCATTERV)); }
static int receives(int to) { return to == trial.root || !(trial.kind == REDUCE || is(GATHER, GATHERV)); }

static int words_between(int from, int to) {
    if (is(GATHERV, ALLGATHERV)) return trial.words * ((from + 1) % 3);
    if (is(SCATTERV, REDUCE_SCATTER)) return trial.words * ((to + 1) % 3);
    if (trial.kind == ALLTOALLV) return trial.words * ((from + (trial.in_place ? 1 : 2) * to) % 3);
    return trial.words;
}

static int word(int from, int to, int at) { return from * 1000003 + (splits() ? to * 10007 : 0) + at; }

static struct buffer lay_out(enum layout layout, int is_output, int has_all_parts) {
    int slot = 2 * trial.words + 2;
    struct buffer buffer = {.type = MPI_INT, .reach = 2 * ranks * slot, .stride = 1, .words_in_element = 1};
    buffer.address = buffer.origin = (int *)(arena + is_output * ARENA) + buffer.reach;
    for (int at = -buffer.reach; at < buffer.reach; at++) buffer.origin[at] = UNTOUCHED;

    if (layout == ON_DEVICE && OMPI_MAJOR_VERSION == 5) {
        buffer.address = (char *)buffer.origin + FAR;
    } else if (layout == PAIRED) {
        MPI_Type_contiguous(buffer.words_in_element = 2, MPI_INT, &buffer.type);
    } else if (layout == SPACED || layout == BACKWARDS) {
        buffer.stride = layout == SPACED ? 2 : -1;
        MPI_Type_create_resized(MPI_INT, 0, buffer.stride * (MPI_Aint)sizeof(int), &buffer.type);
    } else if (layout == ABSOLUTE) {
        MPI_Type_create_hindexed(1, (int[]){1}, (MPI_Aint[]){(MPI_Aint)buffer.origin}, MPI_INT, &buffer.type);
        buffer.address = MPI_BOTTOM;
    }
    if (buffer.type != MPI_INT) MPI_Type_commit(&buffer.type);

    int is_scattered = is(GATHERV, SCATTERV) || is(ALLGATHERV, ALLTOALLV);
    for (int other = 0, end = 0; other < ranks; other++) {
        int words = is_output && !scatters_sums() ? words_between(other, rank) : words_between(rank, other);
        int offset = !has_all_parts ? 0 : is_scattered ? (ranks / 2 - other - 1) * slot : end;
        buffer.counts[other] = words / buffer.words_in_element;
        buffer.displacements[other] = offset / buffer.words_in_element;
        end += words;
    }
    buffer.count = words_between(rank, rank) / buffer.words_in_element;
    return buffer;
}

static int *word_of(const struct buffer *buffer, int part, int at) {
    return buffer->origin + (buffer->displacements[part] * buffer->words_in_element + at) * buffer->stride;
}

static void call(const struct buffer *in, const struct buffer *out, const void *from, void *to) {
    const MPI_Comm comm = MPI_COMM_WORLD;
    const int root = trial.root;
#define CASE(kind, ...) case kind: EITHER(trial.blocks, __VA_ARGS__, comm); break
#define EQUAL(address, buffer) address, buffer->count, buffer->type
#define VARYING(address, buffer) address, buffer->counts, buffer->displacements, buffer->type
    const struct buffer *shared = rank == root ? in : out;
    switch (trial.kind) {
        CASE(BCAST, Bcast, Ibcast, EQUAL(shared->address, shared), root);
        CASE(GATHER, Gather, Igather, EQUAL(from, in), EQUAL(to, out), root);
        CASE(GATHERV, Gatherv, Igatherv, EQUAL(from, in), VARYING(to, out), root);
        CASE(SCATTER, Scatter, Iscatter, EQUAL(from, in), EQUAL(to, out), root);
        CASE(SCATTERV, Scatterv, Iscatterv, VARYING(from, in), EQUAL(to, out), root);
        CASE(ALLGATHER, Allgather, Iallgather, EQUAL(from, in), EQUAL(to, out));
        CASE(ALLGATHERV, Allgatherv, Iallgatherv, EQUAL(from, in), VARYING(to, out));
        CASE(ALLTOALL, Alltoall, Ialltoall, EQUAL(from, in), EQUAL(to, out));
        CASE(ALLTOALLV, Alltoallv, Ialltoallv, VARYING(from, in), VARYING(to, out));
        CASE(REDUCE, Reduce, Ireduce, from, EQUAL(to, out), MPI_SUM, root);
        CASE(ALLREDUCE, Allreduce, Iallreduce, from, EQUAL(to, out), MPI_SUM);
        CASE(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, from, to, in->counts, MPI_INT, MPI_SUM);
        CASE(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, Ireduce_scatter_block, from, EQUAL(to, out), MPI_SUM);
        case KINDS: break;
    }
}

// Writes this rank's data, or else checks it and takes it away again.
static void visit_input(const struct buffer *buffer, int writes) {
    for (int to = 0; to < ranks; to++) {
        for (int at = 0; (splits() || to == rank) && at < words_between(rank, to); at++) {
            CHECK(writes || *word_of(buffer, to, at) == word(rank, to, at));
            *word_of(buffer, to, at) = writes ? word(rank, to, at) : UNTOUCHED;
        }
    }
}

// Checks the result, and takes it away.
static void take_output(const struct buffer *buffer) {
    for (int from = 0; from < (reduces() ? 1 : ranks); from++) {
        for (int at = 0; sends(from) && at < words_between(from, rank); at++) {
            int expected = word(from, rank, at);
            for (int other = 1; reduces() && other < ranks; other++) expected += word(other, rank, at);
            CHECK(*word_of(buffer, from, at) == expected);
            *word_of(buffer, from, at) = UNTOUCHED;
        }
    }
}

static void check_untouched(const struct buffer *buffer) {
    for (int at = -buffer->reach; at < buffer->reach; at++) CHECK(buffer->origin[at] == UNTOUCHED);
}

static void try(int turn) {
    int layouts = reduces() ? PAIRED : LAYOUTS;
    int stays = sends(rank) && (trial.kind == BCAST || (trial.in_place && is(SCATTER, SCATTERV)));
    int is_replaced = trial.in_place && !stays && sends(rank) && receives(rank);
    struct buffer in = lay_out((turn + rank) % layouts, 0, splits());
    struct buffer out = lay_out((turn / 2 + 2 * rank) % layouts, 1, joins() || (is_replaced && splits()));

    if (sends(rank)) visit_input(is_replaced ? &out : &in, 1);
    call(&in, &out, is_replaced ? MPI_IN_PLACE : in.address, stays ? MPI_IN_PLACE : out.address);
    CHECK(ran_on_corewire() || !trial.words);

    if (sends(rank) && !is_replaced) visit_input(&in, 0);
    if (receives(rank) && !stays) take_output(&out);
    check_untouched(&in);
    if (!(is_replaced && scatters_sums())) check_untouched(&out);
    if (in.type != MPI_INT) MPI_Type_free(&in.type);
    if (out.type != MPI_INT) MPI_Type_free(&out.type);
}

// Rank 0 says that there is no data by its count, and the others by their type.
static void ranks_agree_on_what_is_empty(void) {
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    int count = rank > 0, counts[MOST_RANKS], zeroes[MOST_RANKS] = {0}, from, to;
    MPI_Datatype type = rank ? empty : MPI_INT;
    for (int other = 0; other < ranks; other++) counts[other] = count;
    for (int blocks = 0; blocks < 2; blocks++) {
        EITHER(blocks, Bcast, Ibcast, &to, count, type, 1, MPI_COMM_WORLD);
        EITHER(blocks, Gather, Igather, &from, count, type, &to, count, type, 1, MPI_COMM_WORLD);
        EITHER(blocks, Allgatherv, Iallgatherv, &from, count, type, &to, counts, zeroes, type, MPI_COMM_WORLD);
        CHECK(!ran_on_corewire());
        EITHER(blocks, Barrier, Ibarrier, MPI_COMM_WORLD);
        CHECK(ran_on_corewire());
    }
    MPI_Type_free(&empty);
}

int main(void) {
    static const int lengths[] = {0, 2, 70, 20000};
    start_counting(MPI_THREAD_SINGLE);
    CHECK(ranks > 1 && ranks <= MOST_RANKS);
    arena = mmap(NULL, 2 * FAR, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(arena != MAP_FAILED && !mprotect(arena, FAR, PROT_READ | PROT_WRITE));
#if OMPI_MAJOR_VERSION == 5
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = opal_accelerator.mem_move = copy;
#endif
    ranks_agree_on_what_is_empty();
    for (trial.kind = 0; trial.kind < KINDS; trial.kind++) {
        for (int length = 0; length < COUNT(lengths); length++) {
            trial.words = lengths[length];
            for (int turn = 0; turn < (trial.words > 100 ? 1 : 2 * LAYOUTS); turn++) {
                for (int way = 0; way < 4; way++) {
                    trial.blocks = way % 2, trial.in_place = way / 2, trial.root = (turn / 3 + way) % ranks;
                    try(turn + way);
                }
            }
        }
    }
    return finish_counting();
}
