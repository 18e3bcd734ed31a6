// corewire: a transport layer for parallel runtimes. SPDX-License-Identifier: MIT OR Apache-2.0
// Generated from capi/ by `make header`. Do not edit.
//
// What holds for every call:
// - It returns a cw_status unless it says otherwise. After an error, cw_last_error() names the cause.
// - A timeout is in nanoseconds, or is CW_FOREVER.
// - A pointer may be null only where its comment says so, or where its length is 0. Outputs come last, and
//   are set only on success.
// - A struct starts with its size, which the side that makes the struct sets. Later versions may add fields at the
//   end, where 0 keeps the old behaviour, so start each struct with an initialiser: `{.size = sizeof x}`.
// - Without CW_OPEN_PROGRESS_THREAD, handlers and callbacks run only inside the calls that say they make progress.
//   They run one at a time with no lock held. They may make any call but those and cw_close, and must return: no
//   longjmp, and no exception.
// - An operation that has started goes on while either side computes, so the library may use a region, or a buffer
//   that it has been lent, at any time. For that each context has a thread, "corewire-helper", which sleeps while the
//   caller makes progress, runs no callback and takes no signals. With COREWIRE_HELPER_THREAD=off there is none, and
//   whatever is queued, or is not native, may need both sides to make progress.
// - A forked child must not use its parent's contexts, other than to close them.

#ifndef COREWIRE_H
#define COREWIRE_H

#include <stddef.h>
#include <stdint.h>

// What a call returns: `CW_OK`, `CW_QUEUED`, `CW_RETRY`, or an error, which is negative.
typedef int32_t cw_status;

// Done. Any buffer is the caller's again, no callback comes, and a message needs no further call to leave.
#define CW_OK 0

// Started. Its completion, if one was given, runs exactly once.
#define CW_QUEUED 1

// Nothing happened. Make progress and call again. For a call that names a peer, `CW_PEER_ROOM` says when.
#define CW_RETRY 2

// An argument is wrong, or the call is not allowed here. Nothing changed.
#define CW_ERROR_INVALID (-1)

// A parameter's name or value is wrong.
#define CW_ERROR_PARAMETER (-2)

// An address or key is truncated, corrupt, or from another version.
#define CW_ERROR_ADDRESS (-3)

// No transport reaches the peer.
#define CW_ERROR_UNREACHABLE (-4)

// The peer ended without closing its context.
#define CW_ERROR_PEER_DIED (-5)

// The peer closed its context.
#define CW_ERROR_PEER_CLOSED (-6)

// The peer broke the protocol.
#define CW_ERROR_PROTOCOL (-7)

// The receiver declined a large message.
#define CW_ERROR_DECLINED (-8)

// A stated limit was reached.
#define CW_ERROR_LIMIT (-9)

// The operating system refused something.
#define CW_ERROR_SYSTEM (-10)

// The time allowed has passed.
#define CW_ERROR_TIMED_OUT (-11)

// The operation was cancelled, or this context was closed before it ended.
#define CW_ERROR_CANCELLED (-12)

// A fault inside the library has made this context unusable. It has let go of every buffer, runs no more
// callbacks, and can only be closed.
#define CW_ERROR_POISONED (-13)

// The path to the peer does not offer this operation.
#define CW_ERROR_UNSUPPORTED (-14)

// A one-sided operation is outside its region, misaligned or not permitted, or the region has gone. Or a server has refused
// this context's secret or user.
#define CW_ERROR_ACCESS (-15)

// A rank has aborted the job. `cw_last_abort_code` gives its code.
#define CW_ERROR_ABORTED (-16)

// A matched message was longer than its receive, which has got as much as fits.
#define CW_ERROR_TRUNCATED (-17)

// This context has disconnected the peer, or the peer has disconnected it at once.
#define CW_ERROR_DISCONNECTED (-18)

// How many words of the caller's own a completion carries.
#define CW_COMPLETION_WORDS 6

// Any thread may call the context at any time. Callbacks still run one at a time.
#define CW_OPEN_SHARED 1

// As `CW_OPEN_SHARED`, and a thread named "corewire" makes progress until the context closes, so that handlers and
// callbacks run while the caller computes. They may run on that thread, at any time. It sleeps when
// there is nothing to do, and takes no signals. Without this flag, callbacks run only on the caller's threads.
#define CW_OPEN_PROGRESS_THREAD 2

// Tags are below this. At least 256.
#define CW_LIMIT_TAGS 0

// The longest header. At least 64.
#define CW_LIMIT_HEADER 1

// The longest small payload. At least 32 KiB.
#define CW_LIMIT_SMALL 2

// The longest reservation, header included. At least 32 KiB + 64.
#define CW_LIMIT_RESERVATION 3

// The scratch bytes of a reservation. At least 256.
#define CW_LIMIT_SCRATCH 4

// How many large messages to one peer may be unfinished before a send answers `CW_RETRY`.
#define CW_LIMIT_OFFERS 5

// How many one-sided operations may wait for their turn to go to one peer before one answers `CW_RETRY`.
#define CW_LIMIT_OPERATIONS 6

// How many bytes of one peer's matched messages are kept for receives that have yet to be posted. Each counts as its payload
// and 128 bytes.
#define CW_LIMIT_UNEXPECTED 7

// How many spans a vector may have on the remote side of a put or a get.
#define CW_LIMIT_REMOTE_SPANS 8

// The longest element of a reduction's own function. At least 16 KiB.
#define CW_LIMIT_ELEMENT 9

// The bytes in the longest reason for a disconnect. At least 160.
#define CW_LIMIT_REASON 10

// A context that this one did not know has connected to it. This comes before any of its messages.
#define CW_PEER_CONNECTED 0

// A call for the peer that was answered `CW_RETRY` is worth making again.
#define CW_PEER_ROOM 1

// The peer has closed, died, been disconnected or broken the protocol: the status says which. All that it sent has been
// delivered or is kept for a handler, every operation with it has completed, and later ones fail. Other peers
// are not affected.
#define CW_PEER_FAILED 2

// Blocks of `block` bytes, each `stride` after the start of the one before. The first is at the data's pointer, and the
// last may be short.
#define CW_LAYOUT_STRIDED 1

// The `count` `spans`, one after another. The data's pointer is ignored, and its length is their sum.
#define CW_LAYOUT_VECTOR 2

// Whatever `pack` or `unpack` makes of it. The data's pointer is only passed on to them.
#define CW_LAYOUT_PACKED 3

// Answer `CW_RETRY` where the message would have to wait for room. Only for a small payload. On a network the
// answer may still be `CW_QUEUED`, if the message has yet to leave this process.
#define CW_SEND_NO_QUEUE 1

// Another message or one-sided operation follows at once. A network may hold this one until the next progress call,
// even after `CW_OK`. Nothing is held without this flag.
#define CW_SEND_MORE 2

// If the send is queued, `cw_last_operation` gives its number for `cw_cancel`. A payload that waits at its sender then
// costs one more round trip.
#define CW_SEND_CANCELLABLE 128

// The reservation's scratch outlives the commit, until `cw_unreserve` is called with its id.
#define CW_COMMIT_KEEP_SCRATCH 4

// A matched send completes only once a receive has taken it.
#define CW_SEND_SYNCHRONOUS 64

// Room for any name that `cw_listen` gives, with its terminator.
#define CW_NAME_SIZE 128

// As a timeout: wait for as long as it takes.
#define CW_FOREVER (-1)

// The bytes in a key.
#define CW_KEY_SIZE 128

// Peers may get from the region.
#define CW_REGION_READ 1

// Peers may put to it.
#define CW_REGION_WRITE 2

// Peers may run atomics on it, and signal in it.
#define CW_REGION_ATOMIC 4

// All three rights.
#define CW_REGION_ALL_RIGHTS 7

// It keeps counts: see `cw_counts`.
#define CW_REGION_COUNTED 8

// The NIC runs its atomics, if one can, so they need no help from the owner's CPU. That binds every origin, the
// owner too, and widths that the NIC lacks are refused. A window makes this choice by itself.
#define CW_REGION_NIC_ATOMICS 32

// Memory from CUDA.
#define CW_DEVICE_CUDA 1

// Memory from ROCm.
#define CW_DEVICE_ROCM 2

// Memory from Level Zero's first driver.
#define CW_DEVICE_LEVEL_ZERO 3

// A dma-buf. Add the driver that exported it, or libfabric takes it for memory that it may copy by the CPU.
#define CW_DEVICE_DMA_BUF 256

// `CW_OK` and the completion mean that the operation is complete at the target, and not only that its
// local buffer is free.
#define CW_REMOTE 8

// Adds the operand. Integers wrap.
#define CW_ATOMIC_ADD 0

// Bitwise and.
#define CW_ATOMIC_AND 1

// Bitwise or.
#define CW_ATOMIC_OR 2

// Bitwise exclusive or.
#define CW_ATOMIC_XOR 3

// Stores the operand.
#define CW_ATOMIC_SWAP 4

// Keeps the lesser. A NaN loses to a number.
#define CW_ATOMIC_MIN 5

// Keeps the greater. A NaN loses to a number.
#define CW_ATOMIC_MAX 6

// Stores the operand if the word holds the expected value.
#define CW_ATOMIC_COMPARE_SWAP 7

// `uint32_t`.
#define CW_TYPE_U32 0

// `int32_t`.
#define CW_TYPE_I32 1

// `uint64_t`.
#define CW_TYPE_U64 2

// `int64_t`.
#define CW_TYPE_I64 3

// `float`, which has only add, swap, min and max.
#define CW_TYPE_F32 4

// `double`, which has only add, swap, min and max.
#define CW_TYPE_F64 5

// The word equals the value.
#define CW_COMPARE_EQ 0

// It differs from the value.
#define CW_COMPARE_NE 1

// It is less.
#define CW_COMPARE_LT 2

// It is less or equal.
#define CW_COMPARE_LE 3

// It is greater.
#define CW_COMPARE_GT 4

// It is greater or equal.
#define CW_COMPARE_GE 5

// Ends once every member has started it.
#define CW_BARRIER 1

// Copies the root's input to every output.
#define CW_BROADCAST 2

// Combines the inputs into the root's output.
#define CW_REDUCE 3

// Combines the inputs into every output.
#define CW_ALLREDUCE 4

// Combines the inputs, which have a part for each member, and gives each member its part of the result.
#define CW_REDUCE_SCATTER 5

// Copies each input to its part of the root's output.
#define CW_GATHER 6

// Copies each part of the root's input to that member's output.
#define CW_SCATTER 7

// Copies each input to its part of every output.
#define CW_ALLGATHER 8

// Copies each part of each input to that member's output, as the sender's part.
#define CW_ALLTOALL 9

// Added to one of the last five, by every member: the parts lie where the extents say.
#define CW_VARYING 256

// Integers wrap.
#define CW_OP_SUM 1

// Integers wrap.
#define CW_OP_PRODUCT 2

// A NaN loses to a number.
#define CW_OP_MIN 3

// A NaN loses to a number.
#define CW_OP_MAX 4

// Bitwise and.
#define CW_OP_AND 5

// Bitwise or.
#define CW_OP_OR 6

// Bitwise exclusive or.
#define CW_OP_XOR 7

// 1 if neither is 0, and otherwise 0.
#define CW_OP_LOGICAL_AND 8

// 0 if both are 0, and otherwise 1.
#define CW_OP_LOGICAL_OR 9

// 1 if just one is 0, and otherwise 0.
#define CW_OP_LOGICAL_XOR 10

// The collective's own `function`.
#define CW_OP_FUNCTION 11

// `uint8_t`. This and the next five are only for reductions.
#define CW_TYPE_U8 6

// `int8_t`.
#define CW_TYPE_I8 7

// `uint16_t`.
#define CW_TYPE_U16 8

// `int16_t`.
#define CW_TYPE_I16 9

// IEEE 754's float of 16 bits.
#define CW_TYPE_F16 10

// The upper half of a `float`.
#define CW_TYPE_BF16 11

// One member's end of a bounded queue from one or more producers to one consumer. One thread at a time may use it.
typedef struct cw_channel cw_channel;

// One end of any number of connections. One thread at a time may call it, unless it is opened with
// `CW_OPEN_SHARED`. Contexts are independent, so one for each thread scales.
typedef struct cw_context cw_context;

// The parameters that contexts open with. One thread at a time may change it.
typedef struct cw_options cw_options;

// A region on each member of a group, with every key known to all, and one atomicity domain.
typedef struct cw_window cw_window;

// A context's own number for a peer. Numbers count from 0 and are never used again.
typedef uint32_t cw_peer;

// Hears a `CW_PEER_*` event. It must ignore any that it does not know.
typedef void (*cw_peer_listener)(struct cw_context *context,
                                 cw_peer peer,
                                 uint32_t event,
                                 cw_status status,
                                 void *arg);

// What to call when a queued operation ends. The library copies it, without allocating, so it can be a
// local variable: `cw_completion done = { sizeof done, on_done, { request } };`
typedef struct cw_completion {
    // `sizeof(cw_completion)`.
    size_t size;
    // Runs exactly once, during progress, with `CW_OK` or an error, and with a copy of `state` that lasts
    // until it returns. It may be null.
    void (*callback)(struct cw_context *context, cw_status status, void *const *state);
    // The caller's own.
    void *state[CW_COMPLETION_WORDS];
} cw_completion;

// One run of bytes. It has the layout of `struct iovec`.
typedef struct cw_span {
    // The first.
    void *start;
    // How many there are.
    size_t length;
} cw_span;

// Says where the bytes are that a call names by a pointer and a length, as an MPI datatype does. A null layout means
// that they are one run. The library copies the struct and its spans.
//
// The bytes are packed straight into the transport's memory, a part at a time, and the two sides need not use the same
// layout. `pack` and `unpack` run only inside this side's own calls, while the context is locked, and must not call it.
// Parts come in order and may end at any byte, but one may be packed again.
typedef struct cw_layout {
    // `sizeof(cw_layout)`.
    size_t size;
    // One of `CW_LAYOUT_*`. It says which other fields count.
    uint32_t kind;
    // The bytes in a block.
    size_t block;
    // It may be negative.
    ptrdiff_t stride;
    // The entries of a vector.
    const struct cw_span *spans;
    // How many there are.
    size_t count;
    // Fills `bytes` with the `length` bytes from `offset` on. Only data that is sent needs it.
    void (*pack)(void *data, size_t offset, void *bytes, size_t length);
    // Takes the `length` `bytes` from `offset` on. Only data that is received needs it.
    void (*unpack)(void *data, size_t offset, const void *bytes, size_t length);
} cw_layout;

// What a handler is given. It, and the bytes that it points to, last until the handler returns.
typedef struct cw_message {
    // How many bytes of this struct the library has set.
    size_t size;
    // The sender. It may be a peer that this side never connected to.
    cw_peer peer;
    // The tag that it was sent with.
    uint32_t tag;
    // Aligned to 8.
    const void *header;
    // The bytes in the header.
    size_t header_length;
    // A small payload, which follows the header directly. Null for an offer.
    const void *payload;
    // The bytes in the payload, small or offered.
    size_t payload_length;
    // 0, or else the payload is large and still with the sender. Pass this to `cw_accept` or `cw_decline`,
    // now or later, even if its sender has failed. Until then it holds back no other message.
    uint64_t offer;
} cw_message;

// Handles a message.
typedef void (*cw_handler)(struct cw_context *context, const struct cw_message *message, void *arg);

// Memory to pack a message into. The caller sets `size`, and `cw_reserve` the rest.
typedef struct cw_reservation {
    // `sizeof(cw_reservation)`.
    size_t size;
    // Names it to `cw_commit` and `cw_unreserve`. It is never 0.
    uint64_t id;
    // Where the header goes, and the payload straight after it. Aligned to 8.
    void *data;
    // `CW_LIMIT_SCRATCH` private bytes for the caller, which are not sent. Aligned to 16.
    void *scratch;
} cw_reservation;

// Which matched messages a receive or a probe takes.
typedef struct cw_match {
    // `sizeof(cw_match)`.
    size_t size;
    // Their sender, or `CW_ANY_PEER`.
    cw_peer peer;
    // The bits that they were sent with.
    uint64_t bits;
    // The bits that are set here are not compared.
    uint64_t ignore;
    // 0, or a claim from `cw_match_probe`. It then takes that one message, whatever the other fields say.
    uint64_t claim;
} cw_match;

// Describes a matched message.
typedef struct cw_receipt {
    // `sizeof(cw_receipt)`, which the caller sets.
    size_t size;
    // Its sender.
    cw_peer peer;
    // As it was sent.
    uint64_t bits;
    // As it was sent.
    uint64_t word;
    // The bytes in its whole payload, however many of them were received.
    size_t length;
} cw_receipt;

// Says whether a wait is over. It must not make progress.
typedef int (*cw_condition)(void *arg);

// Memory that peers can reach. The caller sets `size`, and the library the rest.
typedef struct cw_region {
    // `sizeof(cw_region)`.
    size_t size;
    // Names it to this context. It is never 0.
    uint64_t id;
    // Its first byte. Peers name a place in it by its address here.
    void *base;
    // The bytes in it.
    size_t length;
    // What a peer needs to reach it: plain bytes, to be sent in any way.
    uint8_t key[CW_KEY_SIZE];
} cw_region;

// Says where some device memory is.
typedef struct cw_device {
    // `sizeof(cw_device)`.
    size_t size;
    // The driver's `CW_DEVICE_*`, or `CW_DEVICE_DMA_BUF`, or both.
    uint32_t kind;
    // The device's number in that driver.
    uint32_t ordinal;
    // For a dma-buf, its descriptor, which stays open while it is registered. Otherwise 0.
    int64_t descriptor;
    // For a dma-buf, how far into it the region starts. Otherwise 0.
    uint64_t offset;
} cw_device;

// A put or a get. Only the local bytes need outlast the call.
//
// One-sided operations have no order among themselves, or with messages, but what `cw_fence` and `cw_flush`
// give. An access that is out
// of bounds, not permitted or too late changes nothing, and fails at the origin with `CW_ERROR_ACCESS`: from
// its call, or else in its completion, or else from the next `cw_flush`.
typedef struct cw_transfer {
    // `sizeof(cw_transfer)`.
    size_t size;
    // The owner of the remote region.
    cw_peer peer;
    // Any of `CW_REMOTE` and `CW_SEND_MORE`, which lets a network pack small operations that are emulated.
    uint32_t flags;
    // The remote region's key, at any alignment.
    const void *key;
    // The remote bytes, by their address in the owner.
    uint64_t remote;
    // The local bytes: any memory.
    void *local;
    // Any number of bytes.
    size_t length;
    // 0, or the id of a region that holds the local bytes, for its counts and for `cw_flush_region`.
    uint64_t local_region;
} cw_transfer;

// Where a broadcast goes at one target.
typedef struct cw_destination {
    // `sizeof(cw_destination)`.
    size_t size;
    // The target.
    cw_peer peer;
    // The key of its region.
    const void *key;
    // The address there for the data.
    uint64_t remote;
    // The address, in the same region, of a 64-bit counter that grows by 1 once the data is visible.
    uint64_t counter;
} cw_destination;

// An atomic operation. Only the place for its result need outlast the call. What `cw_transfer` says of order
// and failure holds here too. It is atomic against every other on the word, whatever their paths,
// and against the owner's own C11 atomics unless a NIC runs the region's: see `CW_REGION_NIC_ATOMICS`.
typedef struct cw_atomic_request {
    // `sizeof(cw_atomic_request)`.
    size_t size;
    // The owner of the region.
    cw_peer peer;
    // As in `cw_transfer`.
    uint32_t flags;
    // The region's key, at any alignment.
    const void *key;
    // The word's address in the owner: a multiple of its size.
    uint64_t remote;
    // One of `CW_ATOMIC_*`.
    uint32_t op;
    // One of `CW_TYPE_*`. The three pointers below are to that type.
    uint32_t type;
    // The operand.
    const void *operand;
    // For `CW_ATOMIC_COMPARE_SWAP`, the expected value. Otherwise it may be null.
    const void *expected;
    // Where the old value goes, or null if it is not wanted.
    void *result;
} cw_atomic_request;

// A peer's region whose key has been checked. The caller sets `size`, and `cw_import` the rest.
typedef struct cw_remote {
    // `sizeof(cw_remote)`.
    size_t size;
    // Names it to this context. It is never 0.
    uint64_t id;
    // The address of the region in its owner.
    uint64_t base;
    // The bytes in it.
    size_t length;
    // The region in this process, or null unless it is mapped here and peers may both read and write it. It is valid
    // until `cw_release` or `cw_close`, and is the owner's memory until that deregisters it or fails. A store through it
    // is not counted, and wakes nobody.
    void *pointer;
} cw_remote;

// Some peers of one context, in an order. Each is a member, and is named by its index.
typedef uint64_t cw_group;

// Where one member's part lies in a buffer, in bytes.
typedef struct cw_extent {
    // Of its first byte.
    size_t offset;
    // It may be 0.
    size_t length;
} cw_extent;

// One member's arguments to a collective. Fields that its kind does not use are ignored. The library copies the struct and
// its extents. The data need not be aligned or registered.
//
// If `input` equals `output`, and there are no `input_extents`, it runs in place: a member's data is in its output, where the
// result would have it. The output of a reduce-scatter, or of a scatter's root, then holds every part, at any
// `output_extents`. The former's result is at its start.
typedef struct cw_collective {
    // `sizeof(cw_collective)`.
    size_t size;
    // One from `CW_BARRIER` to `CW_ALLTOALL`, perhaps with `CW_VARYING`.
    uint32_t kind;
    // The index of the member that has all the data, or is to have it.
    uint32_t root;
    // This member's data. In a broadcast or a scatter only the root needs one.
    const void *input;
    // Where the result goes. In a reduce or a gather only the root needs one.
    void *output;
    // The bytes in this member's part. A buffer with a part for each member has them end to end, unless they vary.
    size_t length;
    // With `CW_VARYING`, an entry for each member, if the input has a part for each.
    const struct cw_extent *input_extents;
    // The same for the output.
    const struct cw_extent *output_extents;
    // One of `CW_OP_*`. Integers have them all, `float` and `double` the first four, and the 16-bit floats sum, min and max.
    uint32_t operation;
    // The `CW_TYPE_*` of the elements, unless the operation is `CW_OP_FUNCTION`.
    uint32_t type;
    // The bytes in an element of `function`: at most `CW_LIMIT_ELEMENT`.
    size_t element_size;
    // Sets each of `count` elements of `right` from itself and `left`'s. It must be associative and commutative. It runs only
    // inside this member's own calls, while the context is locked, and must not call it.
    void (*function)(const void *left, void *right, size_t count, void *argument);
    // Is passed on to `function`.
    void *argument;
} cw_collective;

// In a `cw_match`, stands for whichever peer has sent a message.
#define CW_ANY_PEER 4294967295

// In place of a peer: every peer.
#define CW_ALL_PEERS 4294967295

// The group of the job's ranks, in order. Every context has it.
#define CW_JOB 1

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens a context whose only peer is itself, as peer 0. The caller passes addresses around, and calls
// `cw_connect`. `options` may be null. `flags` is 0 or `CW_OPEN_*`.
cw_status cw_open(const struct cw_options *options, uint32_t flags, struct cw_context **context);

// As `cw_open`, but as one rank of the job that `COREWIRE_RANK`, `COREWIRE_SIZE` and `COREWIRE_RENDEZVOUS`
// describe, which `corewire run` sets, or else of the one that mpirun or srun has started. PMIx then runs a
// thread until the process exits. With neither, the job has one rank. It waits until every rank has
// joined. Each rank's peer number is then its rank.
cw_status cw_join(const struct cw_options *options, uint32_t flags, struct cw_context **context);

// Closes and frees a context, which no other thread may be using.
//
// It declines the open offers, and delivers no more messages. It waits until what was accepted for each live peer
// would survive this process's exit, but not until handlers have run.
//
// For the ranks of its job there is no deadline. Any other peer is given up after 30 s without a sign of progress,
// and so is a rank that leaves an offer unanswered, or any rank after an abort, or while this process is also in
// another job. `COREWIRE_CLOSE_TIMEOUT` sets one deadline for all. When one passes, the status is
// `CW_ERROR_TIMED_OUT`, the peer sees a death, and unfinished operations complete with `CW_ERROR_CANCELLED`.
//
// Every buffer is the caller's again afterwards, and the context is gone whatever the status, unless that is
// `CW_ERROR_INVALID`. So it also waits, with no limit, for a local peer that was stopped in the middle of a write to
// this process.
//
// Once its own large sends and one-sided operations have ended, it serves no emulated put, get or atomic. A peer
// that asks for one sees the close at once.
cw_status cw_close(struct cw_context *context);

// Aborts the job, with no help from any other rank: each peer sees this context fail with
// `CW_ERROR_ABORTED` and `code`, and so does every later operation here. It does not exit. Close the context
// next, so that the word gets out to peers that are slow to take it.
cw_status cw_abort_job(struct cw_context *context, int32_t code);

// This context's own peer number, or an error: its rank after `cw_join`, and 0 after `cw_open`.
int32_t cw_rank(struct cw_context *context);

// The number of ranks in the job, or an error. It is 1 after `cw_open`.
int32_t cw_size(struct cw_context *context);

// The plain bytes that another context needs to connect to this one. Whoever has them is trusted.
// The context owns them, until it is closed.
cw_status cw_address(struct cw_context *context, const void **address, size_t *length);

// The value of one of the `CW_LIMIT_*` limits.
cw_status cw_limit(struct cw_context *context, uint32_t limit, size_t *value);

// A counter, by a name such as "shm.sent" or "shm.committed". The error for an unknown name lists them.
cw_status cw_counter(struct cw_context *context, const char *name, uint64_t *value);

// Makes options that hold each parameter's default, or its `COREWIRE_*` variable if that is set.
// `corewire info` lists the parameters. Free the options with `cw_options_destroy`.
cw_status cw_options_create(struct cw_options **options);

// Sets a parameter, as a person would type it: ("shm_ring_size", "128 KiB"). The name may be in either
// case, with or without `COREWIRE_`.
cw_status cw_options_set(struct cw_options *options, const char *name, const char *value);

// Frees options. Contexts that were opened with them are not affected. Null is allowed.
void cw_options_destroy(struct cw_options *options);

// Connects to the context at `address`, which need do nothing. It does not block, and the peer can be
// sent to at once. The address of a known peer gives that peer.
cw_status cw_connect(struct cw_context *context, const void *address, size_t length, cw_peer *peer);

// `CW_OK` if a transport reaches `address`. Otherwise the error gives each one's reason. It does not connect.
cw_status cw_reaches(struct cw_context *context, const void *address, size_t length);

// The peer at `address`, if either side has connected, and otherwise `CW_ERROR_UNREACHABLE`.
cw_status cw_find_peer(struct cw_context *context, const void *address, size_t length, cw_peer *peer);

// `CW_OK`, or the error that `peer` is known to have failed with. Of the peers outside the job, only the last 256 to
// end keep their own error, and earlier ones give `CW_ERROR_PEER_CLOSED`.
cw_status cw_check_peer(struct cw_context *context,
                        cw_peer peer);

// For people: the name of the transport that reaches `peer`, a colon, and why. The text is cut to fit
// `capacity`, and always terminated.
cw_status cw_describe_peer(struct cw_context *context, cw_peer peer, char *buffer, size_t capacity);

// For people: what the context and each peer are waiting for, with the depth of each queue and its oldest entry.
// It makes no progress, and a callback may call it. The text is cut to fit `capacity`, and always terminated.
cw_status cw_dump(struct cw_context *context,
                  char *buffer,
                  size_t capacity);

// Sets the listener for peer events, or with null removes it. It also hears of the peers that failed while
// there was none, as they may during `cw_join`.
//
// While there is none, a peer's death is instead returned, once, from `cw_progress`, `cw_wait` or
// `cw_wait_until`, so that a simple program does not wait for ever. For the same reason, in a job of several
// ranks, a wait fails with `CW_ERROR_PEER_CLOSED` once every peer has ended and nothing is pending.
cw_status cw_on_peer(struct cw_context *context, cw_peer_listener listener, void *arg);

// Sends a header and a payload of any size to the handler for `tag` at `peer`, all or nothing. It never
// blocks. A peer's handlers run in the order of the sends and commits to it.
//
// The header, and a small payload (`CW_LIMIT_SMALL`), are the caller's again on return, whatever the status.
// - `CW_OK`: the message arrives when the peer makes progress, whatever this side does.
// - `CW_QUEUED`: it leaves when there is room, and `completion`, which may be null, then runs during progress.
//
// A larger payload is always `CW_QUEUED`, and reaches the handler as an offer. It must stay valid and
// unchanged until the send completes: when the receiver has it all, has declined it, or has failed.
//
// After `CW_RETRY` or an error, nothing was sent and no callback comes. `flags` is 0 or `CW_SEND_*`.
cw_status cw_send(struct cw_context *context,
                  cw_peer peer,
                  uint32_t tag,
                  const void *header,
                  size_t header_length,
                  const void *payload,
                  size_t payload_length,
                  uint32_t flags,
                  const struct cw_completion *completion);

// As `cw_send`, for a payload that has a `layout`, which may be null. The handler gets it as one run of bytes, or as an
// offer. `CW_SEND_NO_QUEUE` answers `CW_RETRY` only once an earlier message is waiting.
cw_status cw_send_layout(struct cw_context *context,
                         cw_peer peer,
                         uint32_t tag,
                         const void *header,
                         size_t header_length,
                         const void *payload,
                         size_t payload_length,
                         const struct cw_layout *layout,
                         uint32_t flags,
                         const struct cw_completion *completion);

// As `cw_send`, but makes progress until the send is complete, so that both buffers are the caller's again
// on return. It answers `CW_OK` or an error. Not for handlers or callbacks.
cw_status cw_send_and_wait(struct cw_context *context,
                           cw_peer peer,
                           uint32_t tag,
                           const void *header,
                           size_t header_length,
                           const void *payload,
                           size_t payload_length);

// Sets the handler for `tag`, or with null removes it. Messages that find no handler are kept until there
// is one. Past `COREWIRE_UNCLAIMED_MAX`, their senders get `CW_RETRY` for such messages.
cw_status cw_on_message(struct cw_context *context, uint32_t tag, cw_handler handler, void *arg);

// Receives an offer into the start of `buffer`, whose `capacity` is at least the payload's length.
//
// It answers `CW_QUEUED`, and the buffer is the library's until `completion` runs. After
// `CW_ERROR_INVALID` the offer is as it was; any other error ends it.
cw_status cw_accept(struct cw_context *context,
                    uint64_t offer,
                    void *buffer,
                    size_t capacity,
                    const struct cw_completion *completion);

// As `cw_accept`, but receives the `length` bytes of the payload from `offset` on, into a `buffer` whose `layout` may be
// null. Any other bytes are left, and the send succeeds.
cw_status cw_accept_part(struct cw_context *context,
                         uint64_t offer,
                         size_t offset,
                         void *buffer,
                         size_t length,
                         const struct cw_layout *layout,
                         const struct cw_completion *completion);

// Declines an offer. Its send completes with `CW_ERROR_DECLINED`.
cw_status cw_decline(struct cw_context *context, uint64_t offer);

// Reserves `length` bytes, up to `CW_LIMIT_RESERVATION`, for a message to `peer`: in the transport's own
// memory, where it has some to spare. It answers `CW_OK`, `CW_RETRY` or an error.
//
// The memory is the caller's until `cw_commit`, `cw_unreserve` or `cw_close`. Any number of reservations may be
// open, and later messages pass them. They count against `COREWIRE_BACKLOG`, so while they fill it, a send that
// would have been queued answers `CW_RETRY`.
cw_status cw_reserve(struct cw_context *context,
                     cw_peer peer,
                     size_t length,
                     struct cw_reservation *reservation);

// Sends the first `length` bytes of a reservation, of which `header_length` are header, ordered as a send
// made now. The handler is lent them all, as for a small payload.
//
// It answers `CW_OK` or `CW_QUEUED` as `cw_send` does, and never `CW_RETRY`. The reservation has then ended.
// After an error it is still open. `flags` is any of `CW_SEND_MORE` and `CW_COMMIT_KEEP_SCRATCH`.
cw_status cw_commit(struct cw_context *context,
                    uint64_t reservation,
                    uint32_t tag,
                    size_t header_length,
                    size_t length,
                    uint32_t flags,
                    const struct cw_completion *completion);

// Frees a reservation unsent, or the scratch that its commit kept.
cw_status cw_unreserve(struct cw_context *context, uint64_t reservation);

// Sends a payload of any size, whose `layout` may be null, to the receive at `peer` that takes its `bits`. The `word`
// travels with it. It never blocks. Messages to one peer are matched in the order of their sends.
//
// After `CW_QUEUED` the payload must stay valid and unchanged until the send completes, and `completion` may be
// null. That waits for its receive if the payload is large (`CW_LIMIT_SMALL`), if `peer` keeps `CW_LIMIT_UNEXPECTED`
// of this side's messages already, or with `CW_SEND_SYNCHRONOUS`. A receive that is too short is no error here.
//
// Only with `CW_SEND_NO_QUEUE` is the payload the caller's again on return, whatever the status. One that would have
// to wait then gets `CW_RETRY`, or `CW_ERROR_LIMIT` if it always would. The other flags are as in `cw_send`.
cw_status cw_match_send(struct cw_context *context,
                        cw_peer peer,
                        uint64_t bits,
                        uint64_t word,
                        const void *payload,
                        size_t length,
                        const struct cw_layout *layout,
                        uint32_t flags,
                        const struct cw_completion *completion);

// As `cw_match_send`, but makes progress until the send is complete. `flags` is 0 or `CW_SEND_SYNCHRONOUS`. Not for
// handlers or callbacks.
cw_status cw_match_send_and_wait(struct cw_context *context,
                                 cw_peer peer,
                                 uint64_t bits,
                                 uint64_t word,
                                 const void *payload,
                                 size_t length,
                                 const struct cw_layout *layout,
                                 uint32_t flags);

// Receives the oldest message that `match` takes, now or when one comes, into the start of a `buffer` whose `layout`
// may be null. A message goes to the oldest receive that takes it. It never blocks.
// - `CW_OK`: the message had come, and has been received.
// - `CW_QUEUED`: `buffer` and `receipt` are the library's until `completion` runs.
//
// `receipt` is filled once it has a message, even if it then fails. It completes with `CW_ERROR_TRUNCATED` if that
// is longer than `capacity`, and has then got as much as fits. If it names a peer, it fails once that has ended and
// has left no message for it. `operation` gets its number for `cw_cancel`. Either output may be null.
cw_status cw_match_receive(struct cw_context *context,
                           const struct cw_match *match,
                           void *buffer,
                           size_t capacity,
                           const struct cw_layout *layout,
                           const struct cw_completion *completion,
                           struct cw_receipt *receipt,
                           uint64_t *operation);

// As `cw_match_receive`, but makes progress until the receive is complete, or fails with `CW_ERROR_TIMED_OUT` if it
// has got no message in time. One for `CW_ANY_PEER` also fails when every other rank has ended, and for a death that
// there is no listener to hear of. Not for handlers or callbacks.
cw_status cw_match_receive_and_wait(struct cw_context *context,
                                    const struct cw_match *match,
                                    void *buffer,
                                    size_t capacity,
                                    const struct cw_layout *layout,
                                    int64_t timeout_ns,
                                    struct cw_receipt *receipt);

// Describes the message that a receive would get now, or answers `CW_RETRY` if none has come. It makes no progress,
// and fails as that receive would.
//
// Unless `claim` is null, it also sets the message aside under the number that it stores there. Only a receive with
// that claim gets it, and it is kept until then, or until `cw_cancel` discards it.
cw_status cw_match_probe(struct cw_context *context,
                         const struct cw_match *match,
                         struct cw_receipt *receipt,
                         uint64_t *claim);

// As `cw_match_probe`, but waits for a message as `cw_match_receive_and_wait` does.
cw_status cw_match_probe_and_wait(struct cw_context *context,
                                  const struct cw_match *match,
                                  int64_t timeout_ns,
                                  struct cw_receipt *receipt,
                                  uint64_t *claim);

// Lets clients `cw_connect_to` this context at `name`, until it closes. Each is announced as `CW_PEER_CONNECTED`.
//
// A name is `HOST:PORT`, `[IPV6]:PORT`, or the path of a Unix socket, which has a slash in it. Port 0 asks for a free
// one. Unless `bound` is null, it gets the name as it is bound, and `capacity` is at least `CW_NAME_SIZE`. Both sides
// need the same `COREWIRE_SECRET`. Without one, only a path is allowed, and only for the same user.
cw_status cw_listen(struct cw_context *context,
                    const char *name,
                    char *bound,
                    size_t capacity);

// Connects to the server that listens at `name`, by the best transport between the two. It never blocks, and answers
// `CW_QUEUED`. `peer` is the library's until `completion` runs, and on success then has the server's number.
//
// A server that is a live peer already gives that peer. One that has restarted, or has been disconnected, is a new one.
// It completes with `CW_ERROR_UNREACHABLE` if nobody listens, `CW_ERROR_ACCESS` for a wrong secret or user, and
// `CW_ERROR_TIMED_OUT` after `COREWIRE_HANDSHAKE_TIMEOUT`. `cw_last_operation` gives its number.
cw_status cw_connect_to(struct cw_context *context,
                        const char *name,
                        cw_peer *peer,
                        const struct cw_completion *completion);

// As `cw_connect_to`, but makes progress until it has connected or failed. Not for handlers or callbacks.
cw_status cw_connect_to_and_wait(struct cw_context *context,
                                 const char *name,
                                 int64_t timeout_ns,
                                 cw_peer *peer);

// Ends one peer, and tells it the `reason`, which may be null (`CW_LIMIT_REASON`). It never blocks.
//
// It goes in order for up to `timeout_ns`: neither side may start anything, and all that either has started is finished.
// The peer then sees `CW_ERROR_PEER_CLOSED`. After that time, which may be 0, it ends at once whatever the peer does, and
// messages may be lost. The peer and the unfinished operations then get `CW_ERROR_DISCONNECTED`, as this side's listener does
// either way.
// - `CW_OK`: the peer had ended already.
// - `CW_QUEUED`: `completion`, which may be null, runs when every operation with that peer has completed. It gets
//   `CW_ERROR_TIMED_OUT` if a time above 0 has run out.
cw_status cw_disconnect(struct cw_context *context,
                        cw_peer peer,
                        int64_t timeout_ns,
                        const char *reason,
                        const struct cw_completion *completion);

// The number, for `cw_cancel`, of this thread's last connect or send with `CW_SEND_CANCELLABLE` that was answered
// `CW_QUEUED`.
uint64_t cw_last_operation(void);

// Has an operation complete with `CW_ERROR_CANCELLED`, with no help from any peer. It also answers `CW_OK` when it is too
// late, so only the completion says what became of the operation.
// - A send with `CW_SEND_CANCELLABLE`, until it hears of an accept or a receive. One that comes later fails with the same
//   error. A small send, until it has left this context's backlog.
// - An accept, by its offer's number, until its data begins to move. The send is declined.
// - A matched receive, until it has a message.
// - A connect by name.
//
// Given a claim, it discards that message, whose send succeeds.
cw_status cw_cancel(struct cw_context *context,
                    uint64_t operation);

// Has every later call that blocks, and has no time-out of its own, fail with `CW_ERROR_TIMED_OUT` once it has waited for
// `timeout_ns`. At first that is `CW_FOREVER`. Its buffers are the caller's again by then:
// - A send, a receive that has its message, a put, a get or an atomic is cancelled. If it is too late for that, the
//   peer is disconnected at once.
// - A collective, a barrier, or a call on a window or a channel breaks its group.
// - A flush leaves its operations to go on, and they keep their buffers. So does a deregistration.
// - `cw_close` gives up on any peer that has shown no progress for so long.
cw_status cw_set_timeout(struct cw_context *context,
                         int64_t timeout_ns);

// Does a bounded amount of work, fairly between peers, and runs the handlers and callbacks that are due.
// Returns how many things happened, or an error. It returns 0 at once if another thread is making progress.
int32_t cw_progress(struct cw_context *context);

// Makes progress until something has happened or `cw_wake` is called, or else fails with
// `CW_ERROR_TIMED_OUT`. It polls for `COREWIRE_SPIN`, and then sleeps. Threads that share a context should
// use `cw_wait_until`: what one awaits may happen on another just before this call.
cw_status cw_wait(struct cw_context *context, int64_t timeout_ns);

// As `cw_wait`, but until `condition(arg)` is not 0. If that depends on anything but this context's
// callbacks and regions, call `cw_wake` when it changes.
cw_status cw_wait_until(struct cw_context *context, cw_condition condition, void *arg, int64_t timeout_ns);

// Ends a `cw_wait`, has each `cw_wait_until` look at its condition, and makes the descriptor readable.
// Any thread may call it, on any open context.
cw_status cw_wake(struct cw_context *context);

// A descriptor for the caller's own epoll or poll loop. Call `cw_arm` before each sleep, and `cw_progress`
// when it is readable. The context owns it: never read from it or close it.
cw_status cw_descriptor(struct cw_context *context, int *descriptor);

// Makes the descriptor readable as soon as there is work. It must be this thread's last call on the context
// before it sleeps. `CW_RETRY` means that there is work now: make progress, and arm again.
cw_status cw_arm(struct cw_context *context);

// Makes progress until every send, put, get and atomic is locally complete, so that each buffer is the
// caller's again. A large send is so only when its receiver has answered.
cw_status cw_flush_sent(struct cw_context *context);

// Makes progress until every rank of the job has entered the barrier. It does not flush. It fails, from then
// on, if a rank has died, or has closed without entering.
cw_status cw_barrier(struct cw_context *context);

// Makes a region of `length` zeroed bytes, aligned to 64, which the library frees when it is deregistered or
// the context closes. Local peers map it, so their puts, gets and atomics are native: plain instructions that
// need no help from this side. `flags` is any of `CW_REGION_*`. No other rank takes part.
cw_status cw_allocate(struct cw_context *context, size_t length, uint32_t flags, struct cw_region *region);

// Makes a region of the caller's memory, which must stay valid until it is deregistered or the context
// closes. Regions may overlap. Peers may reach it at any time, also while this side computes. No other rank takes
// part.
cw_status cw_register(struct cw_context *context,
                      void *memory,
                      size_t length,
                      uint32_t flags,
                      struct cw_region *region);

// As `cw_register`, for memory on a device, which the CPU never touches. Only a network that reaches such memory
// can put to it, get from it, or use it as the local region of a put or a get, also between ranks on one host,
// whose join then needs `COREWIRE_NETWORK=on`. Anything else fails with `CW_ERROR_UNSUPPORTED`.
cw_status cw_register_device(struct cw_context *context,
                             void *memory,
                             size_t length,
                             const struct cw_device *device,
                             uint32_t flags,
                             struct cw_region *region);

// Makes a region's key stale. After `CW_OK`, no peer touches the memory again. `CW_QUEUED` means that an
// operation is still using it, and that `completion`, which may be null, runs when none is. A peer's large
// put or get that has started ends first.
//
// Where a NIC runs the access, as on `verbs`, the owner cannot see it. One that is under way or starts later then
// fails, and may end its connection, so have each peer flush first. `cw_window_free` sees to that.
cw_status cw_deregister(struct cw_context *context,
                        uint64_t region,
                        const struct cw_completion *completion);

// Tells every registration cache in the process that `length` bytes at `address` are about to be unmapped, moved
// or discarded. With `COREWIRE_MEMORY_MONITOR=external`, the host's own hooks must call it before each such change.
// It does not allocate, lock or fail, so any thread may call it at any time, even inside an allocator.
void cw_memory_released(const void *address,
                        size_t length);

// The counts of a region made with `CW_REGION_COUNTED`, or with 0 of all that the context has ever had.
// It makes no progress. Both only grow, and each put or get counts once. Atomics do not count.
// - `sent`: the puts that name it as their local region, once they are locally complete.
// - `received`: the puts to it, and the gets that name it as their local region, once the data is visible.
cw_status cw_counts(struct cw_context *context, uint64_t region, uint64_t *sent, uint64_t *received);

// Makes progress, as `cw_wait_until` does, until the counts are at least `sent` and `received`.
cw_status cw_wait_counts(struct cw_context *context,
                         uint64_t region,
                         uint64_t sent,
                         uint64_t received,
                         int64_t timeout_ns);

// Makes progress until every operation that names `region` as its local one is complete at its target.
cw_status cw_flush_region(struct cw_context *context, uint64_t region);

// Starts to copy the local bytes to the remote ones, at once. It never blocks.
// - `CW_OK`: the local bytes are the caller's again, and the put needs no further call to leave.
// - `CW_QUEUED`: they must stay valid and unchanged until `completion` runs, or if that is null until a flush.
// - `CW_RETRY` or an error: nothing happened.
cw_status cw_put(struct cw_context *context,
                 const struct cw_transfer *transfer,
                 const struct cw_completion *completion);

// Starts to copy the remote bytes to the local ones. After `CW_OK` the data is there. After `CW_QUEUED` the
// local bytes are the library's until `completion` runs, or if that is null until a flush.
cw_status cw_get(struct cw_context *context,
                 const struct cw_transfer *transfer,
                 const struct cw_completion *completion);

// As `cw_put`, but makes progress until the local bytes are the caller's again, or with `CW_REMOTE` until the data is
// visible. It answers `CW_OK` or an error. Not for handlers or callbacks.
cw_status cw_put_and_wait(struct cw_context *context,
                          const struct cw_transfer *transfer);

// As `cw_get`, but makes progress until the data is there. It answers `CW_OK` or an error. Not for handlers or callbacks.
cw_status cw_get_and_wait(struct cw_context *context,
                          const struct cw_transfer *transfer);

// As `cw_put`, with a layout for the transfer's `local` bytes and one for its `remote` ones. Either may be null. The remote
// one is strided, or a vector of up to `CW_LIMIT_REMOTE_SPANS` spans that start at addresses in the owner. It is one put,
// for fences, flushes and counts, and if any of its bytes is outside the region, none moves.
//
// `import` is 0, or else the `id` of a `cw_remote`, which then takes the place of the transfer's `peer` and `key`.
cw_status cw_put_layout(struct cw_context *context,
                        uint64_t import,
                        const struct cw_transfer *transfer,
                        const struct cw_layout *local_layout,
                        const struct cw_layout *remote_layout,
                        const struct cw_completion *completion);

// As `cw_get`, with the arguments of `cw_put_layout`.
cw_status cw_get_layout(struct cw_context *context,
                        uint64_t import,
                        const struct cw_transfer *transfer,
                        const struct cw_layout *local_layout,
                        const struct cw_layout *remote_layout,
                        const struct cw_completion *completion);

// As `cw_put`, and once the data is visible, applies `op` with `value` to the 64-bit word at the address
// `signal` in the same region. `op` is usually `CW_ATOMIC_ADD` or `CW_ATOMIC_SWAP`. It also fences the peer
// between the two.
cw_status cw_put_signal(struct cw_context *context,
                        const struct cw_transfer *transfer,
                        uint64_t signal,
                        uint32_t op,
                        uint64_t value,
                        const struct cw_completion *completion);

// As `cw_put_signal`, with the word in the region of `signal_key`, which the same peer owns. If the put fails, so does the
// signal. If only that key is stale, the data still lands.
cw_status cw_put_signal_in(struct cw_context *context,
                           const struct cw_transfer *transfer,
                           const void *signal_key,
                           uint64_t signal,
                           uint32_t op,
                           uint64_t value,
                           const struct cw_completion *completion);

// 1 if a put or a get with this key would just now be native, which means that the transport runs it; else 0,
// or an error. On shm and verbs it then takes none of the target's CPU time.
// Nothing is native before the peer has answered the connection.
int32_t cw_transfer_is_native(struct cw_context *context, cw_peer peer, const void *key);

// Has later one-sided operations to `peer`, or to each of `CW_ALL_PEERS`, take effect after the earlier ones to
// the same peer, whatever their paths. It does not block.
cw_status cw_fence(struct cw_context *context,
                   cw_peer peer);

// Makes progress until the earlier one-sided operations to `peer`, or to `CW_ALL_PEERS`, are complete at their
// targets. It returns a failure among them that no
// completion has heard. Their completions have returned by then, on whichever thread.
cw_status cw_flush(struct cw_context *context,
                   cw_peer peer);

// Makes progress until all that had arrived has been taken in. It waits for no peer.
cw_status cw_flush_received(struct cw_context *context);

// For BSP programs: `cw_flush` to all peers, and then `cw_barrier`. Every rank must call it.
cw_status cw_sync(struct cw_context *context);

// Puts `source` to each of `count` destinations with a signal, or does nothing. It never blocks, and no
// other rank makes a call for it. The statuses and `local_region` are as for
// `cw_put_signal`: `completion` says when `source` may be reused, and gets the first failure. A bad argument
// stops it all, but a destination whose key is stale, or that fails later, fails alone.
cw_status cw_broadcast(struct cw_context *context,
                       const void *source,
                       size_t length,
                       uint64_t local_region,
                       const struct cw_destination *destinations,
                       size_t count,
                       const struct cw_completion *completion);

// Starts an atomic. It never blocks. After `CW_OK` any result is there. After `CW_QUEUED` its place is the
// library's until `completion` runs, or if that is null until a flush.
cw_status cw_atomic(struct cw_context *context,
                    const struct cw_atomic_request *request,
                    const struct cw_completion *completion);

// As `cw_atomic`, but makes progress until any result is there. It answers `CW_OK` or an error. Not for handlers or
// callbacks.
cw_status cw_fetch_and_wait(struct cw_context *context,
                            const struct cw_atomic_request *request);

// As `cw_transfer_is_native`, for one of `CW_ATOMIC_*` on one of `CW_TYPE_*`.
int32_t cw_atomic_is_native(struct cw_context *context,
                            cw_peer peer,
                            const void *key,
                            uint32_t op,
                            uint32_t type);

// Makes progress once, and returns 1 if a word in one of this context's regions compares with `value` as one
// of `CW_COMPARE_*` says; else 0, or an error. After 1, the data that a signal there stands for is visible.
int32_t cw_test_word(struct cw_context *context, const uint64_t *word, uint32_t compare, uint64_t value);

// Makes progress, as `cw_wait_until` does, until `cw_test_word` would return 1. Any put or atomic wakes it.
cw_status cw_wait_word(struct cw_context *context,
                       const uint64_t *word,
                       uint32_t compare,
                       uint64_t value,
                       int64_t timeout_ns);

// As `cw_test_word`, for a `type` that is any integer among `CW_TYPE_*`. `word` and `value` point to that type.
int32_t cw_test_integer(struct cw_context *context,
                        const void *word,
                        uint32_t type,
                        uint32_t compare,
                        const void *value);

// As `cw_wait_word`, until `cw_test_integer` would return 1.
cw_status cw_wait_integer(struct cw_context *context,
                          const void *word,
                          uint32_t type,
                          uint32_t compare,
                          const void *value,
                          int64_t timeout_ns);

// Checks the key of a region that `peer` owns, and maps the region if it is allocated memory on this host. An operation
// on it is then a few plain instructions. Any other region is reached as by its key. It does not block, and the owner
// takes no part, but nothing is mapped before it has answered the connection.
//
// An operation that races with the region's deregistration may still land, so the owner uses that memory for nothing
// else until every importer has released it or ended.
cw_status cw_import(struct cw_context *context,
                    cw_peer peer,
                    const void *key,
                    struct cw_remote *remote);

// Frees an import. Operations that have started through it go on.
cw_status cw_release(struct cw_context *context, uint64_t remote);

// As `cw_put`, to `address` in the import `remote`. `flags` is as in `cw_transfer`.
cw_status cw_remote_put(struct cw_context *context,
                        uint64_t remote,
                        uint64_t address,
                        const void *local,
                        size_t length,
                        uint32_t flags,
                        const struct cw_completion *completion);

// As `cw_get`, from `address` in the import `remote`.
cw_status cw_remote_get(struct cw_context *context,
                        uint64_t remote,
                        uint64_t address,
                        void *local,
                        size_t length,
                        uint32_t flags,
                        const struct cw_completion *completion);

// As `cw_atomic`, in the import `remote`. The request's `peer` and `key` are ignored.
cw_status cw_remote_atomic(struct cw_context *context,
                           uint64_t remote,
                           const struct cw_atomic_request *request,
                           const struct cw_completion *completion);

// Makes a group of `count` `members`, this context among them. Null `members`, with a `count` of 0 or the job's size, are the
// whole job. It does not block, and the group can be used at once.
//
// Each member makes this call with the same members in the same order, and the same `id`. Groups that have both in common
// are told apart by the order in which they are made.
cw_status cw_group_create(struct cw_context *context,
                          const cw_peer *members,
                          size_t count,
                          uint64_t id,
                          cw_group *group);

// Frees this member's side of a group. It does not block, and the collectives that are under way go on.
cw_status cw_group_free(struct cw_context *context, cw_group group);

// Breaks a group, for a member that cannot take part in its next collective. This member's collectives on it fail, now and
// later, with `CW_ERROR_INVALID`. So do the others', where they would have waited for it. It does not block.
cw_status cw_group_break(struct cw_context *context,
                         cw_group group);

// Starts a collective. It never blocks. `CW_OK` means that it has ended. After `CW_QUEUED` the buffers are the library's until
// `completion`, which may be null, runs, or `cw_group_check` says that it has ended.
//
// Every member of a group starts the same collectives on it, in the same order, and they run in that order. Those of different
// groups are independent. Every member gets the same bits from a reduction.
//
// One that fails on the way, as when a member dies, breaks its group: all later ones fail. Wrong arguments only fail the call.
cw_status cw_collect(struct cw_context *context,
                     cw_group group,
                     const struct cw_collective *collective,
                     const struct cw_completion *completion);

// `CW_OK` if every collective that has been started on `group` has succeeded, the error if one has failed, and otherwise
// `CW_QUEUED`. It makes no progress. For a caller that waits in a loop of its own, it is quicker than a completion.
cw_status cw_group_check(struct cw_context *context,
                         cw_group group);

// As `cw_collect`, but makes progress until it has ended. Not for handlers or callbacks.
cw_status cw_collect_and_wait(struct cw_context *context,
                              cw_group group,
                              const struct cw_collective *collective);

// Gathers each member's `part` into `all`, end to end in the group's order. `lengths` has the length of each,
// which may be 0. No memory need be registered, and `part` may lie within `all`.
//
// This call is collective, and makes progress until it has ended. Every member of a group makes such a call
// with the same `count` members in the same order, itself among them. A null `group`, with a `count` of 0 or
// the job's size, is the whole job. Any two ranks make the calls that they share in the same order, one at a
// time. A member whose group is valid takes part even if its other arguments are not, and every member then fails.
cw_status cw_allgatherv(struct cw_context *context,
                        const cw_peer *group,
                        size_t count,
                        const void *part,
                        size_t part_length,
                        const size_t *lengths,
                        void *all);

// Collective, as `cw_allgatherv` is: makes a window, in which this member's region is as from `cw_allocate`.
// Members may give different lengths. If one fails, they all do.
cw_status cw_window_allocate(struct cw_context *context,
                             const cw_peer *group,
                             size_t count,
                             size_t length,
                             uint32_t flags,
                             struct cw_window **window);

// As `cw_window_allocate`, but this member's region is as from `cw_register`.
cw_status cw_window_register(struct cw_context *context,
                             const cw_peer *group,
                             size_t count,
                             void *memory,
                             size_t length,
                             uint32_t flags,
                             struct cw_window **window);

// This member's region in a window.
cw_status cw_window_region(struct cw_context *context,
                           const struct cw_window *window,
                           struct cw_region *region);

// The key, and the address of the region, of the member at this index of the group. The window owns the key.
cw_status cw_window_member(struct cw_context *context,
                           const struct cw_window *window,
                           size_t member,
                           const void **key,
                           uint64_t *base);

// For people: "primary" and the transport that carries the window's atomics, or "alternates" and those over
// which each member serves its own; and why. The text is cut to fit `capacity`, and always terminated.
cw_status cw_window_describe(struct cw_context *context,
                             const struct cw_window *window,
                             char *buffer,
                             size_t capacity);

// Collective: completes every member's operations to the others, and deregisters this member's region. Free
// each window before its context. It is gone whatever the status, unless it is another context's, or the call
// comes from a callback.
cw_status cw_window_free(struct cw_context *context, struct cw_window *window);

// Collective over the consumer and the `count` producers, which may include it: makes a channel in which each
// producer may have `capacity` items of up to `item_size` bytes. Null `producers`, with a `count` of 0, are the whole job.
cw_status cw_channel_create(struct cw_context *context,
                            cw_peer consumer,
                            const cw_peer *producers,
                            size_t count,
                            size_t capacity,
                            size_t item_size,
                            struct cw_channel **channel);

// Copies an item into the channel, or answers `CW_RETRY` if this producer's share is full. It neither blocks
// nor makes progress.
cw_status cw_channel_push(struct cw_context *context,
                          struct cw_channel *channel,
                          const void *item,
                          size_t length);

// Copies the next item to `buffer`, whose `capacity` holds the longest, or answers `CW_RETRY` if there is none.
// It takes producers in turn, and each one's items in order. It neither blocks nor makes progress.
cw_status cw_channel_pop(struct cw_context *context,
                         struct cw_channel *channel,
                         void *buffer,
                         size_t capacity,
                         cw_peer *producer,
                         size_t *length);

// Collective: frees a channel and whatever is still in it, as `cw_window_free` frees a window.
cw_status cw_channel_free(struct cw_context *context, struct cw_channel *channel);

// The message of the last error that this thread was given, by a call or in a callback. It names the
// cause. It is never null, and lasts until this thread's next error.
const char *cw_last_error(void);

// The code of the last `CW_ERROR_ABORTED` that this thread was given, or 0.
int32_t cw_last_abort_code(void);

// The name of a status, such as "CW_RETRY". It is never null, and lasts for ever.
const char *cw_status_name(cw_status status);

// The library's version, such as "0.1.0". It lasts for ever.
const char *cw_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* COREWIRE_H */
