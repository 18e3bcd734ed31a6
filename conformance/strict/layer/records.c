// Records are symbolic links in STRICT_DIRECTORY, since one call makes or reads a link, whole:
//
//   strict-PID-DOMAIN/KEY -> "BASE LEN ACCESS FREED"
//   strict-at-ADDRESS     -> strict-PID-DOMAIN

#include "records.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ADDRESS_MAX = 256, NAME_LEN = 96 };

struct path {
    char text[PATH_MAX];
};

struct name {
    char text[NAME_LEN];
};

static const char *directory(void) { return getenv("STRICT_DIRECTORY"); }

static struct path path_of(struct name name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", directory(), name.text);
    return path;
}

static struct path record_path(struct name folder, uint64_t key) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s/%" PRIx64, directory(), folder.text, key);
    return path;
}

static struct name domain_name(const struct domain *domain) {
    struct name name;
    snprintf(name.text, sizeof name.text, "strict-%d-%u", getpid(), domain->number);
    return name;
}

// An address may be too long for a file's name, so it is hashed. Providers differ on how they pad it.
static struct name address_name(const unsigned char address[ADDRESS_MAX]) {
    uint64_t hash = 0;
    for (size_t i = 0; i < ADDRESS_MAX; i++) hash = (hash ^ address[i]) * 0x100000001b3;
    struct name name;
    snprintf(name.text, sizeof name.text, "strict-at-%" PRIx64, hash);
    return name;
}

static void link_to(const struct domain *domain, struct path path, const char *text) {
    struct name folder = domain_name(domain);
    // No key is all ones, so that name is free for the draft.
    struct path draft = record_path(folder, FI_KEY_NOTAVAIL);
    if ((mkdir(path_of(folder).text, 0700) && errno != EEXIST) || symlink(text, draft.text) ||
        rename(draft.text, path.text))
        fail("cannot make %s: %s", path.text, strerror(errno));
}

void records_announce(struct endpoint *endpoint) {
    if (!directory()) return;
    unsigned char address[ADDRESS_MAX] = {0};
    int status = fi_getname(&endpoint->real->fid, address, &(size_t){sizeof address});
    if (status) fail("cannot name an endpoint: %s", fi_strerror(-status));
    link_to(endpoint->domain, path_of(address_name(address)), domain_name(endpoint->domain).text);
}

void record_publish(const struct domain *domain, uint64_t key, struct record record) {
    if (!directory()) return;
    char text[NAME_LEN];
    snprintf(text, sizeof text, "%" PRIx64 " %" PRIx64 " %" PRIx64 " %d", record.base, record.len,
             record.access, record.freed);
    link_to(domain, record_path(domain_name(domain), key), text);
}

void record_withdraw(const struct domain *domain, uint64_t key) {
    if (directory()) unlink(record_path(domain_name(domain), key).text);
}

bool record_find(const struct endpoint *endpoint, fi_addr_t peer, uint64_t key, struct record *record) {
    if (!directory()) fail("one-sided operations need STRICT_DIRECTORY");
    unsigned char address[ADDRESS_MAX] = {0};
    int status = fi_av_lookup(endpoint->av, peer, address, &(size_t){sizeof address});
    REQUIRE(!status, "fi_av", "peer %" PRIu64 " is not in the address vector", peer);

    struct name folder = address_name(address);
    char text[NAME_LEN] = {0};
    if (readlink(record_path(folder, key).text, text, sizeof text - 1) < 0) {
        if (access(path_of(folder).text, F_OK)) fail("peer %" PRIu64 " is not in %s", peer, directory());
        return false;
    }
    char *rest = text;
    record->base = strtoull(rest, &rest, 16);
    record->len = strtoull(rest, &rest, 16);
    record->access = strtoull(rest, &rest, 16);
    record->freed = strtoull(rest, &rest, 16);
    return true;
}
