// Parameters, and what a context says about itself.

#define _POSIX_C_SOURCE 200809L

#include "pair.h"

static void expect_own_path(const cw_options *options, const char *transport) {
    cw_context *context;
    char path[200];
    OK(cw_open(options, 0, &context));
    OK(cw_describe_peer(context, 0, path, sizeof path));
    EXPECT(strstr(path, transport) == path);
    OK(cw_close(context));
}

static void a_bad_parameter_is_named_and_changes_nothing(void) {
    cw_options *options;
    REFUSED(cw_options_create(NULL), "`options` is a null pointer");
    OK(cw_options_create(&options));
    OK(cw_options_set(options, "transports", "SHM"));
    FAILS(cw_options_set(options, "transports", "self,pigeon"), CW_ERROR_PARAMETER, "it accepts a list from");
    FAILS(cw_options_set(options, "shm_ring_size", "1"), CW_ERROR_PARAMETER, "COREWIRE_SHM_RING_SIZE=\"1\"");
    FAILS(cw_options_set(options, "transprots", "self"), CW_ERROR_PARAMETER, "nearest is COREWIRE_TRANSPORTS");
    REFUSED(cw_options_set(NULL, "spin", "0"), "`options` is a null pointer");
    REFUSED(cw_options_set(options, NULL, "0"), "`name` is a null pointer");
    REFUSED(cw_options_set(options, "spin", NULL), "`value` is a null pointer");
    REFUSED(cw_options_set(options, "spin", "\xff"), "`value` is not UTF-8");
    expect_own_path(options, "shm:");
    cw_options_destroy(options);
    cw_options_destroy(NULL);
}

static void the_environment_beats_the_default_and_options_beat_both(void) {
    cw_options *options;
    expect_own_path(NULL, "self:");
    setenv("COREWIRE_TRANSPORTS", "shm", 1);
    expect_own_path(NULL, "shm:");
    OK(cw_options_create(&options));
    OK(cw_options_set(options, "COREWIRE_TRANSPORTS", "self"));
    expect_own_path(options, "self:");
    cw_options_destroy(options);
    unsetenv("COREWIRE_TRANSPORTS");
}

static void a_bad_variable_fails_the_open(void) {
    cw_context *context = NULL;
    setenv("COREWIRE_BACKLOG", "lots", 1);
    FAILS(cw_open(NULL, 0, &context), CW_ERROR_PARAMETER, "COREWIRE_BACKLOG=\"lots\"");
    unsetenv("COREWIRE_BACKLOG");
    setenv("COREWIRE_SIZE", "2", 1);
    FAILS(cw_join(NULL, 0, &context), CW_ERROR_PARAMETER, "COREWIRE_RENDEZVOUS");
    unsetenv("COREWIRE_SIZE");
    EXPECT(context == NULL);
}

static void a_job_of_one_has_the_promised_limits(void) {
    cw_context *context;
    OK(cw_join(NULL, 0, &context));
    EXPECT(cw_rank(context) == 0 && cw_size(context) == 1);
    EXPECT(limit_of(context, CW_LIMIT_TAGS) >= 256);
    EXPECT(limit_of(context, CW_LIMIT_HEADER) >= 64);
    EXPECT(limit_of(context, CW_LIMIT_SMALL) >= 32 << 10);
    EXPECT(limit_of(context, CW_LIMIT_RESERVATION) >= (32 << 10) + 64);
    EXPECT(limit_of(context, CW_LIMIT_SCRATCH) >= 256);
    EXPECT(limit_of(context, CW_LIMIT_OFFERS) > 0);
    OK(cw_close(context));
}

static void every_status_has_a_name(void) {
    for (cw_status status = CW_ERROR_UNSUPPORTED; status <= CW_RETRY; status++) {
        EXPECT(!strncmp(cw_status_name(status), status < 0 ? "CW_ERROR_" : "CW_", status < 0 ? 9 : 3));
    }
    EXPECT(!strcmp(cw_status_name(CW_ERROR_PEER_DIED), "CW_ERROR_PEER_DIED"));
    EXPECT(!strcmp(cw_status_name(INT32_MIN), "unknown status"));
}

int main(void) {
    a_bad_parameter_is_named_and_changes_nothing();
    the_environment_beats_the_default_and_options_beat_both();
    a_bad_variable_fails_the_open();
    a_job_of_one_has_the_promised_limits();
    every_status_has_a_name();
    puts(cw_version());
}
