// Device memory where no network can reach it. Its pages here kill whoever touches them.

#define _DEFAULT_SOURCE

#include <sys/mman.h>

#include "pair.h"

static const cw_device cuda = {sizeof cuda, CW_DEVICE_CUDA, 0, 0, 0};
static char *untouchable;

static cw_region device_region(cw_context *context) {
    cw_region region = {.size = sizeof region};
    OK(cw_register_device(context, untouchable, LARGE, &cuda, CW_REGION_ALL_RIGHTS, &region));
    return region;
}

static void a_bad_description_makes_no_region(struct pair *pair) {
    cw_region region = {.size = sizeof region};
    const cw_device unsized = {0}, unknown = {sizeof cuda, 9, 0, 0, 0}, offset = {sizeof cuda, CW_DEVICE_ROCM, 0, 0, 8},
                    closed = {sizeof cuda, CW_DEVICE_DMA_BUF | CW_DEVICE_CUDA, 0, -1, 0};
    REFUSED(cw_register_device(pair->sender, untouchable, 8, NULL, 0, &region), "`device` is a null pointer");
    REFUSED(cw_register_device(pair->sender, untouchable, 8, &unsized, 0, &region), "`device->size` is 0");
    REFUSED(cw_register_device(pair->sender, untouchable, 8, &unknown, 0, &region), "`device->kind` is 9");
    REFUSED(cw_register_device(pair->sender, untouchable, 8, &offset, 0, &region), "only for a dma-buf");
    REFUSED(cw_register_device(pair->sender, untouchable, 8, &closed, 0, &region), "impossible descriptor");
    EXPECT(region.id == 0);
}

static void it_is_refused_as_a_target_and_as_a_local_buffer(struct pair *pair) {
    uint64_t word = 0;
    cw_region remote = device_region(pair->receiver), host = {.size = sizeof host};
    cw_transfer to_device = {sizeof to_device, pair->peer, 0, remote.key, (uintptr_t)untouchable, &word, 8, 0};
    FAILS(cw_put(pair->sender, &to_device, NULL), CW_ERROR_UNSUPPORTED, "device memory");
    FAILS(cw_get(pair->sender, &to_device, NULL), CW_ERROR_UNSUPPORTED, "device memory");

    OK(cw_allocate(pair->receiver, 8, CW_REGION_ALL_RIGHTS, &host));
    cw_transfer from_device = {sizeof from_device, pair->peer, 0, host.key, (uintptr_t)host.base, untouchable, 8,
                               device_region(pair->sender).id};
    FAILS(cw_put(pair->sender, &from_device, NULL), CW_ERROR_UNSUPPORTED, "device memory");
    FAILS(cw_get(pair->sender, &from_device, NULL), CW_ERROR_UNSUPPORTED, "device memory");
    from_device.local_region = 0;
    REFUSED(cw_put(pair->sender, &from_device, NULL), "its region must be named");
}

static void it_is_refused_in_messages_and_in_host_regions(struct pair *pair) {
    static char large[LARGE];
    cw_region host = {.size = sizeof host}, own = device_region(pair->sender);
    const size_t lengths[] = {8, 4096, LARGE};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        FAILS(cw_send(pair->sender, pair->peer, TAG, NULL, 0, untouchable, lengths[i], 0, NULL),
              CW_ERROR_UNSUPPORTED, "CUDA device 0");
    const cw_match anything = {sizeof anything, CW_ANY_PEER, 0, ~0ull, 0};
    STARTS(cw_match_send(pair->sender, pair->peer, 0, 0, large, 8, NULL, 0, NULL));
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        FAILS(cw_match_send(pair->sender, pair->peer, 0, 0, untouchable, lengths[i], NULL, 0, NULL),
              CW_ERROR_UNSUPPORTED, "CUDA device 0");
        FAILS(cw_match_receive_and_wait(pair->sender, &anything, untouchable, lengths[i], NULL, 0, NULL),
              CW_ERROR_UNSUPPORTED, "CUDA device 0");
    }
    FAILS(cw_register(pair->sender, untouchable + 8, 8, 0, &host), CW_ERROR_UNSUPPORTED, "CUDA device 0");
    OK(cw_deregister(pair->sender, own.id, NULL));

    device_region(pair->receiver);
    EXPECT_STATUS(cw_send(pair->sender, pair->peer, TAG, NULL, 0, large, LARGE, 0, NULL), CW_QUEUED);
    PROGRESS_UNTIL(pair, pair->inbox.count);
    uint64_t offer = pair->inbox.message.offer;
    struct outcome received;
    cw_completion done = recording(&received);
    FAILS(cw_accept(pair->receiver, offer, untouchable, LARGE, &done), CW_ERROR_UNSUPPORTED, "CUDA device 0");
    OK(cw_decline(pair->receiver, offer));
}

int main(void) {
    untouchable = mmap(NULL, LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(untouchable != MAP_FAILED);
    WITH_PAIR(a_bad_description_makes_no_region);
    WITH_PAIR(it_is_refused_as_a_target_and_as_a_local_buffer);
    WITH_PAIR(it_is_refused_in_messages_and_in_host_regions);
}
