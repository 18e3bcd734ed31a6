// Passes on each unmapping that Open MPI's hooks see.

#include "hooks.h"

#include "context.h"

#include <opal/mca/memory/base/base.h>
#include <opal/memoryhooks/memory.h>

// Each series declares it in a different header.
extern int opal_leave_pinned;

static bool connected;

// It may be called from inside malloc, on any thread.
static void on_release(void *start, size_t length, void *arg UNUSED, bool from_allocator UNUSED) {
    cw_memory_released(start, length);
}

bool hooks_connect(void) {
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    // Opening the framework patches the C library, which `mpi_leave_pinned=0` forbids.
    if (!opal_leave_pinned || mca_base_framework_open(&opal_memory_base_framework, 0) != OPAL_SUCCESS)
        return false;
    connected = (opal_mem_hooks_support_level() & needed) == needed &&
                opal_mem_hooks_register_release(on_release, NULL) == OPAL_SUCCESS;
    if (!connected) mca_base_framework_close(&opal_memory_base_framework);
    return connected;
}

void hooks_disconnect(void) {
    if (!connected) return;
    connected = false;
    opal_mem_hooks_unregister_release(on_release);
    mca_base_framework_close(&opal_memory_base_framework);
}
