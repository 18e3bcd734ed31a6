// Loads the real libfabric, and forwards the calls that the layer has nothing to say about.

#include "library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "demands.h"

struct library library;

static void *handle;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *find(const char *name, const char *version) {
    void *symbol = dlvsym(handle, name, version);
    if (!symbol) fail("%s", dlerror());
    return symbol;
}

#define REAL(name, version) ((typeof(name) *)find(#name, "FABRIC_" version))

// It is loaded with the layer, so that whatever its loading does happens when the user expects it.
__attribute__((constructor)) static void load(void) {
    demands_read();
    compute_carelessly();
    handle = dlopen(getenv("STRICT_LIBRARY") ?: "libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!handle) fail("%s", dlerror());
    library = (struct library){REAL(fi_getinfo, "1.3"), REAL(fi_fabric, "1.1")};
}

pthread_mutex_t *lock(void) {
    pthread_mutex_lock(&mutex);
    return &mutex;
}

void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

void compute_carelessly(void) {
    static volatile double zero, result UNUSED;
    if (demands.float_exceptions) result = 1 / zero * zero;
}

void close_real(struct fid *real, const char *kind) {
    int status = fi_close(real);
    REQUIRE(!status, "fi_close", "%s cannot be closed: %s", kind, fi_strerror(-status));
}

uint32_t fi_version(void) { return REAL(fi_version, "1.0")(); }

const char *fi_strerror(int error) { return REAL(fi_strerror, "1.0")(error); }

char *fi_tostr(const void *data, enum fi_type type) { return REAL(fi_tostr, "1.0")(data, type); }

char *fi_tostr_r(char *text, size_t len, const void *data, enum fi_type type) {
    return REAL(fi_tostr_r, "1.4")(text, len, data, type);
}

void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo, "1.3")(info); }

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo, "1.3")(info); }

int fi_open(uint32_t version, const char *name, void *attr, size_t len, uint64_t flags, struct fid **fid,
            void *context) {
    return REAL(fi_open, "1.5")(version, name, attr, len, flags, fid, context);
}
