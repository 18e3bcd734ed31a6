// A server and its client. A call is an array of numbers, and its answer is their running sums. Either side also works with
// that of rpc.rs.
//
//     cargo build --release
//     cc -O2 examples/rpc.c -Iinclude target/release/libcorewire.a -o rpc
//     ./rpc serve /tmp/rpc.socket &
//     ./rpc call /tmp/rpc.socket
//
// For HOST:PORT, give both sides the same COREWIRE_SECRET.

#define _POSIX_C_SOURCE 200809L
#include <corewire.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

static const char USAGE[] = "usage: rpc serve|call ADDRESS [SECONDS]\n"
                            "  ADDRESS  HOST:PORT, or a Unix socket's path\n"
                            "  SECONDS  the deadline for a call, from 1 to 86400; 10 by default\n";
enum { SUMS = 0, COUNT = 1 << 17, LONGEST = 16 << 20, MOST_CALLS = 4, SECOND = 1000000000 };

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

// The server.

struct client {
    cw_peer peer;
    int64_t deadline;
    int calls; // that hold a buffer
    bool is_dismissed;
    struct client *next;
};

struct call {
    struct client *client;
    size_t count;
    uint64_t numbers[];
};

static struct client *clients;
static int64_t patience;

static struct client **find(cw_peer peer) {
    struct client **link = &clients;
    while (*link && (*link)->peer != peer) link = &(*link)->next;
    return link;
}

// Whatever the client does, each of its calls then ends, and the listener hears of it.
static void dismiss(cw_context *context, struct client *client, const char *reason) {
    if (client->is_dismissed) return;
    client->is_dismissed = true;
    fprintf(stderr, "rpc: peer %u: %s\n", client->peer, reason);
    cw_disconnect(context, client->peer, 0, reason, NULL);
}

static void end_call(cw_context *context, cw_status status, void *const *state) {
    struct call *call = state[0];
    if (status == CW_OK) call->client->deadline = now() + patience;
    if (status == CW_RETRY) dismiss(context, call->client, "it does not take its answers");
    call->client->calls--;
    free(call);
}

static void answer(cw_context *context, cw_status status, void *const *state) {
    struct call *call = state[0];
    if (status == CW_OK) {
        for (size_t index = 1; index < call->count; index++) call->numbers[index] += call->numbers[index - 1];
        cw_completion sent = {sizeof sent, end_call, {call}};
        size_t length = call->count * sizeof(uint64_t);
        status = cw_send(context, call->client->peer, SUMS, NULL, 0, call->numbers, length, 0, &sent);
    }
    if (status != CW_QUEUED) end_call(context, status, state);
}

static void on_call(cw_context *context, const cw_message *message, void *arg) {
    (void)arg;
    struct client *client = *find(message->peer);
    size_t length = message->payload_length;
    bool is_sound = client && client->calls < MOST_CALLS && length <= LONGEST && length % sizeof(uint64_t) == 0;
    struct call *call = is_sound ? calloc(1, sizeof *call + length) : NULL;
    if (!call) {
        if (message->offer) cw_decline(context, message->offer);
        if (client) dismiss(context, client, "its call is malformed, too long, or one too many");
        return;
    }
    *call = (struct call){client, length / sizeof(uint64_t)};
    client->calls++;

    cw_completion arrived = {sizeof arrived, answer, {call}};
    cw_status status = CW_OK;
    if (message->offer) {
        status = cw_accept(context, message->offer, call->numbers, length, &arrived);
    } else {
        memcpy(call->numbers, message->payload, length);
    }
    if (status != CW_QUEUED) answer(context, status, arrived.state);
}

static void on_client(cw_context *context, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    (void)status, (void)arg;
    struct client **link = find(peer), *client = *link;
    if (event == CW_PEER_CONNECTED) {
        *link = malloc(sizeof **link);
        if (*link) {
            **link = (struct client){.peer = peer, .deadline = now() + patience};
        } else {
            cw_disconnect(context, peer, 0, "the server is out of memory", NULL);
        }
    } else if (event == CW_PEER_FAILED && client) {
        *link = client->next;
        free(client);
    }
}

// It returns only with an error.
static const char *serve(cw_context *context, const char *address) {
    // Each client takes a descriptor or two.
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    char bound[256];
    if (cw_on_message(context, SUMS, on_call, NULL) < 0 || cw_on_peer(context, on_client, NULL) < 0 ||
        cw_listen(context, address, bound, sizeof bound) < 0) {
        return cw_last_error();
    }
    printf("listening at %s\n", bound);
    fflush(stdout);

    for (int64_t checked = now();;) {
        cw_status status = cw_wait(context, SECOND / 10);
        if (status < 0 && status != CW_ERROR_TIMED_OUT) return cw_last_error();
        if (now() - checked < SECOND / 10) continue;
        checked = now();
        for (struct client *client = clients; client; client = client->next) {
            if (checked > client->deadline) dismiss(context, client, "the deadline has passed");
        }
    }
}

// The client.

// The library may use these until the context has closed.
static uint64_t question[COUNT], sums[COUNT];
static bool is_answered;
static char failure[512];

static void fail(const char *reason) {
    if (!is_answered && !*failure) snprintf(failure, sizeof failure, "%s", reason);
}

static void on_sent(cw_context *context, cw_status status, void *const *state) {
    (void)context, (void)state;
    if (status < 0) fail(cw_last_error());
}

static void on_arrived(cw_context *context, cw_status status, void *const *state) {
    on_sent(context, status, state);
    is_answered = status == CW_OK;
}

static void on_answer(cw_context *context, const cw_message *message, void *arg) {
    (void)arg;
    cw_completion arrived = {sizeof arrived, on_arrived, {NULL}};
    if (message->payload_length != sizeof sums) {
        fail("the answer is wrong");
    } else {
        cw_status status = cw_accept(context, message->offer, sums, sizeof sums, &arrived);
        if (status != CW_QUEUED) on_arrived(context, status, NULL);
    }
}

static void on_server(cw_context *context, cw_peer peer, uint32_t event, cw_status status, void *arg) {
    (void)context, (void)peer, (void)status, (void)arg;
    if (event == CW_PEER_FAILED) fail(cw_last_error());
}

// Returns what has gone wrong, or null.
static const char *call(cw_context *context, const char *address) {
    int64_t deadline = now() + patience;
    cw_peer server;
    if (cw_on_message(context, SUMS, on_answer, NULL) < 0 || cw_on_peer(context, on_server, NULL) < 0) {
        return cw_last_error();
    }
    cw_status status = cw_connect_to_and_wait(context, address, patience, &server);
    if (status < 0) return status == CW_ERROR_TIMED_OUT ? "the deadline has passed" : cw_last_error();

    for (uint64_t n = 1; n <= COUNT; n++) question[n - 1] = n;
    cw_completion sent = {sizeof sent, on_sent, {NULL}};
    status = cw_send(context, server, SUMS, NULL, 0, question, sizeof question, 0, &sent);
    while (status >= 0 && !is_answered && !*failure) {
        int64_t left = deadline - now();
        status = left > 0 ? cw_wait(context, left) : CW_ERROR_TIMED_OUT;
    }
    if (status < 0) fail(status == CW_ERROR_TIMED_OUT ? "the deadline has passed" : cw_last_error());
    if (*failure) {
        // A close would wait for the server.
        cw_disconnect(context, server, 0, failure, NULL);
        return failure;
    }
    for (uint64_t n = 1; n <= COUNT; n++) {
        if (sums[n - 1] != n * (n + 1) / 2) return "the answer is wrong";
    }
    printf("%d sums are right\n", COUNT);
    return NULL;
}

int main(int argc, char **argv) {
    char *rest = "";
    long seconds = argc == 4 ? strtol(argv[3], &rest, 10) : 10;
    bool serves = argc > 1 && strcmp(argv[1], "serve") == 0, calls = argc > 1 && strcmp(argv[1], "call") == 0;
    if (argc < 3 || argc > 4 || !(serves || calls) || *rest || seconds < 1 || seconds > 86400) {
        fputs(USAGE, stderr);
        return 2;
    }
    patience = (int64_t)seconds * SECOND;

    cw_context *context;
    if (cw_open(NULL, 0, &context) < 0) return fprintf(stderr, "rpc: %s\n", cw_last_error()), EXIT_FAILURE;
    const char *error = serves ? serve(context, argv[2]) : call(context, argv[2]);
    if (error) fprintf(stderr, "rpc: %s\n", error);
    if (cw_close(context) < 0 && !error) return fprintf(stderr, "rpc: %s\n", cw_last_error()), EXIT_FAILURE;
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
