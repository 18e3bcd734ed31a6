# shellcheck shell=bash
# The C API in shared memory, beside UCT, Open MPI and the hardware's limits.

# shellcheck source=/dev/null
source "$SOURCES/modes/launchers.sh"
need_peers openmpi
record_mpi installed openmpi
need_corewire all

build limits
enter limits "$PROGRAMS/limits"
build pattern_limits -O3 -march=native
enter patterns "$PROGRAMS/pattern_limits"
build_with openmpi uct_yardstick -luct -lucs
enter uct "$PROGRAMS/uct_yardstick"
build_for mpi_patterns openmpi
enter ompi-patterns "${OPENMPI[@]}" "${OVER_UCX[@]}" "$PROGRAMS/mpi_patterns.openmpi"
build_for mpi_crowd installed
enter vader-crowd taskset -c 0,1 mpirun --allow-run-as-root --oversubscribe -n 8 --bind-to none \
    --mca mpi_yield_when_idle 1 "${OVER_VADER[@]}" "$PROGRAMS/mpi_crowd.installed"

enter corewire "$BUILD/corewire-bench" --format plain latency shared rate shapes bandwidth rma tagged collectives crowd
# No peer has these figures, and they take longer.
enter corewire-more "$BUILD/corewire-bench" --format plain latency percentiles fresh sweep scale sharing overlap
option --every corewire-more=5
