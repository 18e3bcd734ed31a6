// Receives into buffers that are too short, by every protocol. Nothing but the buffer may change.

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { LONGEST = 3 << 20, UNTOUCHED = 0xa5, LEAD = 24, STREAM = 3 };

enum layout { BYTES, ONE_BLOCK_AFTER_A_GAP, EVERY_OTHER_BYTE, LAYOUTS };
enum order { POSTED_FIRST, PROBED_FIRST, PERSISTENT, ORDERS };

static uint8_t *message;

// A type and a count that hold `room` bytes.
static MPI_Datatype type_of(enum layout layout, int room, int *count) {
    MPI_Datatype type;
    *count = layout == BYTES ? room : 1;
    if (layout == BYTES) MPI_Type_dup(MPI_BYTE, &type);
    if (layout == ONE_BLOCK_AFTER_A_GAP) MPI_Type_indexed(1, &room, &(int){LEAD}, MPI_BYTE, &type);
    if (layout == EVERY_OTHER_BYTE) MPI_Type_vector(room, 1, 2, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

static size_t place_of(enum layout layout, size_t index) {
    return layout == EVERY_OTHER_BYTE ? 2 * index : layout == BYTES ? index : LEAD + index;
}

static int receive(enum order order, void *buffer, int count, MPI_Datatype type) {
    MPI_Request request;
    if (order == PROBED_FIRST) {
        MPI_Message matched;
        MPI_Mprobe(0, 0, MPI_COMM_WORLD, &matched, MPI_STATUS_IGNORE);
        MPI_Imrecv(buffer, count, type, &matched, &request);
    } else if (order == PERSISTENT) {
        MPI_Recv_init(buffer, count, type, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Start(&request);
    } else {
        return MPI_Recv(buffer, count, type, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    int error = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    return error;
}

// The buffer ends within a page of memory that cannot be touched, or pinned.
static void receive_cut(enum order order, enum layout layout, int room, int length) {
    size_t page = sysconf(_SC_PAGESIZE), span = (place_of(layout, room) / page + 1) * page;
    uint8_t *buffer = mmap(NULL, span + LONGEST, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED && !mprotect(buffer, span, PROT_READ | PROT_WRITE));
    memset(buffer, UNTOUCHED, span);

    int count, kind;
    MPI_Datatype type = type_of(layout, room, &count);
    MPI_Error_class(receive(order, buffer, count, type), &kind);
    CHECK(kind == (room < length ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
    MPI_Type_free(&type);

    for (int at = 0; at < room; at++) {
        CHECK(buffer[place_of(layout, at)] == message[at]);
        buffer[place_of(layout, at)] = UNTOUCHED;
    }
    for (size_t at = 0; at < span; at++) CHECK(buffer[at] == UNTOUCHED);
    munmap(buffer, span + LONGEST);
}

// Several are under way at once.
static void cut_a_stream(enum layout layout, int room, int length) {
    MPI_Request requests[STREAM];
    for (int i = 0; i < STREAM; i++) {
        if (rank == 0) MPI_Isend(message, length, MPI_BYTE, ranks - 1, 0, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < STREAM; i++) {
        if (rank == ranks - 1) receive_cut((i + room) % ORDERS, layout, room, length);
    }
    if (rank == 0) MPI_Waitall(STREAM, requests, MPI_STATUSES_IGNORE);
}

int main(void) {
    static const int lengths[] = {8, 5000, 40000, 100000, 300000, LONGEST};
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    // 4.1 raises the error of a matched receive here.
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    message = fill(malloc(LONGEST), LONGEST, 1);
    for (int i = 0; i < COUNT(lengths); i++) {
        const int length = lengths[i], rooms[] = {0, 1, length / 2, length - 1, length};
        for (int j = 0; j < COUNT(rooms); j++) {
            for (enum layout layout = BYTES; layout < LAYOUTS; layout++)
                cut_a_stream(layout, rooms[j], length);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
