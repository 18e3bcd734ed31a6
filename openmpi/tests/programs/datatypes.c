// Sends each of many datatypes as itself and as packed bytes, both ways, and compares with MPI_Pack and MPI_Unpack.

#include <complex.h>
#include <stddef.h>

#include "check.h"

// Types may reach below their buffer, which starts in the middle.
enum { ARENA = 4 << 20, MOST_TYPES = 32, LONGEST = 200000 };

static uint8_t out[ARENA], in[ARENA], expected[ARENA], packed[ARENA], got[ARENA];
static MPI_Datatype types[MOST_TYPES];
static int type_count;

static MPI_Datatype *next(void) { return &types[type_count++]; }
static MPI_Datatype last(void) { return types[type_count - 1]; }

static void make_types(void) {
    MPI_Datatype inner;
    MPI_Type_dup(MPI_DOUBLE_INT, next());
    MPI_Type_dup(MPI_SHORT_INT, next());
    MPI_Type_vector(7, 3, 5, MPI_INT, next());
    // Its count goes on with the stride.
    inner = last(), MPI_Type_create_resized(inner, 0, 7 * 5 * sizeof(int), next());
    inner = last(), MPI_Type_contiguous(3, inner, next());
    inner = last(), MPI_Type_create_hvector(2, 1, 1000, inner, next());
    MPI_Type_vector(2500, 1, 2, MPI_DOUBLE, next());
    MPI_Type_vector(100, 2, -3, MPI_DOUBLE, next());
    MPI_Type_create_resized(MPI_INT, 0, -8, next());
    MPI_Type_create_hindexed(1, (int[]){5}, (MPI_Aint[]){-24}, MPI_FLOAT, next());
    inner = last(), MPI_Type_create_resized(inner, -32, 48, next());
    MPI_Type_create_hindexed(3, (int[]){2, 2, 2}, (MPI_Aint[]){16, 48, 80}, MPI_DOUBLE, next());
    MPI_Type_indexed(3, (int[]){1, 4, 2}, (int[]){9, 0, 6}, MPI_DOUBLE, next());
    MPI_Type_create_subarray(3, (int[]){6, 7, 8}, (int[]){4, 5, 3}, (int[]){1, 2, 3}, MPI_ORDER_C, MPI_FLOAT, next());
    // No element of these lines up with the end of a fragment.
    MPI_Type_create_struct(3, (int[]){1, 2, 1}, (MPI_Aint[]){0, 8, 32},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX}, next());
    MPI_Type_create_struct(2, (int[]){3, 40}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, next());
    MPI_Type_contiguous(0, MPI_INT, next());
    for (int i = 0; i < type_count; i++) MPI_Type_commit(&types[i]);
}

static void swap(const void *from, int count, MPI_Datatype type, void *to, int room, MPI_Datatype room_type) {
    MPI_Request requests[2];
    MPI_Datatype copies[2];
    MPI_Type_dup(type, &copies[0]);
    MPI_Type_dup(room_type, &copies[1]);
    MPI_Isend(from, count, copies[0], ranks - 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(to, room, copies[1], ranks - 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    for (int i = 0; i < 2; i++) MPI_Type_free(&copies[i]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void try(MPI_Datatype type, int count) {
    const size_t middle = ARENA / 2;
    int length = 0;
    memset(expected, 0, ARENA);
    MPI_Pack(out + middle, count, type, packed, ARENA, &length, MPI_COMM_WORLD);
    if (length) MPI_Unpack(packed, length, &(int){0}, expected + middle, count, type, MPI_COMM_WORLD);

    swap(out + middle, count, type, got, length, MPI_PACKED);
    CHECK(!memcmp(got, packed, length));
    memset(in, 0, ARENA);
    swap(packed, length, MPI_PACKED, in + middle, count, type);
    CHECK(!memcmp(in, expected, ARENA));
    memset(in, 0, ARENA);
    swap(out + middle, count, type, in + middle, count + 1, type);
    CHECK(!memcmp(in, expected, ARENA));
}

static void try_absolute_addresses(void) {
    int first = 10 + rank, second = 20 + rank;
    MPI_Aint places[2];
    MPI_Datatype type;
    MPI_Get_address(&first, &places[0]);
    MPI_Get_address(&second, &places[1]);
    MPI_Type_create_hindexed(2, (int[]){1, 1}, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    int both[2];
    swap(MPI_BOTTOM, 1, type, both, 2, MPI_INT);
    CHECK(both[0] == 10 + ranks - 1 - rank && both[1] == both[0] + 10);
    MPI_Type_free(&type);
}

// Open MPI's convertor crashes on a part of one. Its padding need not be copied, so values are compared.
static void try_the_longest_element(void) {
    enum { ITEMS = 5000 };
    static struct item {
        char letter;
        long double _Complex number;
    } from[ITEMS], to[ITEMS];
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct item, number)},
                           (MPI_Datatype[]){MPI_CHAR, MPI_C_LONG_DOUBLE_COMPLEX}, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < ITEMS; i++) from[i] = (struct item){(char)i, CMPLXL(i / 3.0L, -i / 7.0L)};
    swap(from, ITEMS, type, to, ITEMS, type);
    for (int i = 0; i < ITEMS; i++) CHECK(to[i].letter == from[i].letter && to[i].number == from[i].number);
    MPI_Type_free(&type);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    fill(out, ARENA, 0);
    make_types();
    for (int i = 0; i < type_count; i++) {
        int size;
        MPI_Type_size(types[i], &size);
        const int counts[] = {1, 2, 25000 / (size + 1), LONGEST / (size + 1)};
        for (int j = 0; j < COUNT(counts); j++) try(types[i], counts[j]);
    }
    try_absolute_addresses();
    try_the_longest_element();
    for (int i = 0; i < type_count; i++) MPI_Type_free(&types[i]);
    MPI_Finalize();
}
