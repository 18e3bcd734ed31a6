// Garbage, from a stranger and from a peer, while two ranks talk. Each rank plays the stranger to its own sockets,
// which it finds among its descriptors, so nothing goes anywhere else.

#define _GNU_SOURCE

#include <sys/resource.h>
#include <sys/socket.h>

#include "descriptors.h"
#include "traffic.h"

enum { SOUND = 2, ROGUE = SOUND, SPEECHES = 24, LONGEST = 20000 };
enum stage { READY = 2, LISTENING, SPOILT, DONE };

// Ones read as huge lengths. Words of 3 are plausible: on shm each is a wrap of the ring, and a mark on memory.
enum garbage { ZEROES, ONES, NOISE, THREES };

static const uint64_t *garbage(enum garbage kind) {
    static uint64_t words[LONGEST / 8];
    for (size_t at = 0; at < LONGEST / 8; at++) {
        uint64_t noise = (at + 1) * 0x9e3779b97f4a7c15;
        words[at] = (uint64_t[]){0, UINT64_MAX, noise ^ noise >> 29, 3}[kind];
    }
    return words;
}

static int socket_option(int descriptor, int name) {
    int value = 0;
    getsockopt(descriptor, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

// The most address space that this process has had, in KiB, which counts an allocation that was never touched.
static long peak_memory(void) {
    char line[256];
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, "VmPeak: %ld", &peak) != 1) {}
    fclose(status);
    EXPECT(peak > 0);
    return peak;
}

// Calls `own` many times, if it takes calls or datagrams, and returns whether it does. The callers never hang up.
static int pester(int own, struct link *other) {
    static const size_t lengths[] = {0, 1, 7, 24, 40, 64, 1400, LONGEST};
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    int type = socket_option(own, SO_TYPE);
    if (type != SOCK_DGRAM && !socket_option(own, SO_ACCEPTCONN)) return 0;
    if (getsockname(own, (struct sockaddr *)&address, &length) != 0 || length <= sizeof(sa_family_t)) return 0;
    for (int speech = 0; speech < SPEECHES; speech++) {
        int stranger = socket(address.ss_family, type | SOCK_NONBLOCK, 0);
        EXPECT(connect(stranger, (struct sockaddr *)&address, length) == 0 || errno == EINPROGRESS);
        work();
        // The library may have hung up, or have no room.
        send(stranger, garbage(speech % THREES), lengths[speech % 8], MSG_NOSIGNAL);
        prove_alive(other, 1);
    }
    return 1;
}

static void strangers_harm_nothing(struct link *other) {
    int is_own[DESCRIPTORS], pestered = 0;
    for (int own = 0; own < DESCRIPTORS; own++) is_own[own] = own > STDERR_FILENO && *target_of(own);
    for (int own = 0; own < DESCRIPTORS; own++) pestered += is_own[own] && pester(own, other);
    EXPECT(pestered > 0);
}

// Writes over this rank's segment and into its connections. Returns how many of those there were.
static int spoil(enum garbage kind) {
    int spoilt = 0;
    for (int own = STDERR_FILENO + 1; own < DESCRIPTORS; own++) {
        if (strstr(target_of(own), "memfd:corewire")) {
            off_t end = lseek(own, 0, SEEK_END);
            for (off_t at = lseek(own, 0, SEEK_DATA); at >= 0 && at < end; at = lseek(own, at + 4096, SEEK_DATA)) {
                EXPECT(pwrite(own, garbage(kind), 4096, at) == 4096);
            }
            spoilt++;
        } else if (socket_option(own, SO_DOMAIN) != AF_UNIX && socket_option(own, SO_TYPE) == SOCK_STREAM) {
            spoilt += send(own, garbage(kind), 1000, MSG_NOSIGNAL) == 1000;
        }
    }
    return spoilt;
}

// What the rogue writes. With zeroes there is none.
static enum garbage kind_of_garbage;

// It stays alive, so that its peers have only the garbage to go by.
static void go_rogue(void) {
    open_rank();
    for (int other = 0; other < SOUND; other++) meet(other, 0);
    WORK_UNTIL(has_reached(0, LISTENING) && has_reached(1, LISTENING));
    // A receiver on shm reads only a stream that has news.
    for (int other = 0; other < SOUND; other++) {
        EXPECT(cw_send(context, links[other].peer, NEVER_ANSWERED, NULL, 0, garbage(ZEROES), 100, 0, NULL) >= 0);
    }
    EXPECT(spoil(kind_of_garbage) > 0);
    reach(SPOILT);
    // A provider may drop a spoilt connection and make another without a word. Then only this tells its peers.
    if (is_on("ofi")) {
        pause_for(2000 * MILLISECOND);
        closefrom(STDERR_FILENO + 1);
    }
    IDLE_UNTIL(kind_of_garbage == THREES);
    // Its peers cannot take their buffers back until its own library has removed the marks.
    pause_for(100 * MILLISECOND);
    OK(cw_on_peer(context, NULL, NULL));
    // A debug build finds its red zones overwritten, and says so.
    fclose(stderr);
    for (;; pause_for(NAP)) cw_progress(context);
}

static void a_rogue_fails_alone(struct link *rogue) {
    gather(SOUND, READY);
    reach(LISTENING);
    IDLE_UNTIL(has_reached(ROGUE, SPOILT));
    rogue->deeds = 1 << SEND;
    WORK_UNTIL(rogue->failure);
    printf("%s: %s\n", cw_status_name(rogue->failure), rogue->cause);
    // A provider reads its own connections, and reports only that it has lost one.
    EXPECT_STATUS(rogue->failure, is_on("ofi") ? CW_ERROR_PEER_DIED : CW_ERROR_PROTOCOL);
    expect_refusals(rogue);
}

static void be_sound(void) {
    open_rank();
    struct link *other = meet(1 - rank, ALL_DEEDS), *rogue = kind_of_garbage ? meet(ROGUE, 0) : NULL;
    prove_alive(other, 200);
    long before = peak_memory();
    strangers_harm_nothing(other);
    if (rogue) {
        rogue->deeds = ALL_DEEDS;
        prove_alive(rogue, 50);
        rogue->deeds = 0;
        WORK_UNTIL(rogue->pending == 0);
        a_rogue_fails_alone(rogue);
    }
    prove_alive(other, 50);
    EXPECT(peak_memory() - before < 128 << 10);
    part(other);
    OK(cw_close(context));
    reach(DONE);
}

static void run(enum garbage kind) {
    kind_of_garbage = kind;
    for (int number = 0; number < SOUND; number++) start(number, be_sound);
    if (kind) {
        start(ROGUE, go_rogue);
        IDLE_UNTIL(has_reached(0, DONE) && has_reached(1, DONE));
        kill_rank(ROGUE);
    }
    finish();
}

int main(void) {
    closefrom(STDERR_FILENO + 1);
    // The rogue's helper would come upon the garbage first, and end the connections. A sound rank's would read the
    // rogue's last message before it is spoilt.
    setenv("COREWIRE_HELPER_THREAD", "off", 1);
    // A datagram shows who sent it only by its bytes, so there a peer's garbage is a stranger's.
    if (is_on("datagram")) run(ZEROES);
    else run(ONES);
    if (is_on("shm") || is_on("tcp")) run(NOISE);
    if (is_on("shm")) run(THREES);
}
