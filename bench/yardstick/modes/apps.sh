# shellcheck shell=bash
# Two applications on corewire and on the other MPIs.

# shellcheck source=/dev/null
source "$SOURCES/modes/launchers.sh"
command -v gmx_mpi >/dev/null || fail "cannot find gmx_mpi: install gromacs"
need_peers openmpi mpich intel openblas
record_mpi installed openmpi mpich intel
record GROMACS gmx -quiet --version
need_corewire openmpi
option --rounds 19

source=$PROGRAMS/hpcc-source
[[ -e $source/_hpccinf.txt ]] || "$ROOT/scripts/fetch-debian-source" hpcc "$source"
for mpi in openmpi mpich; do
    [[ -e $PROGRAMS/hpcc.$mpi ]] || "$SOURCES/hpcc_yardstick" build "$source" "$PROGRAMS/hpcc.$mpi" \
        "-I$PEERS/$mpi/include" "-L$PEERS/$mpi/lib" -lmpi \
        "-L$PEERS/openblas/lib" -l:libopenblas.so.0 "-Wl,-rpath,$PEERS/openblas/lib,--allow-shlib-undefined"
done
"$SOURCES/gromacs_yardstick" prepare "$PROGRAMS/water.tpr"

# Open MPI 4.1 and 5 have one ABI, and so have MPICH and Intel MPI. The library path says which of a pair runs.
corewire=("$BUILD/corewire" mpirun "${TWO_RANKS[@]}")
vader=(mpirun "${OVER_VADER[@]}" "${TWO_RANKS[@]}")
ucx=(env "LD_LIBRARY_PATH=$PEERS/openmpi/lib" "${OPENMPI[@]}" "${OVER_UCX[@]}")

hpcc=("$SOURCES/hpcc_yardstick" run "$source")
enter vader "${hpcc[@]}" "${vader[@]}" "$PROGRAMS/hpcc.openmpi"
enter ucx "${hpcc[@]}" "${ucx[@]}" "$PROGRAMS/hpcc.openmpi"
enter mpich "LD_LIBRARY_PATH=$PEERS/mpich/lib" "${hpcc[@]}" "${MPICH[@]}" "$PROGRAMS/hpcc.mpich"
enter intel "${INTEL_VARIABLES[@]}" "${hpcc[@]}" "${INTEL[@]}" "$PROGRAMS/hpcc.mpich"
enter corewire "${hpcc[@]}" "${corewire[@]}" "$PROGRAMS/hpcc.openmpi"

# Debian builds GROMACS only for Open MPI.
gromacs=("$SOURCES/gromacs_yardstick" run "$PROGRAMS/water.tpr")
enter vader "${gromacs[@]}" "${vader[@]}"
enter ucx "${gromacs[@]}" "${ucx[@]}"
enter corewire "${gromacs[@]}" "${corewire[@]}"
