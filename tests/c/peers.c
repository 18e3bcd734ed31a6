// Addresses, connecting, and the listener.

#define _POSIX_C_SOURCE 200809L

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

// How often each event has come, and the peer and status of the last.
struct events {
    int count[CW_PEER_FAILED + 1];
    cw_peer peer;
    cw_status status;
};

static void record_event(cw_context *context, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    struct events *events = arg;
    EXPECT(context && event <= CW_PEER_FAILED);
    events->count[event]++;
    events->peer = peer;
    events->status = status;
}

static void a_corrupt_address_is_refused_and_makes_no_peer(struct pair *pair) {
    cw_context *context = pair->sender, *stranger;
    const void *address;
    size_t length;
    unsigned char copy[4096] = {0};
    cw_peer peer = 99;
    OK(cw_open(NULL, 0, &stranger));
    OK(cw_address(stranger, &address, &length));
    EXPECT(length < sizeof copy);
    memcpy(copy, address, length);
    for (size_t at = 0; at < length; at++) {
        FAILS(cw_connect(context, copy, at, &peer), CW_ERROR_ADDRESS, "address");
        copy[at] ^= 0x10;
        FAILS(cw_connect(context, copy, length, &peer), CW_ERROR_ADDRESS, "address");
        FAILS(cw_reaches(context, copy, length), CW_ERROR_ADDRESS, "address");
        copy[at] ^= 0x10;
    }
    FAILS(cw_connect(context, copy, length + 1, &peer), CW_ERROR_ADDRESS, "truncated or corrupt");
    OK(cw_reaches(context, copy, length));
    FAILS(cw_find_peer(context, copy, length, &peer), CW_ERROR_UNREACHABLE, "no peer");
    EXPECT(peer == 99);

    EXPECT(connect_to(context, stranger) == pair->peer + 1 && connect_to(context, stranger) == pair->peer + 1);
    OK(cw_find_peer(context, copy, length, &peer));
    EXPECT(peer == pair->peer + 1);
    OK(cw_close(stranger));

    // tcp would not know until it had called.
    cw_options *options;
    OK(cw_options_create(&options));
    OK(cw_options_set(options, "transports", "self,shm"));
    OK(cw_open(options, 0, &stranger));
    cw_options_destroy(options);
    FAILS(cw_reaches(stranger, copy, length), CW_ERROR_UNREACHABLE, "shm: ");
    OK(cw_close(stranger));
}

static void a_description_is_cut_to_fit_and_terminated(struct pair *pair) {
    char text[] = "xxxxxxx";
    REFUSED(cw_describe_peer(pair->sender, pair->peer, text, 0), "`capacity` is 0");
    EXPECT(text[0] == 'x');
    OK(cw_describe_peer(pair->sender, pair->peer, text, 5));
    EXPECT(!memcmp(text, "shm:\0xx", sizeof text));
}

static void expect_in_dump(cw_context *context, const char *words) {
    char text[4096];
    OK(cw_dump(context, text, sizeof text));
    if (!strstr(text, words)) fputs(text, stderr);
    EXPECT(strstr(text, words));
}

static void a_dump_says_what_each_peer_is_waiting_for(struct pair *pair) {
    static char bytes[LARGE], fetched[24];
    cw_region region = {.size = sizeof region};
    OK(cw_register(pair->receiver, bytes, LARGE, CW_REGION_READ, &region));
    cw_transfer get = {sizeof get, pair->peer, 0, region.key, (uintptr_t)bytes, fetched, sizeof fetched, 0};
    EXPECT_STATUS(cw_get(pair->sender, &get, NULL), CW_QUEUED);
    EXPECT_STATUS(cw_send(pair->sender, pair->peer, TAG, NULL, 0, bytes, LARGE, 0, NULL), CW_QUEUED);
    while (cw_send(pair->sender, pair->peer, TAG + 1, NULL, 0, bytes, 3000, 0, NULL) == CW_OK) {}
    expect_in_dump(pair->sender, "peer 1: open, on shm");
    expect_in_dump(pair->sender, "backlog: 1 messages");
    expect_in_dump(pair->sender, "the oldest has tag 6 and 3000 B");
    expect_in_dump(pair->sender, "large transfers: 1 to it");
    expect_in_dump(pair->sender, "the oldest is a get of 24 B");

    PROGRESS_UNTIL(pair, pair->inbox.count);
    uint64_t offer = pair->inbox.message.offer;
    expect_nothing_in_flight(pair);
    expect_in_dump(pair->receiver, "1 of its offers unanswered");
    expect_in_dump(pair->receiver, "have no handler, the oldest with tag 6 from peer 1");
    OK(cw_decline(pair->receiver, offer));
}

static void the_listener_hears_a_peer_connect_and_close(void) {
    struct pair pair = {0};
    struct events events = {0};
    OK(cw_open(NULL, 0, &pair.sender));
    OK(cw_open(NULL, 0, &pair.receiver));
    OK(cw_on_peer(pair.receiver, record_event, &events));
    OK(cw_on_message(pair.receiver, TAG, record_message, &pair.inbox));
    pair.peer = connect_to(pair.sender, pair.receiver);
    expect_nothing_in_flight(&pair);
    PROGRESS_UNTIL(&pair, events.count[CW_PEER_CONNECTED]);
    EXPECT(events.peer == pair.inbox.message.peer && events.status == CW_OK);

    OK(cw_send(pair.sender, pair.peer, TAG, "last", 4, NULL, 0, 0, NULL));
    OK(cw_close(pair.sender));
    while (!events.count[CW_PEER_FAILED]) OK(cw_wait(pair.receiver, CW_FOREVER));
    EXPECT(events.status == CW_ERROR_PEER_CLOSED && !memcmp(pair.inbox.header, "last", 4));
    FAILS(cw_check_peer(pair.receiver, events.peer), CW_ERROR_PEER_CLOSED, "closed");
    FAILS(cw_send(pair.receiver, events.peer, TAG, NULL, 0, NULL, 0, 0, NULL), CW_ERROR_PEER_CLOSED, "closed");
    EXPECT(events.count[CW_PEER_CONNECTED] == 1 && events.count[CW_PEER_FAILED] == 1);
    OK(cw_close(pair.receiver));
}

static void a_late_listener_hears_of_a_close_once_and_after_the_last_message(void) {
    struct pair pair = {0};
    struct events events = {0};
    OK(cw_open(NULL, 0, &pair.sender));
    OK(cw_open(NULL, 0, &pair.receiver));
    cw_peer sender = connect_to(pair.receiver, pair.sender);
    pair.peer = connect_to(pair.sender, pair.receiver);
    OK(cw_send(pair.sender, pair.peer, TAG, "last", 4, NULL, 0, 0, NULL));
    OK(cw_close(pair.sender));
    while (cw_check_peer(pair.receiver, sender) == CW_OK) OK(cw_wait(pair.receiver, CW_FOREVER));
    OK(cw_flush_received(pair.receiver));

    OK(cw_on_message(pair.receiver, TAG, record_message, &pair.inbox));
    OK(cw_on_peer(pair.receiver, record_event, &events));
    // With nothing to wait for, this runs the callbacks that are due, and no handler.
    OK(cw_flush_sent(pair.receiver));
    EXPECT(events.count[CW_PEER_FAILED] <= pair.inbox.count);
    OK(cw_flush_received(pair.receiver));
    EXPECT(pair.inbox.count == 1 && events.peer == sender && events.status == CW_ERROR_PEER_CLOSED);
    OK(cw_on_peer(pair.receiver, record_event, &events));
    OK(cw_flush_received(pair.receiver));
    EXPECT(events.count[CW_PEER_FAILED] == 1);
    OK(cw_close(pair.receiver));
}

// Starts a process that opens a context and then does nothing, and connects to it.
static pid_t start_idle_peer(cw_context **context, cw_peer *peer) {
    int ends[2];
    char bytes[4096];
    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    pid_t child = fork();
    EXPECT(child >= 0);
    close(ends[child ? 1 : 0]);
    OK(cw_open(NULL, 0, context));
    if (child == 0) {
        const void *address;
        size_t length;
        OK(cw_address(*context, &address, &length));
        EXPECT(write(ends[1], address, length) == (ssize_t)length);
        // This returns if the parent fails before it has killed this process.
        _exit(read(ends[1], bytes, 1) == 0);
    }
    ssize_t length = read(ends[0], bytes, sizeof bytes);
    EXPECT(length > 0);
    OK(cw_connect(*context, bytes, length, peer));
    return child;
}

static void a_death_fails_the_send_and_reaches_the_listener_or_else_the_wait(int listening) {
    static char payload[LARGE];
    cw_context *context;
    cw_peer peer;
    struct events events = {0};
    struct outcome sent;
    cw_completion done = recording(&sent);
    pid_t child = start_idle_peer(&context, &peer);
    OK(cw_on_peer(context, listening ? record_event : NULL, &events));
    EXPECT_STATUS(cw_send(context, peer, TAG, NULL, 0, payload, LARGE, 0, &done), CW_QUEUED);
    EXPECT(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);

    cw_status status = CW_OK;
    while (status == CW_OK && !events.count[CW_PEER_FAILED]) status = cw_wait(context, CW_FOREVER);
    FAILS(listening ? events.status : status, CW_ERROR_PEER_DIED, "peer 1");
    EXPECT(sent.count == 1 && sent.status == CW_ERROR_PEER_DIED);
    EXPECT(cw_progress(context) >= 0);
    OK(cw_check_peer(context, 0));
    OK(cw_on_peer(context, record_event, &events));
    OK(cw_flush_received(context));
    EXPECT(events.count[CW_PEER_FAILED] == 1 && events.status == CW_ERROR_PEER_DIED);
    OK(cw_close(context));
}

int main(void) {
    WITH_PAIR(a_corrupt_address_is_refused_and_makes_no_peer);
    WITH_PAIR(a_description_is_cut_to_fit_and_terminated);
    WITHOUT_HELPER(WITH_PAIR(a_dump_says_what_each_peer_is_waiting_for));
    the_listener_hears_a_peer_connect_and_close();
    a_late_listener_hears_of_a_close_once_and_after_the_last_message();
    a_death_fails_the_send_and_reaches_the_listener_or_else_the_wait(1);
    a_death_fails_the_send_and_reaches_the_listener_or_else_the_wait(0);
}
