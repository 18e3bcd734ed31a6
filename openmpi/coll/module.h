// The module of one communicator. Each entry point is one of Open MPI's coll interface, which ompi/mca/coll/coll.h
// specifies.

#ifndef COREWIRE_COLL_MODULE_H
#define COREWIRE_COLL_MODULE_H

#include "common/context.h"

#include <ompi/mca/coll/coll.h>

// Applies `DO` to the name of each collective that the module may leave to another.
#define EACH_REDUCTION(DO)                                                                                   \
    DO(reduce) DO(allreduce) DO(reduce_scatter) DO(reduce_scatter_block)                                     \
    DO(ireduce) DO(iallreduce) DO(ireduce_scatter) DO(ireduce_scatter_block)

// Collectives that every rank starts in one order.
typedef struct {
    // 0 until the first.
    cw_group group;
    // Two for each rank, for a collective whose parts vary.
    cw_extent *extents;
} sequence_t;

// MPI_Comm_idup starts non-blocking collectives during progress, so ranks do not agree on their order among the
// blocking ones.
typedef enum { BLOCKING, NONBLOCKING, SEQUENCES } sequence_kind_t;

typedef struct {
    union {
        mca_coll_base_module_t base;
        // The struct has grown within a series, and the component may run in a later release than it was built for.
        char room[sizeof(mca_coll_base_module_t) + 8 * sizeof(void *)];
    };
    sequence_t sequences[SEQUENCES];
    // The entry points that this module has replaced.
    struct {
#define DECLARE(name)                                                                                        \
    __typeof__(((mca_coll_base_module_t *)0)->coll_##name) name;                                             \
    mca_coll_base_module_t *name##_module;
        EACH_REDUCTION(DECLARE)
#undef DECLARE
    } next;
} coll_module_t;

// module.c
mca_coll_base_module_t *coll_module_create(void);
__attribute__((cold)) void coll_module_open(coll_module_t *module, sequence_kind_t kind, ompi_communicator_t *comm);

// collectives.c
void collectives_install(mca_coll_base_module_t *module);

#endif
