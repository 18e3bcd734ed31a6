# shellcheck shell=bash
# The installed Open MPI on corewire, beside itself on vader, Open MPI 5 on UCX, MPICH and Intel MPI.

# shellcheck source=/dev/null
source "$SOURCES/modes/launchers.sh"
need_peers openmpi mpich intel
record_mpi installed openmpi mpich intel
need_corewire openmpi
option --rounds 20

build pattern_limits -O3 -march=native
enter limit "$PROGRAMS/pattern_limits"

# MPICH and Intel MPI move nothing while a sender computes, so they would spend 17 s on losing `busy_receive`.
all_but_busy="YARDSTICK_ROWS=${YARDSTICK_ROWS:-^([^b]|b[^u])}"

for name in mpi_patterns mpi_yardstick; do
    build_for "$name" installed openmpi mpich intel
    program=$PROGRAMS/$name
    job=("${TWO_RANKS[@]}" "$program.installed")
    enter vader mpirun "${OVER_VADER[@]}" "${job[@]}"
    enter ucx "${OPENMPI[@]}" "${OVER_UCX[@]}" "$program.openmpi"
    enter mpich "$all_but_busy" "${MPICH[@]}" "$program.mpich"
    enter intel "$all_but_busy" "${INTEL_VARIABLES[@]}" "${INTEL[@]}" "$program.intel"
    enter corewire "$BUILD/corewire" mpirun "${job[@]}"
    # A lock's cost shows in the rows of up to 1 KiB.
    enter threads 'YARDSTICK_ROWS=_(0|8|1024)$' "$BUILD/corewire" mpirun "${job[@]}" --thread-multiple
    enter btl "$BUILD/corewire" mpirun --btl "${job[@]}"
done
option --every btl=4

job=("${TWO_RANKS[@]}" "$PROGRAMS/mpi_patterns.installed" 20)
enter ompi-tcp mpirun "${OVER_TCP[@]}" "${job[@]}"
enter tcp COREWIRE_TRANSPORTS=self,tcp "$BUILD/corewire" mpirun "${job[@]}"

build_for mpi_start installed
for ranks in 2 32; do
    job=(--allow-run-as-root --oversubscribe -n "$ranks" "$PROGRAMS/mpi_start.installed")
    enter vader-start mpirun "${OVER_VADER[@]}" "${job[@]}"
    enter start "$BUILD/corewire" mpirun "${job[@]}"
done
option --every ompi-tcp=2 --every tcp=2 --every vader-start=2 --every start=2
