// Packs a burst of short sends to a peer on the network.
//
// The library counts a message with CW_SEND_MORE as done while it still holds it, and MPI_Send must not
// return on that. So such a send is reported as queued, which makes the program call for progress. That ends
// the burst with an empty message, and once this has left, so has all before it.

#include "send.h"

enum {
    // ob1's for a whole message. A request waits for each of these, and for no acknowledgement.
    EAGER_TAG = MCA_BTL_TAG_PML + 1,
    // Among those that are set aside for BTLs' own use, and that none of Open MPI's has taken.
    END_TAG = MCA_BTL_TAG_BTL + 15,
    // A longer message gains little from sharing its system call.
    LONGEST = 4 << 10,
};

// Only a context with one thread has bursts, so this needs no lock.
struct endpoints burst_open;

static void on_end(cw_context *context UNUSED, const cw_message *message UNUSED, void *arg UNUSED) {}

cw_status burst_listen(void) { return cw_on_message(module.context, END_TAG, on_end, NULL); }

bool burst_admits(endpoint_t *endpoint, mca_btl_base_tag_t tag, size_t length) {
    if (!module.bursts || tag != EAGER_TAG || length > LONGEST) return false;
    // The first since the last progress leaves at once, so a lone send is not delayed.
    return is_back_to_back(&endpoint->last_send);
}

void burst_add(endpoint_t *endpoint, struct fragment *fragment) {
    if (!endpoint->burst_first) {
        endpoint->burst_first = fragment;
        LIST_INSERT_HEAD(&burst_open, endpoint, burst_link);
    } else {
        endpoint->burst_last->next = fragment;
    }
    endpoint->burst_last = fragment;
    fragment->next = NULL;
}

static void on_left(cw_context *context UNUSED, cw_status status, void *const *state) {
    if (!module.context) return;
    endpoint_t *endpoint = state[0];
    int result = status == CW_OK ? OPAL_SUCCESS : failure_report("send to", endpoint->proc);
    for (struct fragment *fragment = state[1], *next; fragment; fragment = next) {
        next = fragment->next;
        send_finish(endpoint, &fragment->descriptor, true, result);
    }
}

int burst_end_all(void) {
    int ended = 0;
    for (endpoint_t *endpoint; (endpoint = LIST_FIRST(&burst_open)); ended++) {
        cw_completion completion = {sizeof completion, on_left, {endpoint, endpoint->burst_first}};
        cw_status status = cw_send(module.context, endpoint->peer, END_TAG, NULL, 0, NULL, 0, 0, &completion);
        if (status == CW_RETRY) break;
        LIST_REMOVE(endpoint, burst_link);
        endpoint->burst_first = NULL;
        if (status != CW_QUEUED) on_left(module.context, status, completion.state);
    }
    return ended;
}
