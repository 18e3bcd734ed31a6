// The parameters in which the components differ from the library. A user's variable always wins.

#ifndef COREWIRE_OPENMPI_OPTIONS_H
#define COREWIRE_OPENMPI_OPTIONS_H

#include <corewire.h>
#include <stdbool.h>

cw_status options_adjust(cw_options *options);
bool options_leave_out_network(void);

#endif
