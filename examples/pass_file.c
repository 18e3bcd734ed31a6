// Rank 0 reads a file in pieces of mixed sizes, sends each around the ring of ranks, and writes what returns.
//
//     cargo build --release
//     cc -O2 examples/pass_file.c -Iinclude -Ltarget/release -lcorewire -Wl,-rpath,"$PWD/target/release"
//     target/release/corewire run -n 4 ./a.out INPUT OUTPUT

#include <corewire.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE = 0, LONGEST = 4 << 20, SIZE_COUNT = 8 };
static const size_t SIZES[SIZE_COUNT] = {1, 100, 4 << 10, 32 << 10, (32 << 10) + 1, 300000, 1 << 20, LONGEST};

// One piece goes around at a time. The next may arrive before a send has returned, so there are two buffers.
struct ring {
    cw_context *context;
    cw_peer next;
    char *outgoing, *incoming;
    size_t length;
    bool arrived;
};

static int32_t check(int32_t status) {
    if (status < 0) {
        fprintf(stderr, "pass_file: %s\n", cw_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

static void check_file(bool ok, const char *path) {
    if (!ok) {
        perror(path);
        exit(EXIT_FAILURE);
    }
}

static void on_accepted(cw_context *context, cw_status status, void *const *state) {
    (void)context;
    struct ring *ring = state[0];
    check(status);
    ring->arrived = true;
}

static void on_piece(cw_context *context, const cw_message *message, void *arg) {
    struct ring *ring = arg;
    ring->length = message->payload_length;
    if (message->offer) {
        // A large payload is still with its sender, and goes straight to the buffer that is named for it.
        cw_completion done = {sizeof done, on_accepted, {ring}};
        check(cw_accept(context, message->offer, ring->incoming, LONGEST, &done));
    } else {
        // A small one is only lent to the handler.
        memcpy(ring->incoming, message->payload, message->payload_length);
        ring->arrived = true;
    }
}

static void send_piece(struct ring *ring, size_t length) {
    check(cw_send_and_wait(ring->context, ring->next, PIECE, NULL, 0, ring->outgoing, length));
}

// Waits for a piece, leaves it in `outgoing`, and returns its length.
static size_t receive_piece(struct ring *ring) {
    while (!ring->arrived) check(cw_wait(ring->context, CW_FOREVER));
    char *piece = ring->incoming;
    ring->incoming = ring->outgoing;
    ring->outgoing = piece;
    ring->arrived = false;
    return ring->length;
}

// Rank 0's part. An empty piece marks the end.
static void copy(struct ring *ring, const char *input_path, const char *output_path) {
    FILE *input = fopen(input_path, "rb");
    check_file(input, input_path);
    FILE *output = fopen(output_path, "wb");
    check_file(output, output_path);
    size_t count = 0, length;
    do {
        length = fread(ring->outgoing, 1, SIZES[count++ % SIZE_COUNT], input);
        check_file(!ferror(input), input_path);
        send_piece(ring, length);
        length = receive_piece(ring);
        check_file(fwrite(ring->outgoing, 1, length, output) == length, output_path);
    } while (length > 0);
    fclose(input);
    check_file(fclose(output) == 0, output_path);
}

// The part of every other rank.
static void forward(struct ring *ring) {
    size_t length;
    do {
        length = receive_piece(ring);
        send_piece(ring, length);
    } while (length > 0);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: pass_file INPUT OUTPUT\n", stderr);
        return EXIT_FAILURE;
    }
    static char buffers[2][LONGEST];
    struct ring ring = {.outgoing = buffers[0], .incoming = buffers[1]};
    check(cw_join(NULL, 0, &ring.context));
    int32_t rank = check(cw_rank(ring.context));
    ring.next = (rank + 1) % check(cw_size(ring.context));
    check(cw_on_message(ring.context, PIECE, on_piece, &ring));

    if (rank == 0) {
        copy(&ring, argv[1], argv[2]);
    } else {
        forward(&ring);
    }
    check(cw_close(ring.context));
    return EXIT_SUCCESS;
}
