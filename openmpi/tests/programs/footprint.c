// Prints what the component has added to its process, once it has talked to every rank.

#include <netinet/in.h>
#include <string.h>

#include "check.h"

// Open MPI's own: it is not 0 once its memory hooks are in place.
int opal_mem_hooks_support_level(void) __attribute__((weak));

// PMIx has a connection to the launcher, and listens for none.
static int ports(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        struct sockaddr_storage own, other;
        if (getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own})) continue;
        int unconnected = getpeername(descriptor, (struct sockaddr *)&other, &(socklen_t){sizeof other}) != 0;
        count += (own.ss_family == AF_INET || own.ss_family == AF_INET6) && unconnected;
    }
    return count;
}

static int has_mapped(const char *library) {
    char line[4096];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) found |= strstr(line, library) != NULL;
    fclose(maps);
    return found;
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int peer = 0; peer < ranks; peer++) exchange(MPI_COMM_WORLD, peer, 0);
    printf("ports=%d hooks=%d libfabric=%d\n", !!ports(), !!opal_mem_hooks_support_level(),
           has_mapped("libfabric"));
    MPI_Finalize();
}
