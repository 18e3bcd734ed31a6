// Finds and pins memory. This is where `allocated`, `pinned` and the naming of device memory are enforced.

#include "memory.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../device/dmabuf.h"
#include "region.h"

static size_t pinned;

static int is_driver(struct dl_phdr_info *object, size_t size UNUSED, void *data UNUSED) {
    return !strcmp(basename(object->dlpi_name), "libcuda.so.1");
}

// The user may load the device at any time. dlopen would search the disk for it on every call until then.
static const struct back_door *back_door(void) {
    static const struct back_door *door;
    if (!door && dl_iterate_phdr(is_driver, NULL)) {
        door = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), BACK_DOOR);
        if (!door) fail("the layer works only with the fake libcuda.so.1");
        door->watch(regions_note_free);
    }
    return door;
}

bool memory_on_device(const struct domain *domain, const void *address, size_t len, struct shadow *shadow) {
    if (!back_door() || !back_door()->find(address, shadow)) return false;
    REQUIRE(domain->caps & FI_HMEM, "FI_HMEM", "device memory at %p is used without the capability", address);
    REQUIRE(len <= shadow->len, "FI_HMEM", "%zu bytes at %p pass the end of their allocation", len, address);
    return true;
}

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static size_t into_page(const char *address) { return (uintptr_t)address % page_size(); }

static size_t in_pages(const struct memory *memory) {
    return (into_page(memory->base) + memory->len + page_size() - 1) / page_size() * page_size();
}

// Faults the pages in as a NIC's driver does, which fails on read-only pages if the NIC may write.
static int populate(const struct memory *memory, uint64_t access) {
    char *start = memory->base - into_page(memory->base);
    REQUIRE(!msync(start, in_pages(memory), MS_ASYNC), "FI_MR_ALLOCATED",
            "%zu bytes at %p are not all mapped", memory->len, memory->base);
    int advice = access & (FI_RECV | FI_READ | FI_REMOTE_WRITE) ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return madvise(start, in_pages(memory), advice) ? -FI_EFAULT : 0;
}

static struct memory map_dmabuf(const struct domain *domain, const struct dmabuf *dmabuf) {
    struct stat file;
    REQUIRE(domain->caps & FI_HMEM, "FI_MR_DMABUF", "the domain lacks FI_HMEM");
    REQUIRE(!fstat(dmabuf->fd, &file) && dmabuf->offset + dmabuf->len <= (uint64_t)file.st_size,
            "FI_MR_DMABUF", "the range is not within descriptor %d", dmabuf->fd);
    size_t skipped = dmabuf->offset % page_size();
    char *pages = mmap(NULL, skipped + dmabuf->len, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf->fd,
                       (off_t)(dmabuf->offset - skipped));
    if (pages == MAP_FAILED) fail("cannot map descriptor %d: %s", dmabuf->fd, strerror(errno));
    return (struct memory){DMABUF, dmabuf->base_addr + dmabuf->offset, pages + skipped, dmabuf->len, 0};
}

static struct memory find(const struct domain *domain, const struct fi_mr_attr *attr) {
    char *base = attr->mr_iov->iov_base;
    size_t len = attr->mr_iov->iov_len;
    struct shadow shadow;
    if (!memory_on_device(domain, base, len, &shadow)) {
        REQUIRE(attr->iface == FI_HMEM_SYSTEM, "FI_HMEM", "%p is registered as device memory, and is not",
                base);
        return (struct memory){HOST, base, base, len, 0};
    }
    bool named = attr->iface == FI_HMEM_CUDA && attr->device.cuda == shadow.ordinal;
    // Without the mode, the provider finds the device by itself.
    REQUIRE(named || (attr->iface == FI_HMEM_SYSTEM && !demands.hmem), "FI_MR_HMEM",
            "%p is on CUDA device %d, and its registration does not say so", base, shadow.ordinal);
    return (struct memory){DEVICE, base, shadow.bytes, len, shadow.id};
}

int memory_pin(const struct domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
               struct memory *memory) {
    REQUIRE(!(flags & DMABUF_FLAG) || !demands.hmem || attr->iface != FI_HMEM_SYSTEM, "FI_MR_HMEM",
            "a device's dma-buf is registered as system memory");
    *memory = flags & DMABUF_FLAG ? map_dmabuf(domain, (const void *)attr->mr_iov) : find(domain, attr);
    if (memory->kind != HOST) return 0;
    if (demands.pinned && pinned + in_pages(memory) > demands.pinned) {
        counts.unpinnable++;
        return -FI_ENOMEM;
    }
    int status = demands.allocated && memory->len ? populate(memory, attr->access) : 0;
    if (!status) pinned += in_pages(memory);
    return status;
}

void memory_unpin(const struct memory *memory) {
    size_t skipped = into_page(memory->bytes);
    if (memory->kind == HOST) pinned -= in_pages(memory);
    if (memory->kind == DMABUF) munmap(memory->bytes - skipped, skipped + memory->len);
}
