/* UCX's lowest layer (UCT, active messages over POSIX shared memory), with the data checked.
 * Build: cc -O2 -o uct_yardstick uct_yardstick.c -luct -lucs */
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <uct/api/uct.h>
#include <unistd.h>

#include "slices.h"

static struct {
    struct probe probe;

    struct {
        char device[256], iface[256];
    } address[2];
} *shm;

static uct_worker_h worker;
static uct_ep_h peer;
static uint64_t sent, received, awaited;
static _Alignas(64) uint64_t message[512];
static size_t message_length, longest_short;

#define OK(call)                                                                                             \
    do {                                                                                                     \
        if ((call) != UCS_OK) {                                                                              \
            fputs(#call " failed\n", stderr);                                                                \
            exit(1);                                                                                         \
        }                                                                                                    \
    } while (0)

static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags) {
    (void)arg, (void)flags;
    if (length != 8 || *(uint64_t *)data != ++received) abort();
    return UCS_OK;
}

static void send_word(void) {
    sent++;
    while (uct_ep_am_short(peer, 0, sent, 0, 0) == UCS_ERR_NO_RESOURCE) uct_worker_progress(worker);
}

static ucs_status_t on_shape(void *arg, void *data, size_t length, unsigned flags) {
    (void)arg, (void)flags;
    received++;
    if (length != message_length) abort();
    for (size_t i = 0; i < length / 8; i += 8)
        if (((const uint64_t *)data)[i] != received) abort();
    return UCS_OK;
}

static size_t pack(void *to, void *arg) {
    (void)arg;
    memcpy(to, message, message_length);
    return message_length;
}

static void send_shape(void) {
    sent++;
    for (size_t i = 0; i < message_length / 8; i += 8) message[i] = sent;
    while (message_length > longest_short ? uct_ep_am_bcopy(peer, 1, pack, 0, 0) < 0
                                          : uct_ep_am_short(peer, 1, sent, message + 1, message_length - 8) != UCS_OK)
        uct_worker_progress(worker);
}

static void await(long n) {
    for (awaited += n; received < awaited;) uct_worker_progress(worker);
}

static inline void pingpong(long n, void (*send)(void)) {
    while (n--) {
        if (!me) send();
        await(1);
        if (me) send();
    }
}

static inline void stream(long n, void (*send)(void)) {
    if (me)
        await(n);
    else
        while (n--) send();
}

static void word_pingpong(long n) { pingpong(n, send_word); }
static void word_stream(long n) { stream(n, send_word); }
static void shape_pingpong(long n) { pingpong(n, send_shape); }
static void shape_stream(long n) { stream(n, send_shape); }

/* Both send at once, as in a halo exchange. */
static void shape_exchange(long n) {
    while (n--) {
        send_shape();
        await(1);
    }
}

static void measure_shapes(void) {
    static const size_t shapes[][2] = { { 0, 8 },    { 8, 8 },     { 16, 16 },  { 16, 48 },
                                        { 16, 240 }, { 16, 1008 }, { 16, 4080 } };
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        const size_t header = shapes[i][0], payload = shapes[i][1];
        const long trips = (1 << 20) / (header + payload + 400);
        char name[32];
        message_length = header + payload;
        snprintf(name, sizeof name, "latency_%zu", header);
        measure(name, payload, "ns", 2, shape_pingpong, trips);
        snprintf(name, sizeof name, "exchange_%zu", header);
        measure(name, payload, "ns", 1, shape_exchange, trips);
        snprintf(name, sizeof name, "rate_%zu", header);
        measure(name, payload, "M/s", 1, shape_stream, 8 * trips);
    }
}

static uct_md_h open_posix(void) {
    uct_component_h *components;
    unsigned count;
    OK(uct_query_components(&components, &count));
    while (count--) {
        uct_component_attr_t attr = { .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME };
        OK(uct_component_query(components[count], &attr));
        if (strcmp(attr.name, "posix")) continue;
        uct_md_config_t *config;
        uct_md_h md;
        OK(uct_md_config_read(components[count], 0, 0, &config));
        OK(uct_md_open(components[count], "posix", config, &md));
        return md;
    }
    fputs("UCX has no posix component\n", stderr);
    exit(1);
}

int main(void) {
    shm = mmap(0, sizeof *shm, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    probe = &shm->probe;
    me = fork() == 0;
    alarm(60);
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(me, &cpu);
    sched_setaffinity(0, sizeof cpu, &cpu);

    ucs_async_context_t *async;
    uct_iface_config_t *config;
    uct_iface_h iface;
    uct_md_h md = open_posix();
    OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
    OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    OK(uct_md_iface_config_read(md, "posix", 0, 0, &config));
    OK(uct_iface_open(
        md, worker,
        &(uct_iface_params_t){ .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
                               .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
                               .mode.device = { .tl_name = "posix", .dev_name = "memory" } },
        config, &iface));
    OK(uct_iface_set_am_handler(iface, 0, on_message, 0, 0));
    OK(uct_iface_set_am_handler(iface, 1, on_shape, 0, 0));
    uct_iface_attr_t attributes;
    OK(uct_iface_query(iface, &attributes));
    longest_short = attributes.cap.am.max_short;
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    OK(uct_iface_get_device_address(iface, (void *)shm->address[me].device));
    OK(uct_iface_get_address(iface, (void *)shm->address[me].iface));
    barrier();
    OK(uct_ep_create(&(uct_ep_params_t){ .field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                                       UCT_EP_PARAM_FIELD_DEV_ADDR |
                                                       UCT_EP_PARAM_FIELD_IFACE_ADDR,
                                         .iface = iface,
                                         .dev_addr = (void *)shm->address[!me].device,
                                         .iface_addr = (void *)shm->address[!me].iface },
                     &peer));

    measure("latency", 8, "ns", 2, word_pingpong, 5000);
    measure("rate", 8, "M/s", 1, word_stream, 1 << 15);
    measure_shapes();
    uct_ep_destroy(peer);
    uct_iface_close(iface);
    if (!me) wait(0);
    return 0;
}
