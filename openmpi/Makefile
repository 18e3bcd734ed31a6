# Builds the component for the Open MPI whose mpicc is on the path. The top-level `make` calls this.
# It always compiles, since that takes a second and the Open MPI may be another than last time.

MPICC ?= mpicc
CFLAGS ?= -O2 -g
LIBRARY ?= ../target/release/libcorewire.a
OUTPUT ?= $(dir $(LIBRARY))openmpi
COMPONENT = $(OUTPUT)/mca_btl_corewire.so

# Open MPI's internal headers are not clean under these warnings.
HEADERS = $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs 2>/dev/null) $(PMIX_HEADERS))
PMIX_HEADERS = $(patsubst -I%,%,$(shell pkg-config --cflags-only-I pmix 2>/dev/null))
COMPILE = -std=gnu11 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -iquote . -I../include $(HEADERS)

# The library is linked in, so the component is one file that needs no search path. Lazy binding lets another
# series of Open MPI load it far enough to be refused.
LINK = -shared $(LIBRARY) -Wl,--exclude-libs,ALL,--gc-sections,-z,lazy,--no-as-needed -lpthread -ldl -lm

.PHONY: component component-if-possible
component:
	@command -v $(MPICC) >/dev/null || { echo "cannot find $(MPICC): install libopenmpi-dev" >&2; exit 1; }
	@echo '#include <opal_config.h>' | $(MPICC) $(HEADERS) -E -x c - >/dev/null || \
	    { echo "this Open MPI lacks its internal headers: configure it --with-devel-headers" >&2; exit 1; }
	mkdir -p $(OUTPUT)
	$(MPICC) $(COMPILE) $(CFLAGS) *.c $(LINK) $(LDFLAGS) -o $(COMPONENT)

# Another MPI, another series or missing headers are no error here. A component that holds an older library goes.
component-if-possible:
	@if $(MPICC) $(HEADERS) -iquote . -E series.h >/dev/null 2>&1; then $(MAKE) component; else \
	    echo "leaving out the Open MPI component: \`make openmpi\` says why"; \
	    test $(COMPONENT) -nt $(LIBRARY) || rm -f $(COMPONENT); fi
