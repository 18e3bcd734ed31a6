// Failures. Open MPI answers most errors from a BTL by trying again for ever, or by quietly taking another
// BTL. So each is printed with its reason here, and then ends the job unless Open MPI tolerates it.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "module.h"

enum { TEXT_SIZE = 1024 };

static mca_btl_base_module_error_cb_fn_t listener;

int failure_listen(mca_btl_base_module_t *btl UNUSED, mca_btl_base_module_error_cb_fn_t callback) {
    listener = callback;
    return OPAL_SUCCESS;
}

static void print(const char *text) {
    fprintf(stderr, "corewire: rank %u: %s\n", OPAL_PROC_MY_NAME.vpid, text);
}

void failure_exit(const char *format, ...) {
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    print(text);
    // The program's exit handlers may call MPI, which is in no state for it.
    _Exit(EXIT_FAILURE);
}

int failure_report(const char *action, opal_proc_t *proc) {
    char text[TEXT_SIZE];
    if (proc)
        snprintf(text, sizeof text, "cannot %s rank %u: %s", action, proc->proc_name.vpid, cw_last_error());
    else
        snprintf(text, sizeof text, "cannot %s: %s", action, cw_last_error());
    if (!listener) failure_exit("%s", text);
    print(text);
    listener(&module.base, MCA_BTL_ERROR_FLAGS_FATAL, proc, "corewire has failed, for the reason above");
    return OPAL_ERR_UNREACH;
}
