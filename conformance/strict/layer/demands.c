// Reads STRICT_DEMANDS: a list of words, each a profile, `name` or `name=number`. Later words win.

#include "demands.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

struct demands demands = {.data = SIZE_MAX};

#define SWITCH(name) {#name, &demands.name, false}
#define NUMBER(name) {#name, &demands.name, true}

static const struct word {
    const char *name;
    size_t *value;
    bool needs_number;
} WORDS[] = {
    SWITCH(local),
    SWITCH(virt_addr),
    SWITCH(allocated),
    SWITCH(prov_key),
    SWITCH(endpoint),
    NUMBER(key),
    NUMBER(pinned),
    SWITCH(device),
    SWITCH(hmem),
    SWITCH(context),
    SWITCH(context2),
    NUMBER(prefix),
    NUMBER(optional_prefix),
    SWITCH(rx_cq_data),
    SWITCH(bare_data),
    SWITCH(reorder),
    SWITCH(overtake),
    NUMBER(eagain),
    SWITCH(no_empty_receive),
    SWITCH(no_wait),
    NUMBER(data),
    NUMBER(max_message),
    SWITCH(refuse_write_data),
    SWITCH(ignore_write_data),
    SWITCH(echo_reach),
    SWITCH(opaque),
    NUMBER(blocking_connect),
    SWITCH(float_exceptions),
    NUMBER(refuse_sends),
    NUMBER(refuse_one_sided),
    NUMBER(fail_sends),
    NUMBER(fail_one_sided),
    SWITCH(keep_one_sided),
    SWITCH(empty_sends),
};

static const struct profile {
    const char *name, *words;
} PROFILES[] = {
    {"efa", "local,virt_addr,allocated,prov_key,key=4,hmem,context2,reorder,overtake,no_empty_receive,"
            "no_wait,data=4,optional_prefix=40"},
    {"cxi", "allocated,endpoint,key=4,device,overtake,refuse_write_data"},
    {"opx", "name=opx,opaque,echo_reach,context2,no_wait,data=4"},
};

static void read_list(const char *list);

static void read_word(char *text) {
    const char *name = strsep(&text, "=");
    if (!strcmp(name, "name") && text) {
        demands.name = strcpy(allocate(strlen(text) + 1), text);
        return;
    }
    for (const struct profile *profile = PROFILES; profile < END(PROFILES); profile++)
        if (!strcmp(name, profile->name) && !text) return read_list(profile->words);
    for (const struct word *word = WORDS; word < END(WORDS); word++) {
        if (strcmp(name, word->name)) continue;
        char *rest = text;
        *word->value = text ? strtoull(text, &rest, 0) : 1;
        if (text ? rest == text || *rest : word->needs_number)
            fail("STRICT_DEMANDS: %s needs a number", name);
        return;
    }
    fail("STRICT_DEMANDS: there is no demand named \"%s\"", name);
}

static void read_list(const char *list) {
    char *rest = strdupa(list);
    for (char *word; (word = strsep(&rest, ", "));)
        if (*word) read_word(word);
}

void demands_read(void) {
    read_list(getenv("STRICT_DEMANDS") ?: "");
    demands.device |= demands.hmem;
}

void strict_demand(const char *list) {
    LOCKED;
    read_list(list);
}
