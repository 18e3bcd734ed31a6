// Aborting a job.

#include "pair.h"

enum { CODE = -42 };

static void abort_with_code(cw_context *context, const cw_message *message, void *arg) {
    (void)message, (void)arg;
    OK(cw_abort_job(context, CODE + 1));
}

static cw_status progress_until_error(struct pair *pair, cw_context *context) {
    for (;;) {
        cw_progress(context == pair->sender ? pair->receiver : pair->sender);
        int32_t status = cw_progress(context);
        if (status < 0) return status;
    }
}

static void a_peer_hears_the_code_and_later_operations_fail_on_both_sides(void) {
    struct pair pair;
    cw_region region = {.size = sizeof region};
    open_pair(&pair, 0);
    REFUSED(cw_abort_job(NULL, CODE), "`context` is a null pointer");
    EXPECT(cw_last_abort_code() == 0);
    OK(cw_abort_job(pair.sender, CODE));
    FAILS(progress_until_error(&pair, pair.receiver), CW_ERROR_ABORTED, "code -42");
    EXPECT(cw_last_abort_code() == CODE);
    FAILS(cw_check_peer(pair.receiver, pair.inbox.message.peer), CW_ERROR_ABORTED, "code -42");
    FAILS(cw_send(pair.sender, pair.peer, TAG, NULL, 0, NULL, 0, 0, NULL), CW_ERROR_ABORTED, "code -42");
    FAILS(cw_allocate(pair.sender, 8, 0, &region), CW_ERROR_ABORTED, "code -42");
    FAILS(cw_abort_job(pair.sender, 1), CW_ERROR_ABORTED, "code -42");
    OK(cw_close(pair.sender));
    OK(cw_close(pair.receiver));
}

static void a_handler_may_abort_which_ends_what_was_in_flight(void) {
    static char payload[LARGE];
    struct pair pair;
    struct outcome sent;
    cw_completion done = recording(&sent);
    open_pair(&pair, 0);
    OK(cw_on_message(pair.receiver, TAG, abort_with_code, NULL));
    EXPECT_STATUS(cw_send(pair.sender, pair.peer, TAG, NULL, 0, payload, LARGE, 0, &done), CW_QUEUED);
    EXPECT_STATUS(progress_until_error(&pair, pair.sender), CW_ERROR_ABORTED);
    EXPECT(cw_last_abort_code() == CODE + 1 && sent.count == 1 && sent.status == CW_ERROR_ABORTED);
    OK(cw_close(pair.receiver));
    OK(cw_close(pair.sender));
}

int main(void) {
    a_peer_hears_the_code_and_later_operations_fail_on_both_sides();
    a_handler_may_abort_which_ends_what_was_in_flight();
}
