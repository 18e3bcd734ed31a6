// The client. It loads the layer as corewire loads libfabric.

#include "client.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define LAYER(name) ((typeof(name) *)symbol("libstrict.so", #name))

struct client client;

static struct fi_cq_tagged_entry completions[64];
static size_t found, taken;

void unmet(const char *condition, const char *function) {
    fprintf(stderr, "%s: expected %s\n", function, condition);
    exit(EXIT_FAILURE);
}

void *symbol(const char *library, const char *name) {
    char program[PATH_MAX], *path;
    EXPECT(realpath("/proc/self/exe", program) && asprintf(&path, "%s/%s", dirname(program), library) > 0);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL), *function = handle ? dlsym(handle, name) : NULL;
    if (!function) unmet(name, dlerror());
    free(path);
    return function;
}

struct fi_info *hints_for(enum fi_ep_type type, uint64_t caps) {
    struct fi_info *hints = LAYER(fi_dupinfo)(NULL);
    hints->caps = FI_MSG | caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX | FI_RX_CQ_DATA;
    hints->ep_attr->type = type;
    hints->fabric_attr->prov_name = strdup(type == FI_EP_DGRAM ? "udp" : "tcp;ofi_rxm");
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
    return hints;
}

struct fi_info *find(const struct fi_info *hints) {
    struct fi_info *info;
    int status = LAYER(fi_getinfo)(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info);
    EXPECT(!status || status == -FI_ENODATA);
    return status ? NULL : info;
}

void client_open(enum fi_ep_type type, uint64_t caps) {
    struct fid_fabric *fabric;
    struct fid_av *av;
    char name[FI_NAME_MAX];
    EXPECT(client.info = find(hints_for(type, caps)));
    EXPECT(!LAYER(fi_fabric)(client.info->fabric_attr, &fabric, NULL));
    EXPECT(!fi_domain(fabric, client.info, &client.domain, NULL));
    EXPECT(!fi_av_open(client.domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    EXPECT(
        !fi_cq_open(client.domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &client.queue, NULL));
    EXPECT(!fi_endpoint(client.domain, client.info, &client.ep, NULL));
    EXPECT(!fi_ep_bind(client.ep, &av->fid, 0));
    EXPECT(!fi_ep_bind(client.ep, &client.queue->fid, FI_TRANSMIT | FI_RECV));
    EXPECT(!fi_enable(client.ep));
    EXPECT(!fi_getname(&client.ep->fid, name, &(size_t){sizeof name}));
    EXPECT(fi_av_insert(av, name, 1, &client.self, 0, NULL) == 1);
    client.prefix = client.info->ep_attr->msg_prefix_size;
}

char *new_pages(size_t len) {
    char *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED);
    return pages;
}

int try_register(const void *bytes, size_t len, uint64_t access, uint64_t key, struct fid_mr **mr) {
    return fi_mr_reg(client.domain, bytes, len, access, 0, key, 0, mr, NULL);
}

struct buffer make_ready(char *bytes, struct fid_mr *mr) {
    int modes = client.info->domain_attr->mr_mode;
    if (modes & FI_MR_ENDPOINT) EXPECT(!fi_mr_bind(mr, &client.ep->fid, 0) && !fi_mr_enable(mr));
    return (struct buffer){bytes, mr, fi_mr_desc(mr), modes & FI_MR_VIRT_ADDR ? (uintptr_t)bytes : 0,
                           fi_mr_key(mr)};
}

struct buffer new_buffer(size_t len) {
    static uint64_t last_key = 1000;
    char *bytes = new_pages(len);
    struct fid_mr *mr;
    EXPECT(!try_register(bytes, len, EVERY_RIGHT, ++last_key, &mr));
    return make_ready(bytes, mr);
}

void progress(void) {
    ssize_t count = fi_cq_read(client.queue, &completions[found % (sizeof completions / sizeof *completions)], 1);
    EXPECT(count == 1 || count == -FI_EAGAIN);
    found += count == 1;
}

struct fi_cq_tagged_entry next_completion(void) {
    while (taken == found) progress();
    return completions[taken++ % (sizeof completions / sizeof *completions)];
}

void complete(int count) {
    while (count--) next_completion();
}

static void transfer(typeof(fi_writemsg) *call, struct buffer local, struct buffer remote, size_t len) {
    struct fi_rma_iov target = {remote.address, len, remote.key};
    struct fi_msg_rma message = {
        &(struct iovec){local.bytes, len}, &local.desc, 1, client.self, &target, 1, client.contexts, 0};
    POST(call(client.ep, &message, FI_DELIVERY_COMPLETE));
    EXPECT(next_completion().op_context == client.contexts);
}

void put(struct buffer from, struct buffer to, size_t len) { transfer(fi_writemsg, from, to, len); }

void get(struct buffer to, struct buffer from, size_t len) { transfer(fi_readmsg, to, from, len); }
