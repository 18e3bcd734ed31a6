# shellcheck shell=bash disable=SC2034
# How each MPI builds a program, and starts two ranks of it on a core each. The other files here use these.
# The MPIs are `installed`, which is the Open MPI on the path, and the three of scripts/install-peers.

# Making a network namespace may take a user namespace, in which anyone is root.
TWO_RANKS=(--allow-run-as-root -n 2 --bind-to core)

# Open MPI 5 still answers to its shared memory's old name.
OVER_VADER=(--mca pml ob1 --mca btl "self,vader")
OVER_TCP=(--mca pml ob1 --mca btl "self,tcp" --mca btl_tcp_if_include lo)
OVER_UCX=(--mca pml ucx --mca osc ucx --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any -x "UCX_TLS=sm,self")

OPENMPI=("$PEERS/openmpi/bin/mpirun" "${TWO_RANKS[@]}")
MPICH=("$PEERS/mpich/bin/mpiexec" -bind-to core -n 2)
INTEL=("$PEERS/intel/bin/mpiexec" -n 2)
INTEL_VARIABLES=("I_MPI_ROOT=$PEERS/intel" "LD_LIBRARY_PATH=$PEERS/intel/lib" "FI_PROVIDER_PATH=$PEERS/intel/lib")

# Usage: build_for NAME MPI...
# Compiles NAME.c to NAME.MPI, for each.
build_for() {
    local mpi
    for mpi in "${@:2}"; do
        if [[ $mpi == installed ]]; then
            CC=mpicc build "$1.$mpi"
        else
            build_with "$mpi" "$1.$mpi" -lmpi
        fi
    done
}

# Usage: record_mpi MPI...
record_mpi() {
    local mpi
    for mpi; do
        case $mpi in
        installed) record "the installed Open MPI" mpirun --version ;;
        openmpi)
            record "Open MPI" "${OPENMPI[0]}" --version
            record UCX "$PEERS/openmpi/bin/ucx_info" -v
            ;;
        mpich) record MPICH "${MPICH[0]}" --version ;;
        intel) record "Intel MPI" env "${INTEL_VARIABLES[@]}" "${INTEL[0]}" --version ;;
        esac
    done
}
