//! What the provider offers, and its answer to an application's hints.

use std::ffi::{CStr, c_int};

use corewire::limits;
use corewire_libfabric_sys::*;

/// Of the provider, its fabric and its domain.
pub const NAME: &CStr = c"corewire";
/// The longest payload that is copied during its call. One-sided operations keep their order up to this size.
pub const INJECT_SIZE: usize = limits::SMALL;
pub const MESSAGE_SIZE: usize = isize::MAX as usize;
/// An operand and its compare buffer go in one small message.
pub const ATOMIC_SIZE: usize = limits::SMALL / 2;
pub const IOV_LIMIT: usize = 16;
pub const RMA_IOV_LIMIT: usize = 4;
/// How many of an endpoint's operations may await their targets' answers. Nothing else has a queue of fixed size.
pub const LONGEST_QUEUE: usize = 1 << 16;
/// Applications allocate by the size that they are told.
const USUAL_QUEUE: usize = 1 << 12;
pub const ERROR_DATA_SIZE: usize = 512;
/// Of each kind, in a domain. Only memory and descriptors limit them.
const OBJECTS: usize = 1 << 16;
const PROTOCOL: u32 = FI_PROV_SPECIFIC | u16::from_be_bytes(*b"cw") as u32;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const TARGET: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TX_CAPS: u64 = MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 =
    MESSAGES | ONE_SIDED | FI_RECV | TARGET | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT;
const CAPS: u64 = TX_CAPS | RX_CAPS | REACH;

/// The flags that an endpoint may have as its defaults.
pub const TX_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

/// A target runs one-sided operations in the order of their sends. A tagged message may pass them.
const ORDER: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

/// The parts of an `fi_info` that are plain numbers. In hints, 0 asks for nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    pub caps: u64,
    pub addr_format: u32,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub endpoint: fi_ep_attr,
    pub domain: fi_domain_attr,
}

/// Sets each field to its limit, or declines if the hint is above that.
macro_rules! limits {
    ($hints:ident, $offer:ident; $($part:ident.$field:ident = $limit:expr;)*) => {$(
        $offer.$part.$field = $limit;
        if $hints.$part.$field > $offer.$part.$field {
            let (field, limit) = (stringify!($field), $offer.$part.$field);
            return Err(format!("{field} is {}, and the most is {limit}", $hints.$part.$field));
        }
    )*};
}

/// The offer that meets `hints` in version `api`, or why there is none. It needs no mode bit.
///
/// All traffic has one class. As on libfabric's own providers for such networks, a hint of another is no reason to decline.
pub fn answer(hints: &Attributes, api: Version) -> Result<Attributes, String> {
    let Attributes { tx, rx, endpoint, domain, .. } = hints;
    let caps = capabilities(within("caps", hints.caps | tx.caps | rx.caps, CAPS)?)
        | within("the domain's caps", domain.caps, REACH)?;
    within("msg_order", tx.msg_order | rx.msg_order, ORDER)?;
    within("comp_order", tx.comp_order | rx.comp_order, 0)?;
    choose("addr_format", hints.addr_format, &[FI_FORMAT_UNSPEC])?;
    let threading =
        [FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT];
    // An application that does not say may count on a target that makes no calls, as Open MPI's windows do.
    let progress = match caps & TARGET {
        0 => [FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO],
        _ => [FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL],
    };
    let mut offer = Attributes {
        caps,
        addr_format: FI_FORMAT_UNSPEC,
        tx: fi_tx_attr {
            caps: caps & TX_CAPS,
            op_flags: within("the transmit op_flags", tx.op_flags, TX_FLAGS)?,
            msg_order: ORDER,
            ..Default::default()
        },
        rx: fi_rx_attr {
            caps: caps & RX_CAPS,
            op_flags: within("the receive op_flags", rx.op_flags, RX_FLAGS)?,
            msg_order: ORDER,
            ..Default::default()
        },
        endpoint: fi_ep_attr {
            type_: choose("the endpoint's type", endpoint.type_, &[FI_EP_RDM])?,
            protocol: choose("protocol", endpoint.protocol, &[PROTOCOL])?,
            // All 64 bits are matched under any mask, so every format is met.
            mem_tag_format: if endpoint.mem_tag_format == 0 {
                u64::MAX / 3 * 2
            } else {
                endpoint.mem_tag_format
            },
            ..Default::default()
        },
        domain: fi_domain_attr {
            threading: choose("threading", domain.threading, &threading)?,
            // No control operation is asynchronous, so whichever model is asked for holds.
            control_progress: if domain.control_progress == 0 {
                FI_PROGRESS_AUTO
            } else {
                domain.control_progress
            },
            data_progress: choose("data_progress", domain.data_progress, &progress)?,
            resource_mgmt: choose("resource_mgmt", domain.resource_mgmt, &[FI_RM_ENABLED, FI_RM_DISABLED])?,
            av_type: choose("av_type", domain.av_type, &[FI_AV_TABLE, FI_AV_MAP])?,
            mr_mode: registration_mode(domain.mr_mode, api),
            caps: caps & REACH,
            ..Default::default()
        },
    };
    limits! { hints, offer;
        tx.inject_size = INJECT_SIZE;
        tx.size = tx.size.clamp(USUAL_QUEUE, LONGEST_QUEUE);
        tx.iov_limit = IOV_LIMIT;
        tx.rma_iov_limit = RMA_IOV_LIMIT;
        rx.total_buffered_recv = limits::UNEXPECTED;
        rx.size = rx.size.max(USUAL_QUEUE);
        rx.iov_limit = IOV_LIMIT;
        endpoint.protocol_version = 1;
        endpoint.max_msg_size = MESSAGE_SIZE;
        endpoint.max_order_raw_size = INJECT_SIZE;
        endpoint.max_order_war_size = INJECT_SIZE;
        endpoint.max_order_waw_size = INJECT_SIZE;
        endpoint.tx_ctx_cnt = 1;
        endpoint.rx_ctx_cnt = 1;
        endpoint.auth_key_size = 0;
        domain.mr_key_size = size_of::<u64>();
        domain.cq_data_size = size_of::<u32>();
        domain.cq_cnt = OBJECTS;
        domain.ep_cnt = OBJECTS;
        domain.tx_ctx_cnt = OBJECTS;
        domain.rx_ctx_cnt = OBJECTS;
        domain.cntr_cnt = OBJECTS;
        domain.mr_cnt = domain.mr_cnt.max(OBJECTS);
        domain.max_ep_tx_ctx = 1;
        domain.max_ep_rx_ctx = 1;
        domain.max_ep_stx_ctx = 0;
        domain.max_ep_srx_ctx = 0;
        domain.mr_iov_limit = 1;
        domain.auth_key_size = 0;
        domain.max_err_data = ERROR_DATA_SIZE;
    }
    Ok(offer)
}

/// Makes an `offer` that of a domain that is open, and has this `threading` and `mr_mode`, unless the `hints` forbid it.
pub fn confine(
    offer: &mut fi_domain_attr,
    hints: &fi_domain_attr,
    threading: fi_threading,
    mr_mode: c_int,
) -> Result<(), String> {
    if threading == FI_THREAD_DOMAIN {
        offer.threading = choose("the threading of the open domain", hints.threading, &[threading])?;
    }
    if offer.mr_mode != mr_mode {
        offer.mr_mode = within("the open domain's mr_mode", mr_mode as u64, hints.mr_mode as u64)? as c_int;
    }
    Ok(())
}

/// The primary capabilities that are `wanted`, the modifiers that they imply, and the secondary ones that go with those.
fn capabilities(wanted: u64) -> u64 {
    let mut caps = wanted;
    if caps & (MESSAGES | ONE_SIDED) == 0 {
        caps |= MESSAGES | ONE_SIDED | FI_DIRECTED_RECV;
    }
    for (primaries, modifiers) in [(MESSAGES, FI_SEND | FI_RECV), (ONE_SIDED, FI_READ | FI_WRITE | TARGET)] {
        if caps & primaries != 0 && caps & modifiers == 0 {
            caps |= modifiers;
        }
    }
    let with =
        |needs: &[u64], secondary| if needs.iter().all(|need| caps & need != 0) { secondary } else { 0 };
    // Only an application that asks for this host alone is kept from the network.
    let reach = if wanted & REACH == FI_LOCAL_COMM { FI_LOCAL_COMM } else { REACH };
    caps | with(&[FI_MSG, FI_RECV], FI_MULTI_RECV)
        | with(&[FI_RECV], FI_SOURCE)
        | with(&[TARGET], FI_RMA_EVENT)
        | reach
}

/// A bit in the answer is a demand, and none is needed. An application that wants one sets it when it opens its domain.
fn registration_mode(supported: c_int, api: Version) -> c_int {
    const BASIC: c_int = FI_MR_BASIC as c_int;
    const SCALABLE: c_int = FI_MR_SCALABLE as c_int;
    match supported {
        BASIC | SCALABLE => supported,
        _ if api < Version::new(1, 5) => SCALABLE,
        _ if supported & !FI_MR_LOCAL == BASIC => BASIC,
        _ => 0,
    }
}

fn within(name: &str, bits: u64, offered: u64) -> Result<u64, String> {
    match bits & !offered {
        0 => Ok(bits),
        others => Err(format!("the bits {others:#x} of {name} are not offered")),
    }
}

/// The first choice is the default.
fn choose(name: &str, hint: u32, choices: &[u32]) -> Result<u32, String> {
    match hint {
        0 => Ok(choices[0]),
        _ if choices.contains(&hint) => Ok(hint),
        _ => Err(format!("{name} is {hint}, and the choices are {choices:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(hint: impl FnOnce(&mut Attributes)) -> Result<Attributes, String> {
        let mut hints = Attributes::default();
        hint(&mut hints);
        answer(&hints, Version::new(1, 17))
    }

    #[test]
    fn without_hints_everything_is_offered_and_that_offer_is_met_again() {
        let offer = ask(|_| {}).unwrap();
        assert_eq!((offer.caps, offer.domain.threading, offer.domain.mr_mode), (CAPS, FI_THREAD_SAFE, 0));
        assert_eq!(format!("{:?}", ask(|hints| *hints = offer).unwrap()), format!("{offer:?}"));
    }

    #[test]
    fn only_the_primary_capabilities_and_modifiers_that_are_asked_for_are_enabled() {
        let caps = |wanted| ask(|hints| hints.caps = wanted).unwrap().caps;
        assert_eq!(caps(FI_TAGGED), FI_TAGGED | FI_SEND | FI_RECV | FI_SOURCE | REACH);
        assert_eq!(caps(FI_MSG | FI_SEND | FI_LOCAL_COMM), FI_MSG | FI_SEND | FI_LOCAL_COMM);
        assert_eq!(caps(FI_RMA | FI_REMOTE_READ), FI_RMA | FI_REMOTE_READ | FI_RMA_EVENT | REACH);
    }

    #[test]
    fn a_hint_that_cannot_be_met_is_declined_by_name() {
        let declines =
            |name, hint: fn(&mut Attributes)| assert!(ask(hint).unwrap_err().contains(name), "{name}");
        declines("caps", |hints| hints.caps = FI_TAGGED | FI_HMEM);
        declines("caps", |hints| hints.rx.caps = FI_HMEM);
        declines("type", |hints| hints.endpoint.type_ = FI_EP_DGRAM);
        declines("addr_format", |hints| hints.addr_format = FI_SOCKADDR_IN);
        declines("msg_order", |hints| hints.tx.msg_order = FI_ORDER_SAW);
        declines("op_flags", |hints| hints.tx.op_flags = FI_MATCH_COMPLETE);
        declines("inject_size", |hints| hints.tx.inject_size = INJECT_SIZE + 1);
        declines("size", |hints| hints.tx.size = LONGEST_QUEUE + 1);
        declines("cq_data_size", |hints| hints.domain.cq_data_size = 8);
    }

    #[test]
    fn progress_is_automatic_for_a_target_or_on_request() {
        let progress = |caps, hint| {
            ask(|hints| (hints.caps, hints.domain.data_progress) = (caps, hint)).unwrap().domain.data_progress
        };
        assert_eq!([progress(FI_RMA, 0), progress(FI_MSG, FI_PROGRESS_AUTO)], [FI_PROGRESS_AUTO; 2]);
        assert_eq!([progress(FI_MSG, 0), progress(FI_RMA, FI_PROGRESS_MANUAL)], [FI_PROGRESS_MANUAL; 2]);
    }

    #[test]
    fn an_open_domain_answers_with_its_own_modes_or_declines() {
        let confined = |threading, mr_mode| {
            let hints = fi_domain_attr { threading, mr_mode, ..Default::default() };
            let mut offer = ask(|all| all.domain = hints).unwrap().domain;
            let confined = confine(&mut offer, &hints, FI_THREAD_DOMAIN, FI_MR_VIRT_ADDR);
            confined.ok().map(|()| (offer.threading, offer.mr_mode))
        };
        assert_eq!(confined(0, FI_MR_VIRT_ADDR | FI_MR_LOCAL), Some((FI_THREAD_DOMAIN, FI_MR_VIRT_ADDR)));
        assert_eq!([confined(FI_THREAD_SAFE, FI_MR_VIRT_ADDR), confined(0, FI_MR_LOCAL)], [None; 2]);
    }

    #[test]
    fn a_choice_is_answered_with_itself() {
        let offer = ask(|hints| {
            (hints.domain.threading, hints.domain.av_type) = (FI_THREAD_DOMAIN, FI_AV_MAP);
            hints.domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        });
        let fi_domain_attr { threading, av_type, mr_mode, .. } = offer.unwrap().domain;
        assert_eq!((threading, av_type, mr_mode), (FI_THREAD_DOMAIN, FI_AV_MAP, 0));
        assert_eq!(registration_mode(0, Version::new(1, 4)), FI_MR_SCALABLE as c_int);
        assert_eq!(registration_mode(FI_MR_BASIC as c_int, Version::new(1, 5)), FI_MR_BASIC as c_int);
    }
}
