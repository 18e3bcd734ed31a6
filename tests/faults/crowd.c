// Every pair of up to 64 ranks exchanges a small letter and a large one.

#include "letters.h"

int main(void) {
    OK(cw_join(NULL, 0, &context));
    rank = cw_rank(context);
    ranks = cw_size(context);
    OK(cw_on_message(context, LETTER, read_letter, NULL));
    for (cw_peer step = 1; step < ranks; step++) {
        send_letter((rank + step) % ranks, 100);
        send_letter((rank + step) % ranks, 40000);
    }
    await_letters(2 * (ranks - 1));
    leave_job();
}
