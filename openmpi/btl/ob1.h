// What the component knows of ob1's receives.
//
// ob1 gets a whole message, however short the receive buffer is, and tells a BTL nothing of that buffer's
// length. So the length is read from the request that the get is for.

#ifndef BTL_COREWIRE_OB1_H
#define BTL_COREWIRE_OB1_H

#include "module.h"

// The local handle of each of ob1's gets, and of no other operation. Nothing is registered for it.
extern handle_t ob1_receive_handle;

// Keeps ob1 from having a sender put a message, which no one could then cut to fit.
void ob1_rule_out_puts(mca_btl_base_module_t *btl);

// How much of a get with that handle fits its receive buffer. The arguments are the get's.
size_t ob1_room(const void *local, uint64_t remote, const handle_t *remote_handle, size_t length);

#endif
