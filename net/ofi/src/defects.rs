//! Defects that a provider's attributes do not show, and that would lose data, crash or spin. Each is shown without
//! corewire by `conformance/tests/ofi/defects.c`.

use std::env;

use corewire_btl::{Result, error};
use corewire_fabric::{Info, sys::Version};

fn is_rxd(info: &Info) -> bool {
    info.provider().ends_with(";ofi_rxd")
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

/// Whether it crashes if its endpoint is closed when half of a read's answer, or of a peer's write, has come.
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

/// Whether it crashes if a peer dies when half of its write with immediate data has come.
pub fn has_broken_immediate_data(info: &Info) -> bool {
    info.provider() == "tcp;ofi_rxm" && info.library().version >= Version::new(1, 18)
}

/// Whether it may crash if a message is waiting as its endpoint closes: it gives the message's buffer back to the
/// connection that it has just freed.
pub fn cannot_close_with_mail(info: &Info) -> bool {
    info.provider() == "verbs;ofi_rxm"
}

/// Whether its wait descriptor stays readable when there is no work, so that sleeping on it would be spinning.
pub fn never_sleeps(info: &Info) -> bool {
    info.provider() == "net" && info.library().version <= Version::new(1, 17)
}
