/* What the hardware and the kernel allow between two pinned processes, with no library in the way.
 * These are plain loops, not proofs: a tuned library may pass them.
 * Build: cc -O2 -o limits limits.c
 * With the argument "tcp" it measures only the bare socket, under the name that libraries use. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "slices.h"

enum { CHUNK = 32 << 10, MAX_CHUNKS = 128, MAX_BYTES = 16 << 20 };

typedef struct {
    _Atomic uint64_t seq;
    uint64_t payload;
} packed;

static struct {
    struct probe probe;
    line turn, consumed, filled, drained, pid[2];
    packed stream[4 * SLOTS];
    _Alignas(4096) char bounce[MAX_CHUNKS][CHUNK];
    _Alignas(4096) char heap[MAX_BYTES];
} *shm;

static int sock;
static char *buf; /* private, at the same address in both processes */
static size_t bytes, chunks;

static void need(int ok, const char *what) {
    if (!ok) {
        perror(what);
        kill(shm->pid[!me].v, SIGKILL);
        exit(1);
    }
}

/* Both directions share one cache line: the reply is written to the line just fetched. */
static void one_line(long n) {
    static uint64_t t;
    while (n--) {
        while (GET(shm->turn.v) != t + me) {
        }
        SET(shm->turn.v, t + me + 1);
        t += 2;
    }
}

/* 8-byte messages, four to a line, each published by itself; space comes back lazily. */
static void stream(long n) {
    enum { N = 4 * SLOTS };

    static uint64_t t, seen;
    while (n--) {
        packed *p = &shm->stream[t++ % N];
        if (me) {
            while (GET(p->seq) != t) {
            }
            need(p->payload == t, "payload");
            if (t % (N / 4) == 0) SET(shm->consumed.v, t);
        } else {
            while (t - seen > N) seen = GET(shm->consumed.v);
            p->payload = t;
            SET(p->seq, t);
        }
    }
}

static void mapped_copy(long n) {
    while (!me && n--) {
        memcpy(shm->heap, buf, bytes);
        __asm__ volatile("" ::: "memory");
    }
}

static void cma(long n, size_t offset, size_t len) {
    struct iovec v = { buf + offset, len };
    while (n--)
        need((me ? process_vm_readv : process_vm_writev)(shm->pid[!me].v, &v, 1, &v, 1, 0) == (ssize_t)len,
             "cma");
}

static void cma_one_side(long n) {
    if (me) cma(n, 0, bytes);
}

/* Sender and receiver each move half of every message. */
static void cma_both_sides(long n) {
    while (n--) {
        cma(1, me * bytes / 2, bytes / 2);
        barrier();
    }
}

static void two_copies(long n) {
    static uint64_t t;
    while (n--)
        for (size_t at = 0; at < bytes; at += CHUNK, t++) {
            if (me) {
                while (GET(shm->filled.v) <= t) {
                }
                memcpy(buf + at, shm->bounce[t % chunks], CHUNK);
                SET(shm->drained.v, t + 1);
            } else {
                while (t - GET(shm->drained.v) >= chunks) {
                }
                memcpy(shm->bounce[t % chunks], buf + at, CHUNK);
                SET(shm->filled.v, t + 1);
            }
        }
}

static void tcp_pingpong(long n) {
    char m[8] = { 0 };
    while (n--) {
        if (!me) need(send(sock, m, 8, 0) == 8, "send");
        while (recv(sock, m, 8, MSG_DONTWAIT) != 8) {
        }
        if (me) need(send(sock, m, 8, 0) == 8, "send");
    }
}

static void measure_all(void) {
    measure("latency_one_line", 8, "ns", 2, one_line, 5000);
    measure("latency_ring", 8, "ns", 2, ring_line, 5000);
    measure("rate_packed_ring", 8, "M/s", 1, stream, 1 << 16);
    measure("latency_tcp", 8, "ns", 2, tcp_pingpong, 100);
    for (bytes = 64 << 10; bytes <= MAX_BYTES; bytes *= 16) {
        long n = MAX_BYTES / bytes;
        measure("bandwidth_mapped_copy", bytes, "GB/s", bytes, mapped_copy, n);
        chunks = 8; /* 256 KiB, inside a core's own cache */
        measure("bandwidth_two_copies_small_ring", bytes, "GB/s", bytes, two_copies, n);
        chunks = MAX_CHUNKS; /* 4 MiB, beyond it */
        measure("bandwidth_two_copies", bytes, "GB/s", bytes, two_copies, n);
        measure("bandwidth_cma_one_side", bytes, "GB/s", bytes, cma_one_side, n);
        measure("bandwidth_cma_both_sides", bytes, "GB/s", bytes, cma_both_sides, n);
    }
}

int main(int argc, char **argv) {
    shm = mmap(0, sizeof *shm, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    buf = aligned_alloc(4096, MAX_BYTES);
    struct sockaddr_in addr = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t len = sizeof addr;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (shm == MAP_FAILED || !buf || bind(listener, (void *)&addr, len) || listen(listener, 1) ||
        getsockname(listener, (void *)&addr, &len)) {
        perror("set-up");
        return 1;
    }
    probe = &shm->probe;
    me = fork() == 0;
    shm->pid[me].v = getpid();
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(me, &cpu);
    barrier();
    need(sched_setaffinity(0, sizeof cpu, &cpu) == 0, "pinning");
    memset(buf, 1 + me, MAX_BYTES);
    sock = me ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, 0, 0);
    need(!me || connect(sock, (void *)&addr, len) == 0, "connect");
    setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

    if (argc > 1 && !strcmp(argv[1], "tcp"))
        measure("latency", 8, "ns", 2, tcp_pingpong, 250);
    else
        measure_all();
    if (!me) wait(0);
    return 0;
}
