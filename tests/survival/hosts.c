// As one of two ranks on different hosts, where no kernel can say whether the other lives. The argument is what
// happens once the two have talked:
//
//   busy, idle   each prints a line, and the caller cuts the link, with traffic on it or none
//   orphan       rank 1 forks a child that stays, and ends without a close

#define _GNU_SOURCE

#include "traffic.h"

static struct link *join(void) {
    cw_region regions[2];
    const size_t lengths[2] = {sizeof *regions, sizeof *regions};
    OK(cw_join(NULL, 0, &context));
    rank = cw_rank(context);
    struct link *link = open_link(1 - rank, 1 - rank, (cw_region){0}, ALL_DEEDS);
    regions[rank] = adopt(context);
    OK(cw_allgatherv(context, NULL, 2, &regions[rank], sizeof *regions, lengths, regions));
    link->region = regions[1 - rank];
    return link;
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    struct link *link = join();
    prove_alive(link, 50);
    if (strcmp(arguments[1], "busy")) part(link);
    int is_orphan = !strcmp(arguments[1], "orphan");
    // A rank that ends as it leaves the barrier may fail it for the other.
    EXPECT(cw_barrier(context) == CW_OK || (is_orphan && rank == 0));
    if (is_orphan && rank == 1) {
        pid_t child = fork();
        EXPECT(child >= 0);
        // The child ends with its host, and must not keep the caller reading until then.
        fclose(stdout);
        while (child == 0) pause();
        _exit(EXIT_SUCCESS);
    }
    puts("talking");
    fflush(stdout);
    int64_t start = now();
    WORK_UNTIL(link->failure);
    fprintf(stderr, "%s after %lld ms: %s\n", cw_status_name(link->failure), (long long)(now() - start) / MILLISECOND,
            link->cause);
    EXPECT_STATUS(link->failure, CW_ERROR_PEER_DIED);
    expect_refusals(link);
    OK(cw_close(context));
}
