// A case is a function that one process runs, or that two run side by side. It passes by returning.

#ifndef CASE_H
#define CASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ALONE(name) CASE(name, 1)
#define PAIR(name) CASE(name, 2)
#define CASE(name, processes)                                                                                \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, processes, name); }          \
    static void name(void)

#define EXPECT(condition) expect(!!(condition), #condition, __FILE__, __LINE__)
#define EQUAL(found, wanted) expect_equal((int64_t)(found), (int64_t)(wanted), #found, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Long enough for the other side to fall asleep. A case is still right if it has not.
enum { NAP_US = 30000 };

// 0 or 1.
extern int rank;

void add_case(const char *name, int processes, void (*run)(void));
void expect(bool holds, const char *text, const char *file, int line);
void expect_equal(int64_t found, int64_t wanted, const char *text, const char *file, int line);

// Says what a loop is trying, for the message of a failure.
__attribute__((format(printf, 1, 2))) void trying(const char *format, ...);

// The two processes share a socket, which has nothing to do with the provider.
void tell(const void *bytes, size_t length);
void hear(void *bytes, size_t length);
bool peer_has_spoken(void);
void await_peer_s_exit(void);

// Bytes that depend on their place and on `seed`.
void *patterned(size_t length, unsigned seed);
bool has_pattern(const void *bytes, size_t length, unsigned seed);
bool is_zero(const void *bytes, size_t length);

int64_t milliseconds(void);

#endif
