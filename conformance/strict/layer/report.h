// What the layer tells the outside: a breach, which ends the process, and counts of what it has done.

#ifndef REPORT_H
#define REPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define END(array) ((array) + sizeof(array) / sizeof *(array))
#define UNUSED __attribute__((unused))

// The layer cannot go on, through no fault of libfabric's user.
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The user has broken `rule` unless `holds`.
#define REQUIRE(holds, rule, ...) ((holds) ? (void)0 : fail("breach of " rule ": " __VA_ARGS__))

// Fills a place in a table of calls. It fails, since a call that went round the layer would go unchecked.
#define UNCOVERED ((void *)uncovered)
_Noreturn void uncovered(void);

// Zeroed memory. It never fails.
void *allocate(size_t len);

extern struct counts {
    _Atomic uint64_t operations, registrations, device_registrations, device_descriptors;
    _Atomic uint64_t overtaken, refused, unpinnable, under_way;
} counts;

#endif
