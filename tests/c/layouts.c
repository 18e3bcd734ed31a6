// Data that is not one run of bytes, in sends, accepts, puts and gets.

#include "job.h"

enum kind { CONTIGUOUS, FORWARDS, BACKWARDS, VECTOR, PACKED, KINDS };
enum { LONGEST = 70001, ROOM = 2 * LONGEST + 64, SPANS = 5 };

// No length but 0 is a multiple of a block, so each strided layout has a short last one.
static const size_t lengths[] = {0, 5, 1003, LONGEST};
#define EACH_LENGTH(length) for (const size_t *length = lengths; length < lengths + 4; length++)

// A layout of `length` bytes within the ROOM bytes at `base`.
struct shape {
    enum kind kind;
    size_t length;
    uintptr_t base, start;
    cw_span spans[SPANS];
    cw_layout layout;
};

// A callback keeps its bytes in every other place.
static void pack(void *data, size_t offset, void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) ((char *)bytes)[i] = ((char *)data)[2 * (offset + i)];
}

static void unpack(void *data, size_t offset, const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) ((char *)data)[2 * (offset + i)] = ((const char *)bytes)[i];
}

// The model: how far from its base a shape has its byte `index`.
static size_t place(const struct shape *shape, size_t index) {
    const cw_span *span = shape->spans;
    switch (shape->kind) {
    case FORWARDS: return index / 8 * 11 + index % 8;
    case BACKWARDS: return ROOM - 12 - index / 12 * 20 + index % 12;
    case PACKED: return 2 * index;
    case VECTOR:
        while (index >= span->length) index -= span++->length;
        return (uintptr_t)span->start - shape->base + index;
    default: return index;
    }
}

// Returns what to pass as the layout.
static const cw_layout *lay_out(struct shape *shape, enum kind kind, uintptr_t base, size_t length) {
    size_t third = length / 3;
    *shape = (struct shape){kind, length, base, base + (kind == BACKWARDS ? ROOM - 12 : 0),
                            {{(void *)(base + LONGEST), third}, {NULL, 0}, {(void *)(base + 1), third}, {NULL, 0},
                             {(void *)(base + third + 3), length - 2 * third}},
                            {.size = sizeof(cw_layout), .spans = shape->spans, .count = SPANS, .pack = pack, .unpack = unpack}};
    shape->layout.kind = kind == VECTOR ? CW_LAYOUT_VECTOR : kind == PACKED ? CW_LAYOUT_PACKED : CW_LAYOUT_STRIDED;
    shape->layout.block = kind == FORWARDS ? 8 : 12;
    shape->layout.stride = kind == FORWARDS ? 11 : -20;
    return kind == CONTIGUOUS ? NULL : &shape->layout;
}

static void fill_shape(const struct shape *shape, unsigned char *memory) {
    memset(memory, 0, ROOM);
    for (size_t i = 0; i < shape->length; i++) memory[place(shape, i)] = pattern(rank, i);
}

// Checks that `memory` has the author's bytes from `first` on in this shape, and nothing else. It leaves zeroes.
static void expect_and_clear(const struct shape *shape, unsigned char *memory, cw_peer author, size_t first) {
    for (size_t i = 0; i < shape->length; i++) {
        EXPECT(memory[place(shape, i)] == pattern(author, first + i));
        memory[place(shape, i)] = 0;
    }
    EXPECT(is_zero(memory, ROOM));
}

static unsigned char outgoing[ROOM], incoming[ROOM];
static struct inbox inbox;

static int has_mail(void *unused) {
    (void)unused;
    return inbox.count;
}

static void await_mail(void) {
    OK(cw_wait_until(context, has_mail, NULL, CW_FOREVER));
    inbox.count = 0;
}

static void any_layout_is_sent_and_any_part_accepted_into_any_other(void) {
    for (enum kind from = 0; from < KINDS; from++)
        for (enum kind to = 0; to < KINDS; to++) EACH_LENGTH(length) {
            struct shape source, sink;
            struct outcome sent, received;
            cw_completion on_sent = recording(&sent), on_received = recording(&received);
            const cw_layout *layout = lay_out(&source, from, (uintptr_t)outgoing, *length);
            fill_shape(&source, outgoing);
            cw_status status =
                cw_send_layout(context, next_rank, TAG, "head", 4, (void *)source.start, *length, layout, 0, &on_sent);
            STARTS(status);
            // The library has its own copy.
            memset(&source, 0xff, sizeof source);
            await_mail();
            EXPECT(inbox.message.payload_length == *length && !memcmp(inbox.header, "head", 4));
            if (inbox.message.offer) {
                size_t first = (from + to) % 2 * 77, part = *length - first - (to % 3 == 1 ? 1001 : 0);
                layout = lay_out(&sink, to, (uintptr_t)incoming, part);
                OK(ending(cw_accept_part(context, inbox.message.offer, first, (void *)sink.start, part, layout, &on_received),
                          &received));
                expect_and_clear(&sink, incoming, previous_rank, first);
            } else {
                EXPECT(is_from(previous_rank, inbox.payload, *length));
            }
            if (status == CW_QUEUED) OK(cw_wait_until(context, has_ended, &sent, CW_FOREVER));
            EXPECT(sent.count == (status == CW_QUEUED) && sent.status == CW_OK);
            OK(cw_barrier(context));
        }
}

static void any_layout_is_put_and_got_by_key_and_through_an_import(enum memory memory) {
    struct regions regions = expose(memory, ROOM, CW_REGION_ALL_RIGHTS | CW_REGION_COUNTED);
    cw_remote remote = {.size = sizeof remote};
    uint64_t puts = 0, sent, received;
    OK(cw_import(context, next_rank, regions.next.key, &remote));
    for (enum kind here = 0; here < KINDS; here++)
        for (enum kind there = 0; there < PACKED; there++) EACH_LENGTH(length) {
            struct shape near, far;
            struct outcome outcome;
            const cw_layout *local = lay_out(&near, here, (uintptr_t)outgoing, *length);
            const cw_layout *places = lay_out(&far, there, remote.base, *length);
            cw_transfer transfer = transfer_at(&regions, far.start - far.base, (void *)near.start, *length);
            uint64_t import = (here + there) % 2 ? remote.id : 0;
            if (import) transfer.key = NULL, transfer.peer = 99;
            fill_shape(&near, outgoing);
            STARTS(cw_put_layout(context, import, &transfer, local, places, NULL));
            OK(cw_flush(context, next_rank));

            memset(outgoing, 0, ROOM);
            cw_completion done = recording(&outcome);
            OK(ending(cw_get_layout(context, import, &transfer, local, places, &done), &outcome));
            expect_and_clear(&near, outgoing, rank, 0);
            OK(cw_barrier(context));
            expect_and_clear(&far, regions.own.base, previous_rank, 0);
            OK(cw_counts(context, regions.own.id, &sent, &received));
            EXPECT(sent == 0 && received == ++puts);
            OK(cw_barrier(context));
        }
    OK(cw_release(context, remote.id));
    withdraw(&regions);
}

// Every call that takes a local layout refuses one of this kind once `change` is made to it, as `bad`, or to `data`.
#define LOCAL_FAILS(kind, change, cause)                                                                    \
    do {                                                                                                    \
        struct shape shape;                                                                                 \
        cw_layout bad = *lay_out(&shape, kind, (uintptr_t)outgoing, 1003);                                  \
        void *data = (void *)shape.start;                                                                   \
        change;                                                                                             \
        cw_transfer transfer = transfer_at(&regions, 0, data, 1003);                                        \
        REFUSED(cw_send_layout(context, next_rank, TAG, NULL, 0, data, 1003, &bad, 0, &done), cause);       \
        REFUSED(cw_accept_part(context, offer, 0, data, 1003, &bad, &done), cause);                         \
        REFUSED(cw_put_layout(context, 0, &transfer, &bad, NULL, &done), cause);                            \
        REFUSED(cw_get_layout(context, 0, &transfer, &bad, NULL, &done), cause);                            \
    } while (0)

// The same for a remote layout, where `change` may also be to `transfer` or `import`.
#define REMOTE_FAILS(kind, change, status, cause)                                                           \
    do {                                                                                                    \
        struct shape shape;                                                                                 \
        cw_layout bad = *lay_out(&shape, kind, remote_at(&regions, 0), 1003);                               \
        cw_transfer transfer = transfer_at(&regions, shape.start - shape.base, outgoing, 1003);             \
        uint64_t import = 0;                                                                                \
        change;                                                                                             \
        FAILS(cw_put_layout(context, import, &transfer, NULL, &bad, &done), status, cause);                 \
        FAILS(cw_get_layout(context, import, &transfer, NULL, &bad, &done), status, cause);                 \
    } while (0)

static void a_bad_layout_is_named_and_changes_nothing(enum memory memory) {
    struct regions regions = expose(memory, ROOM, CW_REGION_ALL_RIGHTS);
    struct outcome unused, received;
    cw_completion done = recording(&unused), on_received = recording(&received);
    fill(outgoing, ROOM);
    STARTS(cw_send(context, next_rank, TAG, NULL, 0, outgoing, LONGEST, 0, NULL));
    await_mail();
    uint64_t offer = inbox.message.offer;

    LOCAL_FAILS(FORWARDS, bad.size = 8, "`layout->size` is 8");
    LOCAL_FAILS(FORWARDS, bad.kind = 0, "`kind` is 0");
    LOCAL_FAILS(FORWARDS, bad.block = 0, "`block` is 0");
    LOCAL_FAILS(FORWARDS, bad.stride = INTPTR_MIN, "`stride`");
    LOCAL_FAILS(FORWARDS, data = NULL, "null pointer");
    LOCAL_FAILS(VECTOR, bad.spans = NULL, "`spans` is a null pointer");
    LOCAL_FAILS(VECTOR, bad.count = SIZE_MAX, "`spans` has the impossible length");
    LOCAL_FAILS(VECTOR, bad.count--, "`spans` have 668 bytes");
    LOCAL_FAILS(VECTOR, shape.spans[2].start = NULL, "`start` is a null pointer");
    LOCAL_FAILS(PACKED, (bad.pack = NULL, bad.unpack = NULL), "pack` is a null pointer");
    REFUSED(cw_accept_part(context, offer, 1, incoming, LONGEST, NULL, &done), "`offset` 1");
    REFUSED(cw_accept_part(context, offer, SIZE_MAX, incoming, 2, NULL, &done), "`offset`");
    REFUSED(cw_accept_part(context, offer, 0, incoming, 2, NULL, NULL), "`completion` is a null pointer");

    size_t most = limit_of(context, CW_LIMIT_REMOTE_SPANS);
    cw_span *many = calloc(most + 1, sizeof *many);
    REMOTE_FAILS(FORWARDS, bad.size = 8, CW_ERROR_INVALID, "the layout of `remote`");
    REMOTE_FAILS(FORWARDS, bad.kind = 4, CW_ERROR_INVALID, "`kind` is 4");
    REMOTE_FAILS(PACKED, (void)0, CW_ERROR_INVALID, "no callback runs at a target");
    REMOTE_FAILS(FORWARDS, bad.block = 0, CW_ERROR_INVALID, "`block` is 0");
    REMOTE_FAILS(FORWARDS, bad.stride = INTPTR_MAX, CW_ERROR_ACCESS, "outside the region");
    REMOTE_FAILS(FORWARDS, bad.stride = -1, CW_ERROR_ACCESS, "outside the region");
    REMOTE_FAILS(BACKWARDS, transfer.remote++, CW_ERROR_ACCESS, "outside the region");
    REMOTE_FAILS(VECTOR, shape.spans[2].start = (void *)(shape.base - 1), CW_ERROR_ACCESS, "outside the region");
    REMOTE_FAILS(VECTOR, shape.spans[2].length = SIZE_MAX, CW_ERROR_INVALID, "impossible length");
    REMOTE_FAILS(VECTOR, bad.count--, CW_ERROR_INVALID, "the remote vector has 668 bytes");
    REMOTE_FAILS(VECTOR, bad.spans = NULL, CW_ERROR_INVALID, "`spans` is a null pointer");
    REMOTE_FAILS(VECTOR, (bad.spans = many, bad.count = most + 1), CW_ERROR_LIMIT, "the limit is 65536");
    REMOTE_FAILS(FORWARDS, import = 1, CW_ERROR_INVALID, "not an import");
    REMOTE_FAILS(FORWARDS, transfer.key = NULL, CW_ERROR_INVALID, "`key` is a null pointer");
    REMOTE_FAILS(FORWARDS, transfer.peer = 99, CW_ERROR_INVALID, "peer 99");
    REMOTE_FAILS(FORWARDS, transfer.flags = 0x100, CW_ERROR_INVALID, "`flags` has the bits 0x100");
    REMOTE_FAILS(FORWARDS, transfer.local_region = regions.own.id, CW_ERROR_ACCESS, "not within the local region");
    REFUSED(cw_put_layout(context, 0, NULL, NULL, NULL, &done), "`transfer` is a null pointer");
    free(many);

    // The offer is still open, and an empty part of it is enough for its sender.
    OK(ending(cw_accept_part(context, offer, LONGEST, NULL, 0, NULL, &on_received), &received));
    OK(cw_flush_sent(context));
    OK(cw_sync(context));
    EXPECT(unused.count == 0 && inbox.count == 0 && is_zero(regions.own.base, ROOM) && is_from(rank, outgoing, ROOM));
    withdraw(&regions);
}

int main(void) {
    join_job();
    OK(cw_on_message(context, TAG, record_message, &inbox));
    any_layout_is_sent_and_any_part_accepted_into_any_other();
    ON_EACH_MEMORY(any_layout_is_put_and_got_by_key_and_through_an_import);
    ON_EACH_MEMORY(a_bad_layout_is_named_and_changes_nothing);
    leave_job();
}
