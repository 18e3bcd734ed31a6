// The entry points: each says what MPI's arguments mean to the library. The non-blocking form does the work, and the
// blocking one is that with no request.

#include "operation.h"

#define ENTRY static inline __attribute__((always_inline)) int

#define RUN(...) operation_run((operation_t){__VA_ARGS__}, comm, request, module)

static inline buffer_t one_part(const void *address, int count, MPI_Datatype type) {
    return (buffer_t){address, type, .parts = address != MPI_IN_PLACE, .count = count};
}

static inline buffer_t equal_parts(const void *address, int count, MPI_Datatype type, MPI_Comm comm) {
    return (buffer_t){address, type, .parts = address == MPI_IN_PLACE ? 0 : ompi_comm_size(comm), .count = count};
}

static inline buffer_t varying_parts(const void *address, const int *counts, const int *displacements,
                                     MPI_Datatype type, MPI_Comm comm) {
    if (address == MPI_IN_PLACE) return (buffer_t){.address = address};
    return (buffer_t){address, type, ompi_comm_size(comm), 0, counts, displacements};
}

// The buffer of a rank that has a use for it. On any other it may be anything.
static inline buffer_t only_if(bool is_used, buffer_t buffer) {
    return (buffer_t){is_used ? buffer.address : NULL, buffer.type, is_used ? buffer.parts : 0, buffer.count,
                      is_used ? buffer.counts : NULL, buffer.displacements};
}

static inline bool is_root(int root, MPI_Comm comm) { return ompi_comm_rank(comm) == root; }

// For counts that all ranks have. If they are 0, Open MPI has returned by now on some.
static bool is_empty(buffer_t buffer) {
    for (int part = 0; part < buffer.parts; part++) {
        if (buffer.counts[part]) return buffer.type->super.size == 0;
    }
    return true;
}

ENTRY ibarrier(MPI_Comm comm, MPI_Request *request, mca_coll_base_module_t *module) {
    return RUN(.kind = CW_BARRIER);
}

ENTRY ibcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm, MPI_Request *request,
             mca_coll_base_module_t *module) {
    if (is_root(root, comm))
        return RUN(CW_BROADCAST, root, .input = one_part(data, count, type), .output.address = MPI_IN_PLACE);
    return RUN(CW_BROADCAST, root, .output = one_part(data, count, type));
}

ENTRY igather(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
              MPI_Datatype to_type, int root, MPI_Comm comm, MPI_Request *request, mca_coll_base_module_t *module) {
    return RUN(CW_GATHER, root, .input = one_part(from, from_count, from_type),
               .output = only_if(is_root(root, comm), equal_parts(to, to_count, to_type, comm)));
}

ENTRY igatherv(const void *from, int from_count, MPI_Datatype from_type, void *to, const int *to_counts,
               const int *to_places, MPI_Datatype to_type, int root, MPI_Comm comm, MPI_Request *request,
               mca_coll_base_module_t *module) {
    return RUN(CW_GATHER + CW_VARYING, root, .input = one_part(from, from_count, from_type),
               .output = only_if(is_root(root, comm), varying_parts(to, to_counts, to_places, to_type, comm)));
}

ENTRY iscatter(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
               MPI_Datatype to_type, int root, MPI_Comm comm, MPI_Request *request, mca_coll_base_module_t *module) {
    return RUN(CW_SCATTER, root, .input = only_if(is_root(root, comm), equal_parts(from, from_count, from_type, comm)),
               .output = one_part(to, to_count, to_type));
}

ENTRY iscatterv(const void *from, const int *from_counts, const int *from_places, MPI_Datatype from_type, void *to,
                int to_count, MPI_Datatype to_type, int root, MPI_Comm comm, MPI_Request *request,
                mca_coll_base_module_t *module) {
    return RUN(CW_SCATTER + CW_VARYING, root,
               .input = only_if(is_root(root, comm), varying_parts(from, from_counts, from_places, from_type, comm)),
               .output = one_part(to, to_count, to_type));
}

ENTRY iallgather(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                 MPI_Datatype to_type, MPI_Comm comm, MPI_Request *request, mca_coll_base_module_t *module) {
    return RUN(CW_ALLGATHER, .input = one_part(from, from_count, from_type),
               .output = equal_parts(to, to_count, to_type, comm));
}

ENTRY iallgatherv(const void *from, int from_count, MPI_Datatype from_type, void *to, const int *to_counts,
                  const int *to_places, MPI_Datatype to_type, MPI_Comm comm, MPI_Request *request,
                  mca_coll_base_module_t *module) {
    buffer_t output = varying_parts(to, to_counts, to_places, to_type, comm);
    if (is_empty(output)) return operation_skip(request);
    return RUN(CW_ALLGATHER + CW_VARYING, .input = one_part(from, from_count, from_type), .output = output);
}

ENTRY ialltoall(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                MPI_Datatype to_type, MPI_Comm comm, MPI_Request *request, mca_coll_base_module_t *module) {
    return RUN(CW_ALLTOALL, .input = equal_parts(from, from_count, from_type, comm),
               .output = equal_parts(to, to_count, to_type, comm));
}

ENTRY ialltoallv(const void *from, const int *from_counts, const int *from_places, MPI_Datatype from_type, void *to,
                 const int *to_counts, const int *to_places, MPI_Datatype to_type, MPI_Comm comm,
                 MPI_Request *request, mca_coll_base_module_t *module) {
    return RUN(CW_ALLTOALL + CW_VARYING, .input = varying_parts(from, from_counts, from_places, from_type, comm),
               .output = varying_parts(to, to_counts, to_places, to_type, comm));
}

// Leaves a reduction to the module that had it before. The arguments are those up to the communicator.
#define PASS_ON(name, ...)                                                                                   \
    (request ? NEXT.i##name(__VA_ARGS__, request, NEXT.i##name##_module) : NEXT.name(__VA_ARGS__, NEXT.name##_module))
#define NEXT ((coll_module_t *)module)->next

ENTRY ireduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm,
              MPI_Request *request, mca_coll_base_module_t *module) {
    reduction_t reduction = reduction_of(op, type);
    if (!reduction.operation) return PASS_ON(reduce, from, to, count, type, op, root, comm);
    return RUN(CW_REDUCE, root, one_part(from, count, type), only_if(is_root(root, comm), one_part(to, count, type)),
               reduction);
}

// Open MPI agrees on a new communicator's id with these. For MPI_Comm_idup it starts them during progress, so the ranks
// would not agree on their place among the program's own.
static inline bool may_be_open_mpis(int count, MPI_Datatype type, MPI_Op op) {
    return count == 1 && type->id == MPI_INT->id && (op == MPI_MIN || op == MPI_MAX);
}

ENTRY iallreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                 MPI_Request *request, mca_coll_base_module_t *module) {
    reduction_t reduction = reduction_of(op, type);
    if (!reduction.operation || (request && may_be_open_mpis(count, type, op)))
        return PASS_ON(allreduce, from, to, count, type, op, comm);
    return RUN(CW_ALLREDUCE, .input = one_part(from, count, type), one_part(to, count, type), reduction);
}

ENTRY ireduce_scatter(const void *from, void *to, const int *counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                      MPI_Request *request, mca_coll_base_module_t *module) {
    reduction_t reduction = reduction_of(op, type);
    if (!reduction.operation) return PASS_ON(reduce_scatter, from, to, counts, type, op, comm);
    buffer_t output = from == MPI_IN_PLACE ? varying_parts(to, counts, NULL, type, comm)
                                           : one_part(to, counts[ompi_comm_rank(comm)], type);
    return RUN(CW_REDUCE_SCATTER + CW_VARYING, .input = varying_parts(from, counts, NULL, type, comm), output,
               reduction);
}

ENTRY ireduce_scatter_block(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                            MPI_Request *request, mca_coll_base_module_t *module) {
    reduction_t reduction = reduction_of(op, type);
    if (!reduction.operation) return PASS_ON(reduce_scatter_block, from, to, count, type, op, comm);
    buffer_t output = from == MPI_IN_PLACE ? equal_parts(to, count, type, comm) : one_part(to, count, type);
    return RUN(CW_REDUCE_SCATTER, .input = equal_parts(from, count, type, comm), output, reduction);
}

static int barrier(MPI_Comm comm, mca_coll_base_module_t *module) { return ibarrier(comm, NULL, module); }

static int bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm, mca_coll_base_module_t *module) {
    return ibcast(data, count, type, root, comm, NULL, module);
}

static int gather(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                  MPI_Datatype to_type, int root, MPI_Comm comm, mca_coll_base_module_t *module) {
    return igather(from, from_count, from_type, to, to_count, to_type, root, comm, NULL, module);
}

static int gatherv(const void *from, int from_count, MPI_Datatype from_type, void *to, const int *to_counts,
                   const int *to_places, MPI_Datatype to_type, int root, MPI_Comm comm,
                   mca_coll_base_module_t *module) {
    return igatherv(from, from_count, from_type, to, to_counts, to_places, to_type, root, comm, NULL, module);
}

static int scatter(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                   MPI_Datatype to_type, int root, MPI_Comm comm, mca_coll_base_module_t *module) {
    return iscatter(from, from_count, from_type, to, to_count, to_type, root, comm, NULL, module);
}

static int scatterv(const void *from, const int *from_counts, const int *from_places, MPI_Datatype from_type,
                    void *to, int to_count, MPI_Datatype to_type, int root, MPI_Comm comm,
                    mca_coll_base_module_t *module) {
    return iscatterv(from, from_counts, from_places, from_type, to, to_count, to_type, root, comm, NULL, module);
}

static int allgather(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                     MPI_Datatype to_type, MPI_Comm comm, mca_coll_base_module_t *module) {
    return iallgather(from, from_count, from_type, to, to_count, to_type, comm, NULL, module);
}

static int allgatherv(const void *from, int from_count, MPI_Datatype from_type, void *to, const int *to_counts,
                      const int *to_places, MPI_Datatype to_type, MPI_Comm comm, mca_coll_base_module_t *module) {
    return iallgatherv(from, from_count, from_type, to, to_counts, to_places, to_type, comm, NULL, module);
}

static int alltoall(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                    MPI_Datatype to_type, MPI_Comm comm, mca_coll_base_module_t *module) {
    return ialltoall(from, from_count, from_type, to, to_count, to_type, comm, NULL, module);
}

static int alltoallv(const void *from, const int *from_counts, const int *from_places, MPI_Datatype from_type,
                     void *to, const int *to_counts, const int *to_places, MPI_Datatype to_type, MPI_Comm comm,
                     mca_coll_base_module_t *module) {
    return ialltoallv(from, from_counts, from_places, from_type, to, to_counts, to_places, to_type, comm, NULL,
                      module);
}

static int reduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm,
                  mca_coll_base_module_t *module) {
    return ireduce(from, to, count, type, op, root, comm, NULL, module);
}

static int allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                     mca_coll_base_module_t *module) {
    return iallreduce(from, to, count, type, op, comm, NULL, module);
}

static int reduce_scatter(const void *from, void *to, const int *counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                          mca_coll_base_module_t *module) {
    return ireduce_scatter(from, to, counts, type, op, comm, NULL, module);
}

static int reduce_scatter_block(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                mca_coll_base_module_t *module) {
    return ireduce_scatter_block(from, to, count, type, op, comm, NULL, module);
}

void collectives_install(mca_coll_base_module_t *module) {
#define INSTALL(name) (module->coll_##name = name, module->coll_i##name = i##name)
    INSTALL(barrier);
    INSTALL(bcast);
    INSTALL(gather);
    INSTALL(gatherv);
    INSTALL(scatter);
    INSTALL(scatterv);
    INSTALL(allgather);
    INSTALL(allgatherv);
    INSTALL(alltoall);
    INSTALL(alltoallv);
    INSTALL(reduce);
    INSTALL(allreduce);
    INSTALL(reduce_scatter);
    INSTALL(reduce_scatter_block);
}
