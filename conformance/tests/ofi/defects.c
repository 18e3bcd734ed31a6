/* Shows defects of libfabric's providers, without corewire. docs/ofi.md says what ofi does about each.
 *
 * Usage: defects NAME. It opens two endpoints on loopback, and exits with 0 if it sees the defect, 1 if it does
 * not, and 2 if it cannot tell.
 */
#define _GNU_SOURCE
#include <malloc.h>
#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) must((call), #call)

enum { KEY = 7, RECEIVES = 100 };

struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    fi_addr_t other;
    long completed;
};

static struct side origin, target;
static enum fi_wait_obj wait_object = FI_WAIT_NONE;
static uint64_t word, region_address;
static char message[20000], inbox[sizeof message];

static void must(long result, const char *call)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
        exit(2);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void open_side(struct side *side, const char *provider, uint64_t caps)
{
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_MSG | caps;
    hints->ep_attr->type = FI_EP_RDM;
    bool is_verbs = !strcmp(provider, "verbs;ofi_rxm");
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | (is_verbs ? FI_MR_ALLOCATED | FI_MR_PROV_KEY : 0);
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup(provider);
    const char *node = is_verbs || !strcmp(provider, "shm") ? NULL : "127.0.0.1";
    MUST(fi_getinfo(FI_VERSION(1, 17), node, NULL, node ? FI_SOURCE : 0, hints, &side->info));
    MUST(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    MUST(fi_domain(side->fabric, side->info, &side->domain, NULL));
    MUST(fi_av_open(side->domain, &(struct fi_av_attr){0}, &side->av, NULL));
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT, .size = 8192, .wait_obj = wait_object};
    MUST(fi_cq_open(side->domain, &queue, &side->cq, NULL));
    MUST(fi_endpoint(side->domain, side->info, &side->ep, NULL));
    MUST(fi_ep_bind(side->ep, &side->av->fid, 0));
    MUST(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
    MUST(fi_enable(side->ep));
}

static void introduce(struct side *side, struct side *other)
{
    char name[FI_NAME_MAX] = {0};
    MUST(fi_getname(&other->ep->fid, name, &(size_t){sizeof name}));
    MUST(fi_av_insert(side->av, name, 1, &side->other, 0, NULL));
}

/* Returns whether an operation has completed. */
static bool progress(struct side *side)
{
    struct fi_cq_entry entry;
    long count = fi_cq_read(side->cq, &entry, 1);
    MUST(count == -FI_EAGAIN ? 0 : count);
    side->completed += count > 0;
    return count > 0;
}

/* Drives both until a second passes with no completion. Returns how many messages the target has received. */
static long settle(void)
{
    for (double quiet_since = now(); now() - quiet_since < 1;) {
        bool received = progress(&target);
        if (received)
            MUST(fi_recv(target.ep, inbox, sizeof inbox, NULL, FI_ADDR_UNSPEC, NULL));
        if (progress(&origin) || received)
            quiet_since = now();
    }
    return target.completed;
}

/* Leaves the two connected, and `word` open to the origin. */
static void start(const char *provider, uint64_t caps)
{
    struct fid_mr *region;
    open_side(&origin, provider, caps);
    open_side(&target, provider, caps);
    introduce(&origin, &target);
    introduce(&target, &origin);
    MUST(fi_mr_reg(target.domain, &word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
    region_address = target.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)&word : 0;
    for (int i = 0; i <= RECEIVES; i++)
        MUST(fi_recv(target.ep, inbox, sizeof inbox, NULL, FI_ADDR_UNSPEC, NULL));
    for (bool sent = false; !origin.completed || !target.completed; progress(&origin), progress(&target))
        sent = sent || fi_send(origin.ep, message, 8, NULL, origin.other, NULL) == 0;
    origin.completed = target.completed = 0;
}

static long add(uint64_t *old)
{
    static const uint64_t one = 1;
    return fi_fetch_atomic(origin.ep, &one, 1, NULL, old, NULL, origin.other, region_address, KEY, FI_UINT64,
                           FI_SUM, NULL);
}

static bool net_stubs_its_atomics(void)
{
    static uint64_t old;
    start("net", FI_RMA | FI_ATOMIC);
    return add(&old) == -FI_ENOSYS;
}

static bool net_has_a_descriptor_that_stays_readable(void)
{
    struct pollfd wait = {.events = POLLIN};
    wait_object = FI_WAIT_FD;
    start("net", 0);
    settle();
    MUST(fi_control(&origin.cq->fid, FI_GETWAIT, &wait.fd));
    return fi_trywait(origin.fabric, &(struct fid *){&origin.cq->fid}, 1) == 0 && poll(&wait, 1, 0) == 1;
}

static void take_crash_for_the_defect(int signal)
{
    (void)signal;
    _exit(0);
}

static bool rxd_drops_sends_beyond_its_queue(void)
{
    start("udp;ofi_rxd", 0);
    long accepted = 0, most = 2 * (long)origin.info->tx_attr->size;
    while (accepted < most && fi_send(origin.ep, message, 8, NULL, origin.other, NULL) == 0)
        accepted++;
    return settle() < accepted;
}

/* The target's answers to reads and its own sends get in each other's way. This goes on until a mix shows it. */
static bool rxd_stalls_on_reads_among_long_sends(void)
{
    /* About one round in 70 does. */
    enum { ROUNDS = 2000, BURST = 100 };
    static char fetched[sizeof message];
    struct side *sides[] = {&origin, &target};
    struct fid_mr *region;
    start("udp;ofi_rxd", FI_RMA);
    for (int i = 0; i < 2; i++)
        MUST(fi_mr_reg(sides[i]->domain, message, sizeof message, FI_REMOTE_READ, 0, KEY + 1, 0, &region, NULL));
    uint64_t address = region_address ? (uintptr_t)message : 0;
    for (long due = 0, round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BURST; i++) {
            struct side *side = sides[rand() % 2], *other = sides[side == &origin];
            size_t length = 1 + (size_t)rand() % sizeof message;
            if (rand() % 4 == 0) {
                MUST(fi_read(side->ep, fetched, length, NULL, side->other, address, KEY + 1, NULL));
                due += 1;
            } else {
                MUST(fi_recv(other->ep, inbox, sizeof inbox, NULL, FI_ADDR_UNSPEC, NULL));
                MUST(fi_send(side->ep, message, length, NULL, side->other, NULL));
                due += 2;
            }
            if (rand() % 16 == 0)
                progress(sides[rand() % 2]);
        }
        for (double quiet_since = now(); origin.completed + target.completed < due;) {
            if (progress(sides[rand() % 2]))
                quiet_since = now();
            else if (now() - quiet_since > 2)
                return true;
        }
    }
    return false;
}

static bool rxm_crashes_on_an_offer_that_it_meets_while_closing(void)
{
    start("tcp;ofi_rxm", FI_RMA | FI_ATOMIC);
    signal(SIGSEGV, take_crash_for_the_defect);
    for (int i = 0; i < RECEIVES; i++)
        MUST(fi_send(origin.ep, message, sizeof message, NULL, origin.other, NULL));
    /* These take all the offers from the socket, and act on only some. */
    progress(&target);
    progress(&target);
    /* It uses the connection after freeing it, which this makes sure to show. The close is in main. */
    mallopt(M_PERTURB, 0x5a);
    return false;
}

/* It needs a verbs device, and talks to that device's own address. */
static bool rxm_on_verbs_crashes_if_closed_with_a_message_waiting(void)
{
    start("verbs;ofi_rxm", FI_RMA);
    signal(SIGSEGV, take_crash_for_the_defect);
    MUST(fi_send(origin.ep, message, 8, NULL, origin.other, NULL));
    while (!progress(&origin))
        continue;
    mallopt(M_PERTURB, 0x5a);
    fi_close(&target.ep->fid);
    exit(1);
}

static void stop_half_way(bool is_read)
{
    enum { LONG = 64 << 20 };
    char *from = malloc(LONG), *to = calloc(LONG, 1), *exposed = is_read ? from : to;
    struct fid_mr *region;
    start("tcp;ofi_rxm", FI_RMA);
    signal(SIGSEGV, take_crash_for_the_defect);
    memset(from, 1, LONG);
    MUST(fi_mr_reg(target.domain, exposed, LONG, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY + 1, 0, &region, NULL));
    uint64_t address = region_address ? (uintptr_t)exposed : 0;
    MUST(is_read ? fi_read(origin.ep, to, LONG, NULL, origin.other, address, KEY + 1, NULL)
                 : fi_writedata(origin.ep, from, LONG, NULL, 1, origin.other, address, KEY + 1, NULL));
    while (!to[0])
        progress(&target), progress(&origin);
}

static bool crashes_if_closed_half_way(bool is_read)
{
    stop_half_way(is_read);
    /* tcp cancels an operation that has no context, and rxm follows the null pointer. */
    fi_close(is_read ? &origin.ep->fid : &target.ep->fid);
    exit(1);
}

static bool rxm_crashes_if_closed_during_a_read(void)
{
    return crashes_if_closed_half_way(true);
}

static bool rxm_crashes_if_closed_during_a_write_with_data(void)
{
    return crashes_if_closed_half_way(false);
}

/* From 1.18. */
static bool rxm_crashes_if_a_peer_leaves_during_a_write_with_data(void)
{
    stop_half_way(false);
    signal(SIGSEGV, SIG_DFL);
    MUST(fi_close(&origin.ep->fid));
    signal(SIGSEGV, take_crash_for_the_defect);
    for (double since = now(); now() - since < 2;)
        fi_cq_read(target.cq, &(struct fi_cq_entry){0}, 1);
    exit(1);
}

static bool shm_never_completes_an_empty_write(void)
{
    start("shm", FI_RMA);
    struct fi_msg_rma write = {
        .msg_iov = &(struct iovec){message, 0},
        .iov_count = 1,
        .addr = origin.other,
        .rma_iov = &(struct fi_rma_iov){region_address, 0, KEY},
        .rma_iov_count = 1,
    };
    MUST(fi_writemsg(origin.ep, &write, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    settle();
    return origin.completed == 0;
}

static bool shm_holds_completions_behind_a_peer_that_does_not_poll(void)
{
    static struct side idler;
    start("shm", 0);
    fi_addr_t to_target = origin.other;
    open_side(&idler, "shm", 0);
    introduce(&origin, &idler);
    while (fi_send(origin.ep, message, sizeof message, NULL, origin.other, NULL) == -FI_EAGAIN)
        progress(&idler), progress(&origin);
    MUST(fi_send(origin.ep, message, sizeof message, NULL, to_target, NULL));
    bool is_seen = settle() == 1 && origin.completed == 0;
    fi_close(&idler.ep->fid);
    return is_seen;
}

int main(int argc, char **argv)
{
#define DEFECT(name) {#name, name}
    static const struct {
        const char *name;
        bool (*is_seen)(void);
    } defects[] = {
        DEFECT(net_stubs_its_atomics),
        DEFECT(net_has_a_descriptor_that_stays_readable),
        DEFECT(rxd_drops_sends_beyond_its_queue),
        DEFECT(rxd_stalls_on_reads_among_long_sends),
        DEFECT(rxm_crashes_on_an_offer_that_it_meets_while_closing),
        DEFECT(rxm_crashes_if_closed_during_a_read),
        DEFECT(rxm_crashes_if_closed_during_a_write_with_data),
        DEFECT(rxm_crashes_if_a_peer_leaves_during_a_write_with_data),
        DEFECT(rxm_on_verbs_crashes_if_closed_with_a_message_waiting),
        DEFECT(shm_never_completes_an_empty_write),
        DEFECT(shm_holds_completions_behind_a_peer_that_does_not_poll),
    };
    const size_t count = sizeof defects / sizeof *defects;
    for (size_t i = 0; i < count; i++) {
        if (argc == 2 && !strcmp(argv[1], defects[i].name)) {
            bool is_seen = defects[i].is_seen();
            fi_close(&target.ep->fid);
            fi_close(&origin.ep->fid);
            return !is_seen;
        }
    }
    fputs("name one of:\n", stderr);
    for (size_t i = 0; i < count; i++)
        fprintf(stderr, "  %s\n", defects[i].name);
    return 2;
}
