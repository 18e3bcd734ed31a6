//! The transports that run on any machine, for tests that hold on each of them.

/// A path between two ranks. `verbs` needs a device, and has its tests in `conformance/tests/verbs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Shm,
    Tcp,
    Ofi,
    Datagram,
}

impl Transport {
    /// The environment that leaves ranks no other path, on loopback.
    pub fn variables(self) -> Vec<(&'static str, &'static str)> {
        let only = |transports| vec![("COREWIRE_TRANSPORTS", transports), ("COREWIRE_INTERFACES", "lo")];
        match self {
            Self::Shm => only("self,shm"),
            Self::Tcp => only("self,tcp"),
            Self::Datagram => only("self,datagram"),
            Self::Ofi => {
                // By default rxm clears 64 MiB for each endpoint.
                let rxm = [("COREWIRE_OFI_PROVIDER", "tcp;ofi_rxm"), ("FI_OFI_RXM_MSG_RX_SIZE", "128")];
                [only("self,ofi"), rxm.into()].concat()
            }
        }
    }
}

/// Makes a module of tests, one for each transport, from the function `fn $name(Transport)` beside it.
macro_rules! on_every_transport {
    ($name:ident) => {
        $crate::harness::on_every_transport!($name: shm Shm, tcp Tcp, ofi Ofi, datagram Datagram);
    };
    ($name:ident: $($test:ident $transport:ident),*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$name($crate::harness::Transport::$transport);
            })*
        }
    };
}
pub(crate) use on_every_transport;
