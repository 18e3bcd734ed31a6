# shellcheck shell=bash
# The network transports on loopback, beside a bare socket, Open MPI's tcp and fi_pingpong.

# shellcheck source=/dev/null
source "$SOURCES/modes/launchers.sh"
command -v fi_pingpong >/dev/null || fail "cannot find fi_pingpong: install libfabric-bin"
need_peers openmpi
record "Open MPI" "${OPENMPI[0]}" --version
record libfabric fi_info --version
need_corewire all
option --pool

build limits
enter socket "$PROGRAMS/limits" tcp
build_for mpi_yardstick openmpi
enter ompi-tcp "${OPENMPI[@]}" "${OVER_TCP[@]}" "$PROGRAMS/mpi_yardstick.openmpi" 20
enter fi-rxm "$SOURCES/fabric_yardstick" 'tcp;ofi_rxm'

bench=("$BUILD/corewire-bench" --format plain)
tcp=COREWIRE_TRANSPORTS=self,tcp
rxm=("COREWIRE_TRANSPORTS=self,ofi" "COREWIRE_OFI_PROVIDER=tcp;ofi_rxm")
enter tcp "$tcp" "${bench[@]}" latency rate atomics pingpong medium bandwidth
enter tcp-rendezvous "$tcp" COREWIRE_EAGER_MAX=1k "${bench[@]}" pingpong medium
enter tcp-overlap "$tcp" "${bench[@]}" overlap
option --every tcp-overlap=5
enter shm COREWIRE_TRANSPORTS=self,shm "${bench[@]}" latency
enter shm+tcp "${bench[@]}" latency mixed
enter ofi-rxm "${rxm[@]}" "${bench[@]}" latency rate pingpong
enter ofi-unpacked "${rxm[@]}" COREWIRE_PACKING=off "${bench[@]}" rate
enter ofi-rxd COREWIRE_TRANSPORTS=self,ofi "COREWIRE_OFI_PROVIDER=udp;ofi_rxd" "${bench[@]}" latency rate
enter datagram COREWIRE_TRANSPORTS=self,datagram "${bench[@]}" latency rate
