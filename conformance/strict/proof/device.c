// Claims about the fake device, and about device memory under the layer.

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../device/dmabuf.h"
#include "../device/driver.h"
#include "claim.h"

#define DRIVER(name) ((typeof(name) *)symbol("libcuda.so.1", #name))

enum { LEN = 8192 };

static struct buffer host;

static char *allocate(void) {
    char *address;
    EXPECT(!DRIVER(cuInit)(0) && !DRIVER(cuMemAlloc_v2)(&address, LEN));
    EXPECT(!DRIVER(cuMemcpyHtoD_v2)(address, "device", sizeof "device") && !DRIVER(cuCtxSynchronize)());
    return address;
}

static struct buffer register_as(enum fi_hmem_iface iface, char *address) {
    static uint64_t last_key;
    struct fi_mr_attr attr = {.mr_iov = &(struct iovec){address, LEN},
                              .iov_count = 1,
                              .access = EVERY_RIGHT,
                              .requested_key = ++last_key,
                              .iface = iface};
    struct fid_mr *mr;
    EXPECT(!fi_mr_regattr(client.domain, &attr, 0, &mr));
    return make_ready(address, mr);
}

static struct buffer start(uint64_t caps) {
    client_open(FI_EP_RDM, FI_RMA | caps);
    host = new_buffer(LEN);
    return register_as(FI_HMEM_CUDA, allocate());
}

static uint64_t id_at(const char *address) {
    uint64_t id;
    EXPECT(!DRIVER(cuPointerGetAttribute)(&id, BUFFER_ID, address));
    return id;
}

// Frees the memory and allocates it again. Only a correct user registers it again.
static struct buffer recycle(struct buffer device) {
    uint64_t id = id_at(device.bytes);
    EXPECT(!DRIVER(cuMemFree_v2)(device.bytes) && !msync(device.bytes, LEN, MS_ASYNC));
    EXPECT(allocate() == device.bytes && id_at(device.bytes + LEN - 1) != id);
    return wrong ? device : register_as(FI_HMEM_CUDA, device.bytes);
}

static void put_from(struct buffer device) {
    put(device, host, 8);
    EXPECT(!strcmp(host.bytes, "device"));
}

static void only_the_layer_reaches_device_memory(void) {
    struct buffer device = start(FI_HMEM);
    int ends[2];
    EXPECT(!pipe(ends) && write(ends[1], device.bytes, 1) < 0 && errno == EFAULT);
    strcpy(host.bytes, "host");
    put(host, device, 8);
    char found[8];
    EXPECT(!DRIVER(cuMemcpyDtoH_v2)(found, device.bytes, sizeof found) && !strcmp(found, "host"));
}

static void device_memory_needs_the_capability(void) { put_from(start(wrong ? 0 : FI_HMEM)); }

static void a_local_device_buffer_needs_a_descriptor(void) {
    struct buffer device = start(FI_HMEM);
    if (wrong) device.desc = NULL;
    put_from(device);
}

static void without_the_mode_it_needs_none(void) {
    start(FI_HMEM);
    put_from((struct buffer){.bytes = allocate()});
}

static void a_registration_names_the_device(void) {
    start(FI_HMEM);
    put_from(register_as(wrong ? FI_HMEM_SYSTEM : FI_HMEM_CUDA, allocate()));
}

static void device_memory_is_not_injected(void) {
    struct buffer device = start(FI_HMEM);
    POST(fi_inject_write(client.ep, wrong ? device.bytes : host.bytes, 8, client.self, host.address,
                         host.key));
}

static void a_descriptor_does_not_outlast_a_free(void) { put_from(recycle(start(FI_HMEM))); }

static void a_key_does_not_outlast_a_free(void) {
    struct buffer device = recycle(start(FI_HMEM));
    get(host, device, 8);
    EXPECT(!strcmp(host.bytes, "device"));
}

static void a_dmabuf_is_reached_through_its_descriptor(void) {
    start(FI_HMEM);
    char *base = mmap(NULL, LEN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct dmabuf dmabuf = {memfd_create("dmabuf", 0), 100, 8 + wrong, base};
    EXPECT(pwrite(dmabuf.fd, "device\0", 8, 100) == 8);
    struct fi_mr_attr attr = {
        .mr_iov = (void *)&dmabuf, .iov_count = 1, .access = EVERY_RIGHT, .requested_key = 9,
        .iface = FI_HMEM_CUDA};
    struct fid_mr *mr;
    EXPECT(!fi_mr_regattr(client.domain, &attr, DMABUF_FLAG, &mr));
    put_from(make_ready(base + 100, mr));
}

const struct claim DEVICE_CLAIMS[] = {
    CLAIM(only_the_layer_reaches_device_memory, "efa", NULL),
    CLAIM(device_memory_needs_the_capability, "hmem", "without the capability"),
    CLAIM(a_local_device_buffer_needs_a_descriptor, "hmem", "has no descriptor"),
    CLAIM(without_the_mode_it_needs_none, "device", NULL),
    CLAIM(a_registration_names_the_device, "hmem", "its registration does not say so"),
    CLAIM(device_memory_is_not_injected, "device", "is injected"),
    CLAIM(a_descriptor_does_not_outlast_a_free, "hmem", "was made before that memory was freed"),
    CLAIM(a_key_does_not_outlast_a_free, "cxi", "was made before its memory was freed"),
    CLAIM(a_dmabuf_is_reached_through_its_descriptor, "hmem", "the range is not within descriptor"),
    {0},
};
