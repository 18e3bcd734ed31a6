// The life of a module and of its groups. A communicator that runs no collective has no group, and connects to nobody.

#include "module.h"

#include <ompi/mca/coll/base/coll_base_util.h>
#include <stdlib.h>
#include <string.h>

#include "common/failure.h"
#include "common/peers.h"

static void construct(coll_module_t *module) {
    memset(&module->sequences, 0, sizeof module->sequences);
    memset(&module->next, 0, sizeof module->next);
}

// A non-blocking collective outlasts its group.
static void destruct(coll_module_t *module) {
    for (int kind = 0; kind < SEQUENCES; kind++) {
        if (module->sequences[kind].group) cw_group_free(context, module->sequences[kind].group);
        free(module->sequences[kind].extents);
    }
#define RELEASE(name)                                                                                        \
    if (module->next.name##_module) OBJ_RELEASE(module->next.name##_module);
    EACH_REDUCTION(RELEASE)
}

static OBJ_CLASS_INSTANCE(coll_module_t, mca_coll_base_module_t, construct, destruct);

// Where 4.1's han gives up on a reduction, it calls the communicator's again, which would be this module's for ever.
static bool reduces_with_han(ompi_communicator_t *comm) {
    const mca_coll_base_comm_coll_t *table = comm->c_coll;
    mca_coll_base_avail_coll_t *other;
    OPAL_LIST_FOREACH(other, table->module_list, mca_coll_base_avail_coll_t) {
        if (other->ac_module == table->coll_allreduce_module) return !strcmp(other->ac_component_name, "han");
    }
    return false;
}

// Modules are enabled from the lowest priority up, so the communicator has the best of the others by now.
static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm) {
    coll_module_t *module = (coll_module_t *)base;
    if (OPAL_MAJOR_VERSION == 4 && reduces_with_han(comm)) return OMPI_ERR_NOT_SUPPORTED;
#define KEEP(name)                                                                                           \
    if (!comm->c_coll->coll_##name) return OMPI_ERR_NOT_FOUND;                                               \
    module->next.name = comm->c_coll->coll_##name;                                                           \
    module->next.name##_module = comm->c_coll->coll_##name##_module;                                         \
    OBJ_RETAIN(module->next.name##_module);
    EACH_REDUCTION(KEEP)
    return OMPI_SUCCESS;
}

mca_coll_base_module_t *coll_module_create(void) {
    coll_module_t *module = OBJ_NEW(coll_module_t);
    if (!module) return NULL;
    module->base.coll_module_enable = enable;
    collectives_install(&module->base);
    return &module->base;
}

// An identity is used again only once every rank has freed the communicator that had it, so ranks make the groups that
// share one in the same order.
void coll_module_open(coll_module_t *module, sequence_kind_t kind, ompi_communicator_t *comm) {
    sequence_t *sequence = &module->sequences[kind];
    size_t size = (size_t)ompi_comm_size(comm);
    cw_peer *members = malloc(size * sizeof *members);
    sequence->extents = malloc(2 * size * sizeof *sequence->extents);
    if (!members || !sequence->extents) failure_exit("cannot start a collective: out of memory");

    for (size_t rank = 0; rank < size; rank++)
        members[rank] = peers_find(&ompi_comm_peer_lookup(comm, (int)rank)->super);
    uint64_t id = series_identity_of(comm) * SEQUENCES + kind;
    if (cw_group_create(context, members, size, id, &sequence->group) != CW_OK)
        failure_exit("cannot start a collective: %s", cw_last_error());
    free(members);
}
