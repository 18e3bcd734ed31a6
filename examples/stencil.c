// Heat spreads over a cylinder, of which each rank owns a band of rows. At every step a rank puts its edge rows
// into its neighbours' halos, and learns from its own counts that theirs have come. No step has a barrier.
//
//     cargo build --release
//     cc -O2 examples/stencil.c -Iinclude -Ltarget/release -lcorewire -Wl,-rpath,"$PWD/target/release"
//     target/release/corewire run -n 4 ./a.out
//
// A neighbour may run one step ahead. With one count for all steps, its next row could pass for the row that
// the other neighbour still owes. So even and odd steps each have a grid, with its own halos and counts. Two
// are enough: a neighbour cannot get two steps ahead without a row that this rank has yet to send.

#include <corewire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 61, COLUMNS = 64, STEPS = 500 };

typedef double row[COLUMNS];

// A halo, this rank's band, and another halo.
struct grid {
    cw_window *window;
    cw_region region;
    row *rows;
};

static cw_context *context;
static int rank, ranks;

static int32_t check(int32_t status) {
    if (status < 0) {
        fprintf(stderr, "stencil: %s\n", cw_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

static int first_row(int owner) { return owner * ROWS / ranks; }

static int height_of(int owner) { return first_row(owner + 1) - first_row(owner); }

static void heat(row *rows, int first, int height) {
    for (int y = 0; y < height; y++)
        for (int x = 0; x < COLUMNS; x++) rows[1 + y][x] = ((first + y) * 37 + x * 11) % 101;
}

static void relax(row *from, row *to, int height) {
    for (int y = 1; y <= height; y++) {
        to[y][0] = from[y][0];
        to[y][COLUMNS - 1] = from[y][COLUMNS - 1];
        for (int x = 1; x < COLUMNS - 1; x++)
            to[y][x] = (from[y][x] + from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]) / 5;
    }
}

static void put_row(struct grid *grid, int edge, int neighbour, int halo) {
    cw_transfer put = {.size = sizeof put, .peer = neighbour, .local = grid->rows[edge], .length = sizeof(row)};
    check(cw_window_member(context, grid->window, neighbour, &put.key, &put.remote));
    put.remote += halo * sizeof(row);
    put.local_region = grid->region.id;
    while (check(cw_put(context, &put, NULL)) == CW_RETRY) check(cw_progress(context));
}

static void solve_in_parallel(row *result) {
    int height = height_of(rank), above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;
    struct grid grids[2];
    for (struct grid *grid = grids; grid < grids + 2; grid++) {
        size_t length = (height + 2) * sizeof(row);
        check(cw_window_allocate(context, NULL, ranks, length, CW_REGION_WRITE | CW_REGION_COUNTED, &grid->window));
        grid->region.size = sizeof grid->region;
        check(cw_window_region(context, grid->window, &grid->region));
        grid->rows = grid->region.base;
    }
    heat(grids[0].rows, first_row(rank), height);

    for (int step = 0; step < STEPS; step++) {
        struct grid *now = &grids[step % 2], *next = &grids[1 - step % 2];
        put_row(now, 1, above, height_of(above) + 1);
        put_row(now, height, below, 0);
        // Once both rows count as sent, the next step may overwrite them.
        uint64_t puts = 2 * (step / 2 + 1);
        check(cw_wait_counts(context, now->region.id, puts, puts, CW_FOREVER));
        relax(now->rows, next->rows, height);
    }

    size_t lengths[ROWS];
    for (int owner = 0; owner < ranks; owner++) lengths[owner] = height_of(owner) * sizeof(row);
    check(cw_allgatherv(context, NULL, ranks, grids[STEPS % 2].rows + 1, lengths[rank], lengths, result));
    for (int i = 0; i < 2; i++) check(cw_window_free(context, grids[i].window));
}

static void solve_serially(row *result) {
    static row grids[2][ROWS + 2];
    heat(grids[0], 0, ROWS);
    for (int step = 0; step < STEPS; step++) {
        row *now = grids[step % 2];
        memcpy(now[0], now[ROWS], sizeof(row));
        memcpy(now[ROWS + 1], now[1], sizeof(row));
        relax(now, grids[1 - step % 2], ROWS);
    }
    memcpy(result, grids[STEPS % 2] + 1, ROWS * sizeof(row));
}

int main(void) {
    static row parallel[ROWS], serial[ROWS];
    check(cw_join(NULL, 0, &context));
    rank = check(cw_rank(context));
    ranks = check(cw_size(context));
    if (ranks > ROWS) {
        fprintf(stderr, "stencil: there are rows for only %d ranks\n", ROWS);
        cw_close(context);
        return EXIT_FAILURE;
    }
    solve_in_parallel(parallel);
    check(cw_close(context));
    if (rank != 0) return EXIT_SUCCESS;

    solve_serially(serial);
    int same = memcmp(parallel, serial, sizeof serial) == 0;
    printf("after %d steps, the result %s the serial one\n", STEPS, same ? "equals" : "differs from");
    return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
