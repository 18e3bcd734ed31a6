//! Defects that a provider's attributes do not show, and that would lose data, crash or spin. Those of software
//! providers are shown without corewire by `conformance/tests/ofi/defects.c`. The rest are from libfabric's source.

use std::env;

use corewire_btl::{Result, error};
use corewire_fabric::{Info, sys::Version};

/// Whether it is rxd, which makes packets in software whatever is under it.
pub fn is_rxd(info: &Info) -> bool {
    info.provider().ends_with(";ofi_rxd")
}

/// Why it is used only when it is named: a defect that nothing here can avoid.
pub fn unavoidable(info: &Info) -> Option<&'static str> {
    info.provider().split(';').find_map(|layer| match layer {
        "psm" | "psm2" | "psm3" => Some(
            "its connect blocks, and aborts the process on a time-out (to use it, set COREWIRE_OFI_PROVIDER)",
        ),
        "ofi_rxm" => Some("its close can crash or leak (to use it, set COREWIRE_OFI_PROVIDER)"),
        "net" if info.library().version < Version::new(1, 18) => {
            Some("it leaks memory for each peer (to use it, set COREWIRE_OFI_PROVIDER)")
        }
        "shm" => Some("a peer that stops holds up all others (to use it, set COREWIRE_OFI_PROVIDER)"),
        _ => None,
    })
}

/// Whether a read can stall its connection for good.
pub fn has_broken_reads(info: &Info) -> bool {
    is_rxd(info)
}

/// The most operations that the provider may be given at once, if it would drop another rather than refuse it.
pub fn most_operations(info: &Info) -> usize {
    if is_rxd(info) && info.library().version < Version::new(2, 5) { info.tx().size } else { usize::MAX }
}

/// The longest packet that is safe. rxm fetches a longer one by a rendezvous of its own, and crashes if it meets
/// the offer while it closes the connection.
pub fn longest_packet(info: &Info) -> usize {
    if info.provider().ends_with(";ofi_rxm") { 16 << 10 } else { usize::MAX }
}

/// Whether it may crash if its endpoint is closed when half of a read's answer, or of a peer's write, has come.
pub fn cannot_close_during_a_transfer(info: &Info) -> bool {
    info.provider() == "tcp;ofi_rxm"
}

/// Such an endpoint may have to be leaked. That is safe only while nothing runs on it but corewire's own calls.
pub fn check_can_leak(info: &Info) -> Result<()> {
    // It gives rxm a thread, which the attributes do not show.
    const FORCED: &str = "FI_OFI_RXM_DATA_AUTO_PROGRESS";
    let is_on = |value: String| ["1", "on", "true", "yes"].iter().any(|on| value.eq_ignore_ascii_case(on));
    if cannot_close_during_a_transfer(info) && env::var(FORCED).is_ok_and(is_on) {
        let provider = info.provider();
        return Err(error!(Unsupported, "{provider} cannot be closed safely with {FORCED} on (unset it)"));
    }
    Ok(())
}

/// Whether a write cannot be trusted with immediate data, though `cq_data_size` says that it can.
pub fn has_broken_immediate_data(info: &Info) -> bool {
    let version = info.library().version;
    match info.provider() {
        // `fi_writemsg` refuses the flag.
        "cxi" => true,
        // It writes, and tells the target nothing.
        "opx" => version < Version::new(2, 1),
        // It crashes if a peer dies when half of such a write has come.
        "tcp;ofi_rxm" => version >= Version::new(1, 18),
        _ => false,
    }
}

/// Whether it may crash if a message is waiting as its endpoint closes: it gives the message's buffer back to the
/// connection that it has just freed.
pub fn cannot_close_with_a_message_waiting(info: &Info) -> bool {
    info.provider() == "verbs;ofi_rxm"
}

/// Whether it may lose the first packets of two peers that call each other at once. It keeps the process id of an
/// earlier peer, takes the crossing call for a new process's, and drops the connection that it has just made.
pub fn loses_first_packets(info: &Info) -> bool {
    matches!(info.provider(), "tcp" | "net")
}

/// Whether its wait descriptor stays readable when there is no work, so that sleeping on it would be spinning.
pub fn never_sleeps(info: &Info) -> bool {
    info.provider() == "net" && info.library().version <= Version::new(1, 17)
}
