// Claims about when operations run.

#include "claim.h"

enum { MESSAGES = 7 };

// Until the connection stands, the real provider refuses everything, which would hide the layer's order.
static struct buffer connected(void) {
    client_open(FI_EP_RDM, FI_RMA | FI_TAGGED);
    struct buffer buffer = new_buffer(4096);
    put(buffer, buffer, 1);
    return buffer;
}

static void sends_pass_each_other_and_all_arrive(void) {
    struct buffer in = connected();
    for (int i = 0; i < MESSAGES; i++)
        POST(fi_trecv(client.ep, in.bytes + i, 1, in.desc, FI_ADDR_UNSPEC, 5, 0, &client.contexts[i]));
    for (char number = '0'; number < '0' + MESSAGES; number++)
        POST(fi_tinject(client.ep, &number, 1, client.self, 5));
    complete(MESSAGES);
    EXPECT(strcmp(in.bytes, "0123456"));
    for (char number = '0'; number < '0' + MESSAGES; number++) EXPECT(strchr(in.bytes, number));
}

static void a_send_passes_a_write(void) {
    struct buffer in = connected(), target = new_buffer(1);
    POST(fi_recv(client.ep, in.bytes, 1, in.desc, FI_ADDR_UNSPEC, client.contexts));
    POST(fi_inject_write(client.ep, "w", 1, client.self, target.address, target.key));
    POST(fi_inject(client.ep, "s", 1, client.self));
    complete(1);
    EXPECT(!*target.bytes);
    while (*(volatile char *)target.bytes != 'w') progress();
}

static void a_refusal_lasts_until_the_queue_is_read(void) {
    struct buffer in = connected();
    int refusals = 0;
    for (int i = 0; i < 4; i++) {
        while (fi_recv(client.ep, in.bytes, 1, in.desc, FI_ADDR_UNSPEC, &client.contexts[i]) == -FI_EAGAIN) {
            refusals++;
            if (!wrong) progress();
        }
    }
    EXPECT(refusals == 1);
}

static void a_write_with_data_uses_up_a_receive(void) {
    struct buffer in = connected();
    for (int i = 0; i < 2; i++)
        POST(fi_recv(client.ep, in.bytes, 1, in.desc, FI_ADDR_UNSPEC, &client.contexts[i]));
    POST(fi_inject_writedata(client.ep, "w", 1, 77, client.self, in.address, in.key));
    struct fi_cq_tagged_entry write = next_completion();
    EXPECT(write.data == 77 && write.op_context == &client.contexts[1]);
}

static void a_write_with_data_has_no_other_flag(void) {
    struct buffer in = connected();
    POST(fi_inject_writedata(client.ep, "w", 1, 77, client.self, in.address, in.key));
    struct fi_cq_tagged_entry write = next_completion();
    EXPECT(write.data == 77 && write.flags == FI_REMOTE_CQ_DATA);
}

const struct claim ORDER_CLAIMS[] = {
    CLAIM(sends_pass_each_other_and_all_arrive, "reorder", NULL),
    CLAIM(a_send_passes_a_write, "overtake", NULL),
    CLAIM(a_refusal_lasts_until_the_queue_is_read, "eagain=3", "no queue is read"),
    CLAIM(a_write_with_data_uses_up_a_receive, "rx_cq_data", NULL),
    CLAIM(a_write_with_data_has_no_other_flag, "bare_data", NULL),
    {0},
};
