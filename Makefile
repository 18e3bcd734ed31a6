# make          the libraries, commands and libfabric provider, in target/release, and the Open MPI components if it can
# make openmpi  the same, but it fails unless it can build the components for the mpicc on the path
# make install  all of that, under PREFIX; docs/installing.md has the variables
# make uninstall   the reverse, with the same variables
# make dist     a source archive of the last commit, in target/dist
# make test     the checks and tests that CI runs, installing what they need
# make test-all   that, with the long variants, and every long suite; it takes hours and needs root
# make test-openmpi, make test-openmpi-all   the part of the Open MPI tests that `make test` runs, and all
# make test-provider, make test-provider-all   the same for the libfabric provider
# make test-races   the hand-over between an owner and its helper thread, under ThreadSanitizer
# make test-verbs   the tests on Soft-RoCE, in a virtual machine; all of them with FULL_MATRIX=1
# make test-packages   builds from the crates, from git and from the source archive, which takes minutes
# make fuzz     each fuzz target for FUZZ_SECONDS, or only those in FUZZ_TARGETS
# make lint     only the formatters' and linters' checks
# make header, make parameters   refresh include/corewire.h and docs/parameters.md

CARGO ?= cargo
PROFILE := release
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
# Many tests spend much of their time asleep: in time-outs, or while libfabric loads.
TEST_THREADS ?= 8
FUZZ_SECONDS ?= 300

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
TARGET := $(or $(CARGO_TARGET_DIR),target)
BUILD := $(TARGET)/$(patsubst dev,debug,$(PROFILE))
COMPONENTS := components-if-possible

# It is as old as the start of the last finished build. While no source is newer, installing builds nothing,
# so root needs neither cargo nor mpicc.
STAMP := $(BUILD)/installable/stamp
SOURCES := $(shell find . \( -name target -o -name '.?*' \) -prune -o -type f \( -name '*.rs' -o -name '*.[ch]' \
    -o -name 'Cargo.*' -o -name Makefile -o -path './packaging/*' \) ! -path '* *' -print)

# Each flag changes every crate, so it has a target directory of its own.
LOOM := RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=target/loom $(CARGO)
FUZZING := RUSTFLAGS="--cfg fuzzing" CARGO_TARGET_DIR=target/fuzz-lint $(CARGO)

.PHONY: all openmpi install uninstall dist openmpi-debug test test-all test-openmpi test-openmpi-all test-verbs
.PHONY: test-provider test-provider-all test-packages test-races fuzz lint tools header parameters
.NOTPARALLEL:

all:
	@mkdir -p $(dir $(STAMP)) && rm -f $(STAMP) && touch $(STAMP).started
	$(CARGO) build --profile $(PROFILE)
	packaging/link $(BUILD) $(VERSION)
	install -D $(BUILD)/libcorewire_fi.so $(BUILD)/libfabric/libcorewire-fi.so
	$(MAKE) -C openmpi $(COMPONENTS) LIBRARY=$(if $(filter /%,$(BUILD)),,../)$(BUILD)/libcorewire.a
	@mv $(STAMP).started $(STAMP)

openmpi: COMPONENTS := components
openmpi: all

$(STAMP): $(SOURCES)
	$(MAKE) all

install: $(STAMP)
	packaging/install $(BUILD) $(VERSION) "$(DESTDIR)" "$(PREFIX)" "$(LIBDIR)"

uninstall:
	packaging/uninstall $(VERSION) "$(DESTDIR)" "$(PREFIX)" "$(LIBDIR)"

dist:
	@test -e .git || { echo "make dist needs a git checkout" >&2; exit 1; }
	@git diff --quiet HEAD || echo "the archive leaves out the changes that are not committed" >&2
	mkdir -p $(TARGET)/dist
	git archive --prefix=corewire-$(VERSION)/ -o $(TARGET)/dist/corewire-$(VERSION).tar.gz HEAD

# The tests have no network, so all that they need is fetched and built first.
test: lint
	$(CARGO) build --locked --workspace --lib --bins --examples
	$(CARGO) test --locked --workspace --no-run
	scripts/isolated $(CARGO) test --frozen --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS)
	$(LOOM) test --locked -p corewire-shm --lib loom
	$(LOOM) test --locked -p corewire --no-default-features --test lock
	$(MAKE) test-openmpi test-provider

test-all:
	FULL_MATRIX=1 $(MAKE) test test-verbs
	$(MAKE) test-races test-openmpi-all test-provider-all test-packages

test-races:
	scripts/test-races

# With the examples, crates get the features that the tests give them, so nothing is built again.
openmpi-debug: tools
	$(CARGO) build --locked --workspace --lib --bins --examples
	$(MAKE) -C openmpi LIBRARY=../target/debug/libcorewire.a

test-openmpi: openmpi-debug
	scripts/test-openmpi target/debug

test-openmpi-all: openmpi-debug
	scripts/test-openmpi target/debug --all
	scripts/test-openmpi-5 target/debug --all

test-provider: openmpi-debug
	install -D target/debug/libcorewire_fi.so target/debug/libfabric/libcorewire-fi.so
	scripts/test-provider target/debug

# The MPIs' suites would take hours on a debug build.
test-provider-all: tools all
	scripts/test-provider $(BUILD) --all

test-verbs: openmpi-debug
	scripts/test-verbs

test-packages: tools
	scripts/test-packages

fuzz:
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# The lock's model needs no network, so it also checks the build that leaves them all out.
lint: tools
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(LOOM) clippy --locked -p corewire-shm --lib --tests -- -D warnings
	$(LOOM) clippy --locked -p corewire --no-default-features --test lock -- -D warnings
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(FUZZING) clippy --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --workspace --no-deps --features corewire/tokio
	scripts/lint-other-languages

tools:
	scripts/install-tools

header:
	$(CARGO) check -p corewire-lib
	cp "$$($(CARGO) check -q -p corewire-lib --message-format=json \
	    | sed -n 's/.*#corewire-lib@.*"out_dir":"\([^"]*\)".*/\1/p')/corewire.h" include/corewire.h

parameters:
	$(CARGO) build -p corewire-cli
	$(CARGO) run -q -p corewire-cli -- info --markdown > docs/parameters.md
