// A rank closes while operations are in flight both ways.

#define _GNU_SOURCE

#include "traffic.h"

enum { LEAVER = 0, STAYER };

// Sends letters of every size, with no progress, so that most are still queued or only offered at the close.
static void flood(struct link *link) {
    static unsigned char payloads[251 + LARGEST];
    write_pattern(payloads, sizeof payloads, 0);
    for (int count = 0; count < 300; count++, link->sent++) {
        cw_status status = cw_send(context, link->peer, LETTER, &link->sent, sizeof link->sent,
                                   payloads + link->sent % 251, length_of(link->sent), 0, NULL);
        if (status == CW_RETRY) break;
        EXPECT(status >= 0);
    }
}

static void leave(void) {
    open_rank();
    struct link *link = meet(STAYER, ALL_DEEDS);
    prove_alive(link, 50);
    feed(link);
    flood(link);
    board->seats[rank].note = link->sent;
    OK(cw_close(context));
    EXPECT(link->pending == 0);
}

static void stay(void) {
    open_rank();
    struct link *link = meet(LEAVER, ALL_DEEDS);
    WORK_UNTIL(link->failure);
    EXPECT_STATUS(link->failure, CW_ERROR_PEER_CLOSED);
    EXPECT(link->received > 0 && link->received == (uint64_t)board->seats[LEAVER].note);
    expect_refusals(link);
    OK(cw_close(context));
}

int main(void) {
    start(LEAVER, leave);
    start(STAYER, stay);
    finish();
}
