// Assertions that stay on whatever the flags, and print the library's own message.

#ifndef EXPECT_H
#define EXPECT_H

#include <corewire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(!!(condition), #condition, __func__, __LINE__)

// `call` answers `status`.
#define EXPECT_STATUS(call, status) expect_status(call, status, NULL, #call, __func__, __LINE__)
#define OK(call) EXPECT_STATUS(call, CW_OK)

// `call` fails with `status`, and the message has `cause` in it.
#define FAILS(call, status, cause) expect_status(call, status, cause, #call, __func__, __LINE__)
#define REFUSED(call, cause) FAILS(call, CW_ERROR_INVALID, cause)

#define STARTS(call) EXPECT(is_started(call))

static inline int is_started(cw_status status) { return status == CW_OK || status == CW_QUEUED; }

static inline void expect(int holds, const char *text, const char *function, int line) {
    if (!holds) {
        fprintf(stderr, "%s, line %d: %s is false (last error: %s)\n", function, line, text, cw_last_error());
        exit(EXIT_FAILURE);
    }
}

static inline void expect_status(cw_status found, cw_status status, const char *cause, const char *text,
                                 const char *function, int line) {
    if (found != status || (cause && !strstr(cw_last_error(), cause))) {
        fprintf(stderr, "%s, line %d: %s\n  expected %s: %s\n  found %s: %s\n", function, line, text,
                cw_status_name(status), cause ? cause : "", cw_status_name(found), cw_last_error());
        exit(EXIT_FAILURE);
    }
}

// Whether the test has confined the ranks to the transport of this name.
static inline int is_on(const char *transport) {
    const char *transports = getenv("COREWIRE_TRANSPORTS");
    return transports && strstr(transports, transport);
}

static inline int is_on_network(void) { return is_on("tcp") || is_on("ofi") || is_on("datagram"); }

#endif
