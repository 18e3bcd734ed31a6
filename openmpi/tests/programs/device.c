// Open MPI 5.0 only: messages, puts and gets with buffers on a fake GPU, which the CPU cannot touch.

#include <opal_config.h>

#include <opal/mca/accelerator/accelerator.h>
#include <string.h>
#include <sys/mman.h>

#include "check.h"

enum { LONGEST = 3 << 20 };

// Its contents are in `backing`.
static uint8_t *device, backing[LONGEST];

static int is_on_device(const void *address) { return (uintptr_t)address - (uintptr_t)device < LONGEST; }

static void *contents_of(const void *address) {
    return is_on_device(address) ? backing + ((const uint8_t *)address - device) : (void *)address;
}

static int check_address(const void *address, int *number, uint64_t *flags) {
    *number = is_on_device(address) ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = 0;
    return is_on_device(address);
}

static int copy(int to_number, int from_number, void *to, const void *from, size_t length,
                opal_accelerator_transfer_type_t type) {
    (void)to_number, (void)from_number, (void)type;
    memmove(contents_of(to), contents_of(from), length);
    return 0;
}

static void receive_on_device(uint8_t *host, int length, int room) {
    memset(backing, 0, LONGEST);
    if (rank == 0) {
        MPI_Send(fill(host, length, length), length, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        int error = MPI_Recv(device, room, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK((error == MPI_SUCCESS) == (room == length) && holds(backing, room, length));
        for (int at = room; at < length; at++) CHECK(backing[at] == 0);
    }
}

static void send_from_device(uint8_t *host, int length) {
    if (rank == 0) {
        fill(backing, length, 7);
        MPI_Send(device, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(host, length, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(host, length, 7));
    }
}

static void put_and_get_from_device(MPI_Win window, int length) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, !rank, 0, window);
    fill(backing, length, rank + length);
    MPI_Put(device, length, MPI_BYTE, !rank, 0, length, MPI_BYTE, window);
    MPI_Win_flush(!rank, window);
    memset(backing, 0, length);
    MPI_Get(device, length, MPI_BYTE, !rank, 0, length, MPI_BYTE, window);
    MPI_Win_flush(!rank, window);
    CHECK(holds(backing, length, rank + length));
    MPI_Win_unlock(!rank, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    static const int lengths[] = {8, 100000, 300000, LONGEST};
    static uint8_t host[LONGEST];
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    device = mmap(NULL, LONGEST, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(device != MAP_FAILED);
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = opal_accelerator.mem_move = copy;

    MPI_Win window;
    MPI_Win_create(host, LONGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int i = 0; i < COUNT(lengths); i++) {
        receive_on_device(host, lengths[i], lengths[i]);
        receive_on_device(host, lengths[i], lengths[i] / 2);
        // ob1 would call parts of the GPU that are not faked.
        if (has_pml()) send_from_device(host, lengths[i]);
        MPI_Barrier(MPI_COMM_WORLD);
        put_and_get_from_device(window, lengths[i]);
    }
    MPI_Win_free(&window);
    MPI_Finalize();
}
