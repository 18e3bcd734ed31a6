# make          the libraries and commands, in target/release
# make openmpi  the Open MPI component, for the mpicc on the path
# make test     every check and test, installing what they need
# make test-openmpi, make test-openmpi-all   the part of the Open MPI tests that `make test` runs, and all
# make test-verbs   the tests on Soft-RoCE, in a virtual machine; all of them with FULL_MATRIX=1
# make fuzz     each fuzz target for FUZZ_SECONDS, or only those in FUZZ_TARGETS
# make lint     only the formatters' and linters' checks
# make header, make parameters   refresh include/corewire.h and docs/parameters.md

CARGO ?= cargo
# Most tests start several processes that poll, so more at once only makes each slower.
TEST_THREADS ?= 2
FUZZ_SECONDS ?= 300

# Each flag changes every crate, so it has a target directory of its own.
LOOM := RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=target/loom $(CARGO)
FUZZING := RUSTFLAGS="--cfg fuzzing" CARGO_TARGET_DIR=target/fuzz-lint $(CARGO)

.PHONY: all openmpi openmpi-debug test test-openmpi test-openmpi-all test-verbs fuzz lint tools header parameters
.NOTPARALLEL:

all:
	$(CARGO) build --release

openmpi: all
	$(MAKE) -C openmpi LIBRARY=$(abspath $(or $(CARGO_TARGET_DIR),target))/release/libcorewire.a

# The tests have no network, so all that they need is fetched and built first.
test: lint
	$(CARGO) build --locked --workspace --lib --bins --examples
	$(CARGO) test --locked --workspace --no-run
	scripts/isolated $(CARGO) test --frozen --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS)
	$(LOOM) test --locked -p corewire-shm --lib loom
	$(MAKE) test-openmpi test-verbs

openmpi-debug: tools
	$(CARGO) build --locked --workspace --lib --bins
	$(MAKE) -C openmpi LIBRARY=../target/debug/libcorewire.a

test-openmpi: openmpi-debug
	scripts/test-openmpi target/debug

test-openmpi-all: openmpi-debug
	scripts/test-openmpi target/debug --all
	scripts/test-openmpi-5 target/debug --all

test-verbs: openmpi-debug
	scripts/test-verbs

fuzz:
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: tools
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(LOOM) clippy --locked -p corewire-shm --lib --tests -- -D warnings
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(FUZZING) clippy --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --workspace --no-deps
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
