// Usage: cases            lists each case, with its number of processes
//        cases NAME RANK  runs one. Standard input is a socket to the other rank

#include "case.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { WATCHDOG_SECONDS = 60 };

int rank;

static struct {
    const char *name;
    int processes;
    void (*run)(void);
} cases[200];
static size_t case_count;
static _Thread_local char attempt[200];

void add_case(const char *name, int processes, void (*run)(void)) {
    EXPECT(case_count < COUNT(cases));
    cases[case_count++] = (typeof(*cases)){name, processes, run};
}

void trying(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(attempt, sizeof attempt, format, arguments);
    va_end(arguments);
}

void expect(bool holds, const char *text, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, %s:%d: %s is false [%s]\n", rank, file, line, text, attempt);
    _exit(EXIT_FAILURE);
}

void expect_equal(int64_t found, int64_t wanted, const char *text, const char *file, int line) {
    if (found == wanted) return;
    fprintf(stderr, "rank %d, %s:%d: %s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ") [%s]\n",
            rank, file, line, text, found, found, wanted, wanted, attempt);
    _exit(EXIT_FAILURE);
}

void tell(const void *bytes, size_t length) {
    EQUAL(send(STDIN_FILENO, bytes, length, MSG_NOSIGNAL), length);
}

void hear(void *bytes, size_t length) { EQUAL(recv(STDIN_FILENO, bytes, length, MSG_WAITALL), length); }

bool peer_has_spoken(void) { return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) == 1; }

void await_peer_s_exit(void) {
    char byte;
    EQUAL(recv(STDIN_FILENO, &byte, 1, 0), 0);
}

static unsigned char pattern(size_t place, unsigned seed) { return (place + seed * 7) % 251 + 1; }

void *patterned(size_t length, unsigned seed) {
    unsigned char *bytes = malloc(length + 1);
    EXPECT(bytes);
    for (size_t place = 0; place < length; place++) bytes[place] = pattern(place, seed);
    return bytes;
}

bool has_pattern(const void *bytes, size_t length, unsigned seed) {
    for (size_t place = 0; place < length; place++)
        if (((const unsigned char *)bytes)[place] != pattern(place, seed)) return false;
    return true;
}

bool is_zero(const void *bytes, size_t length) {
    for (size_t place = 0; place < length; place++)
        if (((const unsigned char *)bytes)[place]) return false;
    return true;
}

int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int count, char **arguments) {
    if (count == 1) {
        for (size_t i = 0; i < case_count; i++) printf("%s %d\n", cases[i].name, cases[i].processes);
        return EXIT_SUCCESS;
    }
    EQUAL(count, 3);
    rank = atoi(arguments[2]);
    alarm(WATCHDOG_SECONDS);
    for (size_t i = 0; i < case_count; i++)
        if (!strcmp(cases[i].name, arguments[1])) return cases[i].run(), EXIT_SUCCESS;
    fprintf(stderr, "there is no case named %s\n", arguments[1]);
    return EXIT_FAILURE;
}
