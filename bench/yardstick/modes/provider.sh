# shellcheck shell=bash
# The libfabric provider: beside libfabric's shm and tcp and the C API, and under three MPIs beside their defaults.

# shellcheck source=/dev/null
source "$SOURCES/modes/launchers.sh"
need_peers openmpi mpich intel
ask='import ctypes, sys; print(*divmod(ctypes.CDLL(sys.argv[1]).fi_version(), 1 << 16), sep=".")'
record libfabric python3 -c "$ask" "$PEERS/mpich/lib/libfabric.so.1"
record_mpi openmpi mpich intel
need_corewire all
option --rounds 14

on_corewire=("$BUILD/corewire" exec)
one_host=("$BUILD/corewire" run -n 2)
two_hosts=("$ROOT/scripts/hosts" 2 "$ROOT/scripts/hosts" ranks 1)

build tagged_corewire "-I$ROOT/include" "$BUILD/libcorewire.a"
build_with mpich tagged_fabric -lfabric
enter api "${one_host[@]}" "$PROGRAMS/tagged_corewire"
enter fi-shm "${one_host[@]}" "$PROGRAMS/tagged_fabric" shm
enter provider "${on_corewire[@]}" "${one_host[@]}" "$PROGRAMS/tagged_fabric" corewire
enter fi-tcp "${two_hosts[@]}" "$PROGRAMS/tagged_fabric" tcp 20
enter provider-hosts "${on_corewire[@]}" "${two_hosts[@]}" "$PROGRAMS/tagged_fabric" corewire 20
option --every fi-tcp=2 --every provider-hosts=2

build_for mpi_patterns openmpi mpich intel
program=$PROGRAMS/mpi_patterns
enter mpich "${MPICH[@]}" "$program.mpich"
enter mpich-corewire "${on_corewire[@]}" "${MPICH[@]}" "$program.mpich"
enter ucx "${OPENMPI[@]}" "${OVER_UCX[@]}" "$program.openmpi"
enter ompi-corewire "${on_corewire[@]}" "${OPENMPI[@]}" "$program.openmpi"
enter intel "${INTEL_VARIABLES[@]}" "${INTEL[@]}" "$program.intel"
enter intel-corewire "${INTEL_VARIABLES[@]}" "${on_corewire[@]}" "${INTEL[@]}" "$program.intel"
