//! This transport's own parameters.

use corewire_btl::params::{Kind, Param};

pub(crate) const PROVIDER: Param = Param {
    name: "COREWIRE_OFI_PROVIDER",
    kind: Kind::Text,
    default: "",
    help: "The libfabric provider, such as `efa`, `cxi` or `tcp;ofi_rxm`. Naming one puts ofi before every other \
           network. By default, the first on hardware, or else the first that reaches other hosts. \
           One with a defect that cannot be avoided, such as `psm2` or `ofi_rxm`, is used only when it is named.",
};

pub(crate) const DEVICE: Param = Param {
    name: "COREWIRE_OFI_DEVICE",
    kind: Kind::Text,
    default: "",
    help: "The provider's device, which libfabric calls a domain, such as `cxi1`. By default, its first.",
};

/// The parameters that `ofi` adds to those of every network.
pub const PARAMS: &[Param] = &[PROVIDER, DEVICE, corewire_fabric::LIBRARY];
