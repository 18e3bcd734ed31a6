// Listening and connecting by name, disconnects, cancels, and the time-out of the calls that block.

#define _POSIX_C_SOURCE 200809L

#include "pair.h"

enum { BRIEF = 20 * 1000 * 1000 };

static char out[LARGE], in[LARGE];

// What a listener has heard last.
struct news {
    cw_peer peer;
    cw_status status;
    char error[256];
};

static void record_news(cw_context *context, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    struct news *news = arg;
    EXPECT(context);
    if (event == CW_PEER_ROOM) return;
    *news = (struct news){peer, status, ""};
    if (status) snprintf(news->error, sizeof news->error, "%s", cw_last_error());
}

// The sender is the client.
struct service {
    struct pair pair;
    char name[CW_NAME_SIZE];
    struct news at_client, at_server;
};

static void connect_client(struct service *service) {
    struct pair *pair = &service->pair;
    struct outcome connected;
    cw_completion done = recording(&connected);
    service->at_client = service->at_server = (struct news){0};
    EXPECT_STATUS(cw_connect_to(pair->sender, service->name, &pair->peer, &done), CW_QUEUED);
    PROGRESS_UNTIL(pair, connected.count && service->at_server.peer);
    OK(connected.status);
    expect_nothing_in_flight(pair);
}

static void open_service(struct service *service) {
    struct pair *pair = &service->pair;
    OK(cw_open(NULL, 0, &pair->sender));
    OK(cw_open(NULL, 0, &pair->receiver));
    OK(cw_on_message(pair->receiver, TAG, record_message, &pair->inbox));
    OK(cw_on_peer(pair->sender, record_news, &service->at_client));
    OK(cw_on_peer(pair->receiver, record_news, &service->at_server));
    OK(cw_listen(pair->receiver, "127.0.0.1:0", service->name, sizeof service->name));
    EXPECT(!strncmp(service->name, "127.0.0.1:", 10) && atoi(service->name + 10) > 0);
    connect_client(service);
}

static void each_kind_of_send_and_a_connect_are_cancelled(struct service *service) {
    struct pair *pair = &service->pair;
    struct outcome sent, accepted;
    cw_completion on_sent = recording(&sent), on_accepted = recording(&accepted);
    pair->inbox.count = 0;
    EXPECT_STATUS(cw_send(pair->sender, pair->peer, TAG, NULL, 0, out, LARGE, CW_SEND_CANCELLABLE, &on_sent), CW_QUEUED);
    OK(cw_cancel(pair->sender, cw_last_operation()));
    while (!sent.count) EXPECT(cw_progress(pair->sender) >= 0);
    PROGRESS_UNTIL(pair, pair->inbox.count);
    EXPECT_STATUS(cw_accept(pair->receiver, pair->inbox.message.offer, in, LARGE, &on_accepted), CW_QUEUED);
    PROGRESS_UNTIL(pair, accepted.count);
    EXPECT(sent.status == CW_ERROR_CANCELLED && accepted.status == CW_ERROR_CANCELLED);

    uint32_t flags = CW_SEND_CANCELLABLE | CW_SEND_SYNCHRONOUS;
    EXPECT_STATUS(cw_match_send(pair->sender, pair->peer, 0, 0, out, 8, NULL, flags, &on_sent), CW_QUEUED);
    OK(cw_cancel(pair->sender, cw_last_operation()));
    PROGRESS_UNTIL(pair, sent.count == 2);
    EXPECT_STATUS(sent.status, CW_ERROR_CANCELLED);

    cw_peer untouched = 99;
    EXPECT_STATUS(cw_connect_to(pair->sender, service->name, &untouched, &on_sent), CW_QUEUED);
    OK(cw_cancel(pair->sender, cw_last_operation()));
    OK(cw_cancel(pair->sender, cw_last_operation()));
    expect_nothing_in_flight(pair);
    EXPECT(sent.count == 3 && sent.status == CW_ERROR_CANCELLED && untouched == 99);
}

static void a_disconnect_tells_why_and_the_client_may_come_back(struct service *service) {
    struct pair *pair = &service->pair;
    for (int64_t timeout = 0; timeout >= CW_FOREVER; timeout--) {
        struct outcome parted;
        cw_completion done = recording(&parted);
        cw_peer client = service->at_server.peer, server = pair->peer;
        EXPECT_STATUS(cw_disconnect(pair->receiver, client, timeout, "quota\nexceeded", &done), CW_QUEUED);
        FAILS(cw_send(pair->receiver, client, TAG, NULL, 0, NULL, 0, 0, NULL), CW_ERROR_DISCONNECTED, "quota");
        PROGRESS_UNTIL(pair, parted.count && service->at_server.status && service->at_client.status);
        EXPECT(parted.status == CW_OK && service->at_server.status == CW_ERROR_DISCONNECTED);
        EXPECT_STATUS(service->at_client.status, timeout ? CW_ERROR_PEER_CLOSED : CW_ERROR_DISCONNECTED);
        EXPECT(strstr(service->at_client.error, "quota exceeded"));
        OK(cw_disconnect(pair->receiver, client, 0, NULL, &done));
        connect_client(service);
        EXPECT(parted.count == 1 && pair->peer != server && service->at_server.peer != client);
    }
}

// The server makes no call meanwhile.
static void each_call_that_blocks_runs_out_of_time(struct service *service) {
    struct pair *pair = &service->pair;
    cw_context *client = pair->sender;
    cw_region region = {.size = sizeof region};
    OK(cw_register(pair->receiver, in, 8, CW_REGION_WRITE, &region));
    OK(cw_set_timeout(client, BRIEF));
    EXPECT_STATUS(cw_send_and_wait(client, pair->peer, TAG, NULL, 0, out, LARGE), CW_ERROR_TIMED_OUT);
    EXPECT_STATUS(cw_match_send_and_wait(client, pair->peer, 0, 0, out, LARGE, NULL, 0), CW_ERROR_TIMED_OUT);
    const cw_peer both[] = {0, pair->peer};
    const size_t lengths[] = {1, 1};
    EXPECT_STATUS(cw_allgatherv(client, both, 2, out, 1, lengths, in + 8), CW_ERROR_TIMED_OUT);
    cw_transfer put = {sizeof put, pair->peer, 0, region.key, (uintptr_t)in, out, 8, 0};
    OK(cw_put(client, &put, NULL));
    EXPECT_STATUS(cw_flush(client, pair->peer), CW_ERROR_TIMED_OUT);
    EXPECT_STATUS(cw_send(client, pair->peer, TAG, NULL, 0, out, LARGE, 0, NULL), CW_QUEUED);
    EXPECT_STATUS(cw_flush_sent(client), CW_ERROR_TIMED_OUT);
    OK(cw_check_peer(client, pair->peer));

    put.flags = CW_REMOTE;
    FAILS(cw_put_and_wait(client, &put), CW_ERROR_TIMED_OUT, "disconnected");
    EXPECT_STATUS(cw_check_peer(client, pair->peer), CW_ERROR_DISCONNECTED);
    OK(cw_set_timeout(client, CW_FOREVER));
    PROGRESS_UNTIL(pair, service->at_server.status && service->at_client.status);
    connect_client(service);
}

static void bad_arguments_are_named_and_change_nothing(struct service *service) {
    struct pair *pair = &service->pair;
    struct outcome never;
    cw_completion done = recording(&never);
    cw_peer peer;
    char small[16], reason[1000] = "";
    memset(reason, 'r', limit_of(pair->sender, CW_LIMIT_REASON) + 1);
    REFUSED(cw_listen(pair->sender, NULL, NULL, 0), "`name`");
    REFUSED(cw_listen(pair->sender, "4000", NULL, 0), "HOST:PORT");
    REFUSED(cw_listen(pair->sender, "127.0.0.1:0", small, sizeof small), "`capacity`");
    FAILS(cw_listen(pair->sender, service->name, NULL, 0), CW_ERROR_SYSTEM, "in use");
    REFUSED(cw_connect_to(pair->sender, "::1:80", &peer, &done), "brackets");
    REFUSED(cw_connect_to(pair->sender, service->name, NULL, &done), "`peer`");
    REFUSED(cw_connect_to(pair->sender, service->name, &peer, NULL), "`completion`");
    REFUSED(cw_connect_to_and_wait(pair->sender, service->name, -2, &peer), "`timeout_ns`");
    EXPECT_STATUS(cw_connect_to_and_wait(pair->sender, service->name, BRIEF, &peer), CW_ERROR_TIMED_OUT);
    REFUSED(cw_disconnect(pair->sender, 0, 0, NULL, &done), "itself");
    REFUSED(cw_disconnect(pair->sender, 99, 0, NULL, &done), "no peer 99");
    REFUSED(cw_disconnect(pair->sender, pair->peer, -2, NULL, &done), "`timeout_ns`");
    FAILS(cw_disconnect(pair->sender, pair->peer, 0, reason, &done), CW_ERROR_LIMIT, "reason");
    REFUSED(cw_set_timeout(pair->sender, -2), "`timeout_ns`");
    expect_nothing_in_flight(pair);
    EXPECT(!never.count);
}

int main(void) {
    static struct service service;
    setenv("COREWIRE_SECRET", "correct horse battery staple", 1);
    setenv("COREWIRE_HANDSHAKE_TIMEOUT", "1 h", 1);
    WITHOUT_HELPER(open_service(&service));
    each_kind_of_send_and_a_connect_are_cancelled(&service);
    a_disconnect_tells_why_and_the_client_may_come_back(&service);
    each_call_that_blocks_runs_out_of_time(&service);
    bad_arguments_are_named_and_change_nothing(&service);
    close_pair(&service.pair);
}
