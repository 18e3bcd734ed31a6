// What the programs that test collectives share: the component's counters, which show who ran a collective.

#include "check.h"

// Reads a performance variable, through a `handle` that starts as null.
static inline unsigned long long read_variable(const char *name, int class, MPI_T_pvar_handle *handle) {
    static MPI_T_pvar_session session;
    int index, count, level;
    // Open MPI takes this level for that of MPI too.
    MPI_Query_thread(&level);
    if (!session) CHECK(!MPI_T_init_thread(level, &level) && !MPI_T_pvar_session_create(&session));
    if (!*handle) {
        CHECK(!MPI_T_pvar_get_index(name, class, &index));
        CHECK(!MPI_T_pvar_handle_alloc(session, index, NULL, handle, &count));
    }
    unsigned long long value;
    CHECK(!MPI_T_pvar_read(session, *handle, &value));
    return value;
}

static inline unsigned long long groups(void) {
    static MPI_T_pvar_handle handle;
    return read_variable("coll_corewire_groups", MPI_T_PVAR_CLASS_LEVEL, &handle);
}

// It counts from the first call.
static inline unsigned long long chunks(void) {
    static MPI_T_pvar_handle handle;
    return read_variable("coll_corewire_chunks", MPI_T_PVAR_CLASS_COUNTER, &handle);
}

static inline void start_counting(int thread_level) {
    start(thread_level);
    CHECK(chunks() == 0);
}

static inline int finish_counting(void) {
    MPI_T_finalize();
    return MPI_Finalize();
}

// Whether any rank has sent a message for one of corewire's collectives since the last call, which every rank makes.
static inline int ran_on_corewire(void) {
    static unsigned long long before;
    unsigned long long now = chunks();
    int has_sent = now > before, anyone_has;
    before = now;
    // The component leaves this one to Open MPI.
    MPI_Request request;
    MPI_Iallreduce(&has_sent, &anyone_has, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return anyone_has;
}

// Makes the blocking call, or else the non-blocking one and a wait. It gives the error code.
#define EITHER(blocks, Blocking, Nonblocking, ...)                                                           \
    ({                                                                                                       \
        MPI_Request request_;                                                                                \
        (blocks) ? MPI_##Blocking(__VA_ARGS__)                                                               \
                 : MPI_##Nonblocking(__VA_ARGS__, &request_) ?: MPI_Wait(&request_, MPI_STATUS_IGNORE);      \
    })

static inline void check_sum_of_ranks(MPI_Comm comm, int blocks) {
    int own, size, sum;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    EITHER(blocks, Allreduce, Iallreduce, &own, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == size * (size - 1) / 2);
}
