// Reports, and `strict_count`, by which a test shows that a demand really came into play.

#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct counts counts;

void fail(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "strict: %s\n", text);
    abort();
}

void uncovered(void) { fail("the layer does not cover this call: a backtrace names it"); }

void *allocate(size_t len) {
    void *memory = calloc(1, len);
    if (!memory) fail("cannot allocate %zu bytes", len);
    return memory;
}

uint64_t strict_count(const char *name) {
#define ANSWER(count) \
    if (!strcmp(name, #count)) return counts.count
    ANSWER(operations);
    ANSWER(registrations);
    ANSWER(device_registrations);
    ANSWER(device_descriptors);
    ANSWER(overtaken);
    ANSWER(refused);
    ANSWER(unpinnable);
    ANSWER(under_way);
    fail("there is no count named \"%s\"", name);
}
