// The provider as the user sees it, and as it really is.

#ifndef INFO_H
#define INFO_H

#include <rdma/fabric.h>

// The most pieces in a vector that the layer takes.
enum { MAX_PIECES = 4 };

// A copy of `info` for the real provider: it offers no mode, and asks for nothing that the layer supplies.
struct fi_info *info_for_real(const struct fi_info *info);

#endif
