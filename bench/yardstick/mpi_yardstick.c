/* The same work for any MPI library on two ranks, with the data checked.
 * Build: mpicc -O2 -o mpi_yardstick mpi_yardstick.c
 * mpi_slices.h has the arguments. */
#include "mpi_slices.h"

enum { WINDOW = 64, MAX_BYTES = 16 << 20 };

static int bytes, in_flight;
static uint64_t *out, *in, *window_memory, stamp;
static MPI_Win window;

static void send_to_peer(void *p, int n) { MPI_Send(p, n, MPI_BYTE, !me, 0, MPI_COMM_WORLD); }

static void receive(void *p, int n) { MPI_Recv(p, n, MPI_BYTE, !me, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void pingpong(long n) {
    while (n--) {
        out[0] = out[bytes / 8 - 1] = ++stamp;
        if (!me) send_to_peer(out, bytes);
        receive(in, bytes);
        need(in[0] == stamp && in[bytes / 8 - 1] == stamp, "pingpong");
        if (me) send_to_peer(out, bytes);
    }
}

/* As an application does it: the sender writes every line of the message, the receiver reads every line. */
static void fresh_pingpong(long n) {
    while (n--) {
        stamp++;
        for (int sender = 0; sender < 2; sender++)
            if (me == sender) {
                for (int i = 0; i < bytes / 8; i += 8) out[i] = stamp;
                send_to_peer(out, bytes);
            } else {
                uint64_t bad = 0;
                receive(in, bytes);
                for (int i = 0; i < bytes / 8; i += 8) bad |= in[i] ^ stamp;
                need(!bad, "fresh");
            }
    }
}

/* A window of messages in flight from one unchanged buffer, as the OSU benchmarks do it. */
static void stream(long n) {
    MPI_Request requests[WINDOW];
    while (n--) {
        out[0] = ++stamp;
        for (int i = 0; i < in_flight; i++)
            if (me)
                MPI_Irecv(in, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
            else
                MPI_Isend(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Waitall(in_flight, requests, MPI_STATUSES_IGNORE);
        if (me) {
            need(in[0] == stamp, "stream");
            send_to_peer(0, 0);
        } else
            receive(0, 0);
    }
}

/* The sender makes no call until the message has arrived, or for 50 ms if the library needs it to. */
static void busy_receive(long n) {
    while (n--) {
        stamp++;
        if (me) {
            MPI_Request request;
            out[0] = out[bytes / 8 - 1] = stamp;
            MPI_Isend(out, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
            for (double end = now() + 50e6; GET(probe->cue.v) != stamp && now() < end;) {
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            receive(in, bytes);
            need(in[0] == stamp && in[bytes / 8 - 1] == stamp, "busy_receive");
            SET(probe->cue.v, stamp);
        }
    }
}

static void put(long n) {
    while (!me && n--) {
        MPI_Put(out, bytes, MPI_BYTE, 1, 1, bytes, MPI_BYTE, window);
        MPI_Win_flush(1, window);
    }
}

static void fetch_add(long n) {
    static uint64_t expected;
    for (uint64_t one = 1, old; !me && n--;) {
        MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, 1, 0, MPI_SUM, window);
        MPI_Win_flush(1, window);
        need(old == expected++, "fetch_add");
    }
}

static void report(const char *name, int size, const char *unit, double work, void (*run)(long), long n) {
    bytes = size;
    measure_mpi(name, size, unit, work, run, n);
}

int main(int argc, char **argv) {
    start_mpi(argc, argv);
    out = memset(aligned_alloc(4096, MAX_BYTES), 1, MAX_BYTES);
    in = memset(aligned_alloc(4096, MAX_BYTES), 2, MAX_BYTES);
    report("latency", 8, "ns", 2, pingpong, 3000);
    in_flight = WINDOW;
    report("rate", 8, "M/s", in_flight, stream, 200);
    for (int size = 256; size <= MAX_BYTES; size *= 16)
        report("fresh_latency", size, "ns", 2, fresh_pingpong, (4 << 20) / (size + 4096));
    for (int size = 64 << 10; size <= MAX_BYTES; size *= 16) {
        in_flight = MAX_BYTES / size < WINDOW ? MAX_BYTES / size : WINDOW;
        report("bandwidth", size, "GB/s", (double)in_flight * size, stream, MAX_BYTES / size / in_flight);
    }
    report("busy_receive", 1 << 20, "ns", 1, busy_receive, 8);

    window_memory = memset(aligned_alloc(4096, 4096), 0, 4096);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (MPI_Win_create(window_memory, 4096, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &window) == MPI_SUCCESS) {
        MPI_Win_lock_all(0, window);
        report("put_flush", 8, "ns", 1, put, 1000);
        report("fetch_add", 8, "ns", 1, fetch_add, 1000);
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    } else if (!me)
        puts("one-sided operations are unavailable");
    MPI_Finalize();
    return 0;
}
