/* Tagged ping-pongs and streams of every size, with the data checked, on any library that has the four calls below.
 *
 * The two ranks are started by `corewire run -n 2`, or on two test hosts by `scripts/hosts ranks 1`. Either gives them
 * their ranks, and a directory to meet in. An optional last argument divides the iteration counts. */
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slices.h"

enum { WINDOW = 64, MAX_BYTES = 16 << 20, DATA_TAG = 1, ANSWER_TAG = 2, ADDRESS_BYTES = 1024 };

static void start_send(const void *data, size_t length, uint64_t tag);
static void start_receive(void *buffer, size_t length, uint64_t tag);
static void make_progress(void);
/* The operations that have been started and are not complete: at most WINDOW + 1. */
static int outstanding(void);

static struct {
    struct probe probe;
    char address[2][ADDRESS_BYTES];
} *shared;

static uint64_t *out, *in, stamp;
static size_t bytes;
static int in_flight;

static void need(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

static void meet(void) {
    const char *rank = getenv("COREWIRE_RANK"), *rendezvous = getenv("COREWIRE_RENDEZVOUS");
    need(rank && rendezvous, "start this with `corewire run -n 2`");
    me = atoi(rank);
    need(me == 0 || me == 1, "the job must have two ranks");
    int directory = open(rendezvous, O_DIRECTORY), file = openat(directory, "yardstick", O_RDWR | O_CREAT, 0600);
    need(file >= 0 && ftruncate(file, sizeof *shared) == 0, "making the probe's file");
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    need(shared != MAP_FAILED, "mapping the probe");
    probe = &shared->probe;
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(me, &cpu);
    need(sched_setaffinity(0, sizeof cpu, &cpu) == 0, "binding to CPUs 0 and 1");
    barrier();
    if (!me) unlinkat(directory, "yardstick", 0);
}

static void wait_all(void) {
    while (outstanding()) make_progress();
}

/* Keeps each rank inside the library until the other needs nothing more from it. */
static void finish_together(void) {
    static uint64_t due;
    due += 2;
    probe->cue.v++;
    while (GET(probe->cue.v) < due) make_progress();
}

static void write_stamp(void) { out[0] = out[bytes / 8 - 1] = ++stamp; }

static void check_stamp(void) { need(in[0] == stamp && in[bytes / 8 - 1] == stamp, "wrong data"); }

static void pingpong(long n) {
    while (n--) {
        write_stamp();
        if (!me) start_send(out, bytes, DATA_TAG);
        start_receive(in, bytes, DATA_TAG);
        wait_all();
        check_stamp();
        if (me) start_send(out, bytes, DATA_TAG);
        wait_all();
    }
    finish_together();
}

/* A window of messages in flight from one unchanged buffer, and an empty answer. */
static void stream(long n) {
    while (n--) {
        write_stamp();
        if (me) {
            for (int i = 0; i < in_flight; i++) start_receive(in, bytes, DATA_TAG);
            wait_all();
            check_stamp();
            start_send(out, 0, ANSWER_TAG);
        } else {
            for (int i = 0; i < in_flight; i++) start_send(out, bytes, DATA_TAG);
            start_receive(in, 0, ANSWER_TAG);
        }
        wait_all();
    }
    finish_together();
}

static void measure_tagged(const char *argument) {
    static const size_t sizes[] = { 8, 64, 256, 1024, 4096, 16384, 65536, 1 << 20, MAX_BYTES };
    int divisor = argument ? atoi(argument) : 1;
    need(divisor > 0, "the divisor must be a number above 0");
    out = memset(aligned_alloc(4096, MAX_BYTES), 1, MAX_BYTES);
    in = memset(aligned_alloc(4096, MAX_BYTES), 2, MAX_BYTES);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        bytes = sizes[i];
        in_flight = MAX_BYTES / bytes < WINDOW ? MAX_BYTES / bytes : WINDOW;
        measure("tagged_latency", bytes, "ns", 2, pingpong, (4 << 20) / (bytes + 2048) / divisor);
        measure("tagged_stream", bytes, "ns", in_flight, stream, (8 << 20) / (bytes + 1024) / in_flight / divisor);
    }
}
