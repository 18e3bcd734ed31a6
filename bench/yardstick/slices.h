/* Timing for two processes on a virtual machine whose CPUs move.
 *
 * The two CPUs may be threads of one core at one moment and on different sockets the next, which moves
 * latency thirtyfold within a second. So work is timed in slices of about a millisecond. A bare ring's
 * latency is probed before and after each, and the slice is filed under that placement, or dropped if
 * the probes disagree. Output: one "name value unit placement" line for each placement seen (the median).
 * If YARDSTICK_ROWS is set, only the names that this extended regular expression finds are measured. */
#pragma once

#include <regex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define GET(a) atomic_load_explicit(&(a), memory_order_acquire)
#define SET(a, x) atomic_store_explicit(&(a), (x), memory_order_release)

enum { SLOTS = 1024, SLICES = 40, PROBE_TRIPS = 200, PLACEMENTS = 4 };

typedef struct {
    _Alignas(128) _Atomic uint64_t v;
} line;

struct probe {
    line arrived, cue, ring[2][SLOTS];
};

/* Set these first: zeroed memory that both processes share, and this process's rank, 0 or 1. */
static struct probe *probe;
static int me;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static void barrier(void) {
    static uint64_t n;
    n += 2;
    probe->arrived.v++;
    while (GET(probe->arrived.v) < n) {
    }
}

static double timed(void (*run)(long), long n) {
    barrier();
    double t0 = now();
    run(n);
    barrier();
    return (now() - t0) / n;
}

/* A ring a direction, a fresh line a message: what a fastbox does. */
static void ring_line(long n) {
    static uint64_t t;
    while (n--) {
        t++;
        if (!me) SET(probe->ring[0][t % SLOTS].v, t);
        while (GET(probe->ring[!me][t % SLOTS].v) != t) {
        }
        if (me) SET(probe->ring[1][t % SLOTS].v, t);
    }
}

static const char *const placement_names[PLACEMENTS] = { "same-core", "near", "far", "remote" };

static int placement(void) {
    double ns = timed(ring_line, PROBE_TRIPS) / 2;
    return (ns > 50) + (ns > 170) + (ns > 500);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int wanted(const char *row) {
    const char *pattern = getenv("YARDSTICK_ROWS");
    regex_t rows;
    if (!pattern) return 1;
    if (regcomp(&rows, pattern, REG_EXTENDED | REG_NOSUB)) {
        fprintf(stderr, "YARDSTICK_ROWS=%s is not a regular expression\n", pattern);
        exit(1);
    }
    int found = !regexec(&rows, row, 0, NULL, 0);
    regfree(&rows);
    return found;
}

/* Both ranks call this. One iteration of `run` does `work` transfers (unit "ns", "M/s") or moves `work` bytes
 * ("GB/s"). When `run` returns, neither rank may need the other to make more progress. */
static void measure(const char *name, size_t size, const char *unit, double work, void (*run)(long), long n) {
    double times[PLACEMENTS][SLICES];
    int count[PLACEMENTS] = { 0 };
    char row[64];
    snprintf(row, sizeof row, "%s_%zu", name, size);
    if (!wanted(row)) return;
    if (n < 1) n = 1;
    timed(run, n);
    for (int slice = 0, before = placement(), after; slice < SLICES; slice++, before = after) {
        double ns = timed(run, n) / work;
        after = placement();
        if (after == before) times[after][count[after]++] = ns;
    }
    for (int p = 0; p < PLACEMENTS && !me; p++) {
        if (count[p] < 5) continue;
        qsort(times[p], count[p], sizeof(double), ascending);
        double ns = times[p][count[p] / 2];
        printf("%s %.4f %s %s\n", row, *unit == 'n' ? ns : (*unit == 'M' ? 1e3 : 1) / ns, unit, placement_names[p]);
        fflush(stdout);
    }
}
