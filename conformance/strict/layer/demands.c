// Reads STRICT_DEMANDS: a list of words, each a profile, `name` or `name=number`. Later words win.

#include "demands.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

struct demands demands = {.data = SIZE_MAX};

#define SWITCH(name) {#name, &demands.name, false}
#define NUMBER(name) {#name, &demands.name, true}

static const struct word {
    const char *name;
    size_t *value;
    bool needs_number;
} WORDS[] = {
    SWITCH(local),    SWITCH(virt_addr), SWITCH(allocated),        SWITCH(prov_key),    SWITCH(endpoint),
    NUMBER(key),      NUMBER(pinned),    SWITCH(device),           SWITCH(hmem),        SWITCH(context),
    SWITCH(context2), NUMBER(prefix),    SWITCH(reorder),          SWITCH(overtake),    NUMBER(eagain),
    SWITCH(no_wait),  NUMBER(data),      SWITCH(no_empty_receive), NUMBER(max_message), SWITCH(rx_cq_data),
    SWITCH(bare_data),
};

static const struct profile {
    const char *name, *words;
} PROFILES[] = {
    {"efa", "local,virt_addr,allocated,prov_key,key=4,hmem,context2,reorder,overtake,no_empty_receive,"
            "no_wait,data=4"},
    {"cxi", "allocated,endpoint,key=4,device,overtake"},
};

static void read_list(const char *list);

static void read_word(char *text) {
    const char *name = strsep(&text, "=");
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
