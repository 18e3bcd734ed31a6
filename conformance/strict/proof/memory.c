// Claims about registrations, and the operations that reach them.

#include <sys/mman.h>
#include <unistd.h>

#include "claim.h"

enum { LEN = 64 };

static struct buffer source, target;
static struct fid_mr *mr;

static size_t start(void) {
    client_open(FI_EP_RDM, FI_RMA | FI_ATOMIC);
    source = new_buffer(LEN);
    target = new_buffer(LEN);
    strcpy(source.bytes, "payload");
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void put_at(size_t offset) {
    target.address += offset;
    put(source, target, 8);
    EXPECT(!strcmp(target.bytes + offset, "payload"));
}

static void a_target_is_named_as_the_mode_says(void) {
    start();
    if (wrong) target.address ^= (uintptr_t)target.bytes;
    put_at(16);
}

static void a_put_ends_within_its_target(void) {
    start();
    put_at(LEN - 8 + wrong);
}

static void a_target_gives_the_right(void) {
    start();
    EXPECT(!try_register(target.bytes, LEN, wrong ? FI_REMOTE_READ : FI_REMOTE_WRITE, 1, &mr));
    target = make_ready(target.bytes, mr);
    put_at(0);
}

static void every_buffer_of_an_atomic_has_a_descriptor(void) {
    start();
    uint64_t *words = (uint64_t *)new_buffer(LEN).bytes, *word = (uint64_t *)target.bytes + 1;
    EXPECT(!try_register(words, LEN, FI_READ | FI_WRITE, 1, &mr));
    void *desc = fi_mr_desc(mr);
    *word = words[1] = 5;
    words[0] = 7;
    POST(fi_compare_atomic(client.ep, &words[0], 1, desc, &words[1], wrong ? NULL : desc, &words[2], desc,
                           client.self, target.address + 8, target.key, FI_UINT64, FI_CSWAP,
                           client.contexts));
    complete(1);
    EXPECT(*word == 7 && words[2] == 5);
}

static void registered_pages_are_mapped(void) {
    size_t page = start();
    char *pages = new_pages(3 * page);
    if (wrong) EXPECT(!munmap(pages + page, page));
    EXPECT(!try_register(pages, 3 * page, EVERY_RIGHT, 1, &mr));
}

static void read_only_pages_cannot_be_registered_for_writing(void) {
    start();
    EXPECT(!try_register("constant", 8, FI_SEND | FI_WRITE | FI_REMOTE_READ, 1, &mr));
    EXPECT(try_register("constant", 8, FI_READ, 2, &mr) == -FI_EFAULT);
}

static void the_provider_chooses_a_short_key(void) {
    start();
    EXPECT(!try_register(target.bytes, LEN, EVERY_RIGHT, 1, &mr));
    target = make_ready(target.bytes, mr);
    EXPECT(target.key != 1 && target.key <= UINT32_MAX);
    put_at(0);
}

static void a_key_fits_its_size(void) {
    start();
    EXPECT(!try_register(target.bytes, LEN, EVERY_RIGHT, (uint64_t)UINT32_MAX + wrong, &mr));
}

static void a_key_is_read_after_enabling(void) {
    start();
    EXPECT(!try_register(target.bytes, LEN, EVERY_RIGHT, 1, &mr));
    uint64_t early = fi_mr_key(mr);
    target = make_ready(target.bytes, mr);
    if (wrong) target.key = early;
    put_at(0);
}

static void a_descriptor_is_used_after_enabling(void) {
    start();
    EXPECT(!try_register(source.bytes, LEN, EVERY_RIGHT, 1, &mr));
    source.desc = wrong ? fi_mr_desc(mr) : make_ready(source.bytes, mr).desc;
    put_at(0);
}

static void binding_comes_before_enabling(void) {
    start();
    EXPECT(!try_register(source.bytes, LEN, EVERY_RIGHT, 1, &mr));
    if (!wrong) EXPECT(!fi_mr_bind(mr, &client.ep->fid, 0));
    EXPECT(!fi_mr_enable(mr));
}

static void bound_registrations_close_before_their_endpoint(void) {
    start();
    EXPECT(!fi_close(&source.mr->fid));
    if (!wrong) EXPECT(!fi_close(&target.mr->fid));
    EXPECT(!fi_close(&client.ep->fid));
}

static void pinning_stops_at_the_limit_until_room_is_made(void) {
    size_t len = (1 << 20) - start();
    char *pages = new_pages(len);
    EXPECT(try_register(pages, len, EVERY_RIGHT, 1, &mr) == -FI_ENOMEM);
    EXPECT(!fi_close(&source.mr->fid));
    EXPECT(!try_register(pages, len, EVERY_RIGHT, 1, &mr));
}

const struct claim MEMORY_CLAIMS[] = {
    CLAIM(a_target_is_named_as_the_mode_says, "virt_addr", "FI_MR_VIRT_ADDR is set"),
    CLAIM(a_target_is_named_as_the_mode_says, "", "FI_MR_VIRT_ADDR is not set"),
    CLAIM(a_put_ends_within_its_target, "efa", "the target's range"),
    CLAIM(a_target_gives_the_right, "cxi", "the target's rights"),
    CLAIM(every_buffer_of_an_atomic_has_a_descriptor, "efa", "FI_MR_LOCAL"),
    CLAIM(registered_pages_are_mapped, "allocated", "FI_MR_ALLOCATED"),
    CLAIM(read_only_pages_cannot_be_registered_for_writing, "allocated", NULL),
    CLAIM(the_provider_chooses_a_short_key, "prov_key,key=4", NULL),
    CLAIM(a_key_fits_its_size, "key=4", "mr_key_size"),
    CLAIM(a_key_is_read_after_enabling, "endpoint", "a key was read before"),
    CLAIM(a_descriptor_is_used_after_enabling, "endpoint", "not bound to this endpoint and enabled"),
    CLAIM(binding_comes_before_enabling, "endpoint", "enabled before it is bound"),
    CLAIM(bound_registrations_close_before_their_endpoint, "endpoint", "closed before its 1 registrations"),
    CLAIM(pinning_stops_at_the_limit_until_room_is_made, "pinned=0x100000", NULL),
    {0},
};
