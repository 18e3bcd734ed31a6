// Passes each struct with the size that it had in the first header, just before a page that kills whoever touches
// it. It prints the size of the library's cw_message.

#define _DEFAULT_SOURCE

#include <sys/mman.h>
#include <unistd.h>

#include "../c/pair.h"

// These stay as they are when a struct grows.
enum {
    FIRST_cw_atomic_request = 64,
    FIRST_cw_completion = 64,
    FIRST_cw_destination = 40,
    FIRST_cw_device = 32,
    FIRST_cw_message = 56,
    FIRST_cw_region = 160,
    FIRST_cw_remote = 40,
    FIRST_cw_reservation = 32,
    FIRST_cw_transfer = 56,
};

#define FIRST(type, ...) ((type *)at_the_edge(&(type){FIRST_##type, __VA_ARGS__}, FIRST_##type))

static void *at_the_edge(const void *bytes, size_t length) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - length, bytes, length);
}

static struct pair pair;
static struct outcome outcome;

static cw_completion *completion(void) {
    outcome = (struct outcome){0};
    return FIRST(cw_completion, .callback = record_outcome, .state = {&outcome});
}

static void finish(cw_status status) {
    EXPECT(status == CW_OK || status == CW_QUEUED);
    if (status == CW_QUEUED) PROGRESS_UNTIL(&pair, outcome.count == 1);
    OK(outcome.status);
}

static void on_message(cw_context *context, const cw_message *message, void *arg) {
    (void)context, (void)arg;
    EXPECT(message->size >= FIRST_cw_message && message->tag == TAG);
    memcpy(&pair.inbox.message, message, FIRST_cw_message);
    memcpy(pair.inbox.header, message->header, message->header_length);
    pair.inbox.count++;
}

static void messages_are_packed_sent_and_accepted(void) {
    cw_reservation *room = FIRST(cw_reservation, .id = 0);
    OK(cw_reserve(pair.sender, pair.peer, 8, room));
    EXPECT(room->size == FIRST_cw_reservation && room->scratch);
    memcpy(room->data, "packed", 7);
    finish(cw_commit(pair.sender, room->id, TAG, 7, 7, 0, completion()));
    PROGRESS_UNTIL(&pair, pair.inbox.count == 1);
    EXPECT(!strcmp(pair.inbox.header, "packed"));

    finish(cw_send(pair.sender, pair.peer, TAG, "short", 6, NULL, 0, 0, completion()));
    PROGRESS_UNTIL(&pair, pair.inbox.count == 2);
    EXPECT(!strcmp(pair.inbox.header, "short"));

    static char sent[LARGE] = "large", received[LARGE];
    EXPECT_STATUS(cw_send(pair.sender, pair.peer, TAG, NULL, 0, sent, LARGE, 0, NULL), CW_QUEUED);
    PROGRESS_UNTIL(&pair, pair.inbox.count == 3);
    finish(cw_accept(pair.receiver, pair.inbox.message.offer, received, LARGE, completion()));
    EXPECT(outcome.count == 1 && !strcmp(received, "large"));
}

static void a_region_is_put_to_read_and_added_to(const cw_region *region) {
    EXPECT(region->size == FIRST_cw_region && region->length == 32);
    uint64_t *words = region->base, base = (uintptr_t)words, value = 5, old = 0;
    cw_transfer *transfer = FIRST(cw_transfer, .peer = pair.peer, .flags = CW_REMOTE, .key = region->key,
                                  .remote = base, .local = &value, .length = 8);
    finish(cw_put(pair.sender, transfer, completion()));
    cw_atomic_request *add = FIRST(cw_atomic_request, .peer = pair.peer, .key = region->key, .remote = base,
                                   .op = CW_ATOMIC_ADD, .type = CW_TYPE_U64, .operand = &value, .result = &old);
    finish(cw_atomic(pair.sender, add, completion()));
    finish(cw_get(pair.sender, transfer, completion()));
    EXPECT(old == 5 && value == 10);

    // An array of them has the first version's stride.
    char both[2][FIRST_cw_destination];
    for (int i = 0; i < 2; i++) {
        cw_destination *to = FIRST(cw_destination, .peer = pair.peer, .key = region->key, .remote = base + 8 + 8 * i,
                                   .counter = base + 24);
        memcpy(both[i], to, sizeof both[i]);
    }
    finish(cw_broadcast(pair.sender, &value, 8, 0, at_the_edge(both, sizeof both), 2, completion()));
    PROGRESS_UNTIL(&pair, words[3] == 2);
    EXPECT(words[1] == 10 && words[2] == 10);
    cw_remote *remote = FIRST(cw_remote, .id = 0);
    OK(cw_import(pair.sender, pair.peer, region->key, remote));
    EXPECT(remote->size == FIRST_cw_remote && remote->length == 32);
    OK(cw_release(pair.sender, remote->id));
    finish(cw_deregister(pair.receiver, region->id, completion()));
}

static void each_call_that_makes_a_region_describes_it(void) {
    cw_region *region = FIRST(cw_region, .id = 0);
    OK(cw_allocate(pair.receiver, 32, CW_REGION_ALL_RIGHTS, region));
    a_region_is_put_to_read_and_added_to(region);

    static uint64_t own[4], device[4];
    OK(cw_register(pair.receiver, own, sizeof own, CW_REGION_ALL_RIGHTS, region));
    a_region_is_put_to_read_and_added_to(region);

    OK(cw_register_device(pair.receiver, device, sizeof device, FIRST(cw_device, .kind = CW_DEVICE_CUDA), 0, region));
    EXPECT(region->base == device);

    cw_window *window;
    OK(cw_window_allocate(pair.sender, NULL, 1, 64, CW_REGION_ALL_RIGHTS, &window));
    OK(cw_window_region(pair.sender, window, region));
    EXPECT(region->length == 64);
    OK(cw_window_free(pair.sender, window));
}

int main(void) {
    OK(cw_open(NULL, 0, &pair.sender));
    OK(cw_open(NULL, 0, &pair.receiver));
    pair.peer = connect_to(pair.sender, pair.receiver);
    OK(cw_on_message(pair.receiver, TAG, on_message, NULL));
    messages_are_packed_sent_and_accepted();
    each_call_that_makes_a_region_describes_it();
    printf("%zu\n", pair.inbox.message.size);
    close_pair(&pair);
}
