# Builds the components for the Open MPI whose mpicc is on the path. The top-level `make` calls this.
# It always compiles, since that takes seconds and the Open MPI may be another than last time.

MPICC ?= mpicc
CFLAGS ?= -O3 -g -flto=auto
LIBRARY ?= ../target/release/libcorewire.a
OUTPUT ?= $(dir $(LIBRARY))openmpi
# For an Open MPI without internal headers: the absolute directories that hold those of another copy, and PMIx's.
OPENMPI_HEADERS ?=

# Open MPI looks for a file for each component, and they must share one context. So the BTL's file holds them
# all, with the library, and each other file is empty but for its need of that one.
WHOLE = $(OUTPUT)/mca_btl_corewire.so
OTHERS = $(patsubst %/,$(OUTPUT)/mca_%_corewire.so,$(wildcard pml/ coll/))

# Open MPI's internal headers are not clean under these warnings.
HEADERS = $(addprefix -isystem ,$(OPENMPI_HEADERS) $(shell $(MPICC) --showme:incdirs 2>/dev/null) $(PMIX_HEADERS)) \
    -idirafter common/stand-ins
PMIX_HEADERS = $(patsubst -I%,%,$(shell pkg-config --cflags-only-I pmix 2>/dev/null))
COMPILE = -std=gnu11 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -iquote . -I../include $(HEADERS)

# Lazy binding lets another series of Open MPI load the components far enough to be refused.
LINK = -shared $(LIBRARY) -Wl,-soname,$(notdir $(WHOLE)),--exclude-libs,ALL,--gc-sections,-z,lazy,--no-as-needed \
    -lpthread -ldl -lm

.PHONY: components components-if-possible
components:
	@command -v $(MPICC) >/dev/null || { echo "cannot find $(MPICC): install libopenmpi-dev" >&2; exit 1; }
	@echo '#include <opal_config.h>' | $(MPICC) $(HEADERS) -E -x c - >/dev/null || \
	    { echo "this Open MPI lacks its internal headers: configure it --with-devel-headers," \
	        "or give another copy's in OPENMPI_HEADERS" >&2; exit 1; }
	mkdir -p $(OUTPUT)
	$(MPICC) $(COMPILE) $(CFLAGS) $(filter-out tests/%,$(wildcard */*.c)) $(LINK) $(LDFLAGS) -o $(WHOLE)
	for file in $(OTHERS); do $(MPICC) -shared -Wl,--no-as-needed,-rpath,'$$ORIGIN' $(WHOLE) $(LDFLAGS) -o $$file || exit; done

# Another MPI, another series or missing headers are no error here. Components that hold an older library go.
components-if-possible:
	@if $(MPICC) $(HEADERS) -E common/series.h >/dev/null 2>&1; then $(MAKE) components; else \
	    echo "leaving out the Open MPI components: \`make openmpi\` says why"; \
	    test $(WHOLE) -nt $(LIBRARY) || rm -f $(WHOLE) $(OTHERS); fi
