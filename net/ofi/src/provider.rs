//! Chooses a provider and a device, with as many capabilities as it has.
//!
//! Names matter only here, for the order of preference, and in `defects`.

use std::fs;

use corewire_btl::{Result, StdioGuard, error, params::Config};
use corewire_fabric::{Info, Query, sys::*};
use corewire_wire::{
    Sighting,
    interfaces::{self, Choice, Interface},
};

use crate::{
    defects,
    params::{DEVICE, PROVIDER},
};

const SOFTWARE: [&str; 6] = ["tcp", "net", "sockets", "udp", "shm", "sm2"];
/// The drivers of NICs that have a device under `infiniband`, but no reliable connections for verbs to use well.
const DRIVERS: [&str; 2] = ["efa", "hfi1"];

/// Only messages, and every mode that is implemented.
const MESSAGES: Query<'static> = {
    let plain = Query::messages(FI_EP_RDM);
    Query { mode: plain.mode | FI_RX_CQ_DATA, mr_mode: plain.mr_mode | FI_MR_HMEM, managed: true, ..plain }
};

/// Peers on this host, and on others.
const EVERYWHERE: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

/// What is asked for beside messages, best first. A provider enables only what it is asked for.
const EXTRAS: [u64; 4] = [FI_RMA | FI_ATOMIC | FI_HMEM, FI_RMA | FI_HMEM, FI_RMA | FI_ATOMIC, FI_RMA];

/// Whether a parameter asks for this transport, or the host has a NIC that it suits. It loads no library.
pub fn is_favoured(config: &Config) -> bool {
    let _guard = StdioGuard::new();
    let devices = |class: &str| fs::read_dir(format!("/sys/class/{class}")).into_iter().flatten().flatten();
    let is_suited = |device: fs::DirEntry| {
        fs::read_link(device.path().join("device/driver"))
            .is_ok_and(|driver| DRIVERS.iter().any(|name| driver.ends_with(name)))
    };
    is_named(config) || devices("cxi").next().is_some() || devices("infiniband").any(is_suited)
}

/// Each provider and device that has reliable datagram endpoints, and why any is not used.
pub fn survey(config: &Config) -> Result<Vec<Sighting>> {
    let preferences = Preferences::new(config)?;
    let mut offers = preferences.offers()?;
    offers.sort_by_cached_key(|offer| preferences.judge(offer));
    let mut sightings = Vec::<Sighting>::new();
    for offer in offers {
        let name = offer.name();
        if sightings.iter().any(|seen| seen.name == name) {
            continue;
        }
        let (detail, unused) = match preferences.judge(&offer) {
            Ok(_) if sightings.is_empty() => (abilities(&enrich(offer)?), None),
            verdict => (String::new(), Some(verdict.err().unwrap_or("another is preferred").to_owned())),
        };
        sightings.push(Sighting { name, detail, unused });
    }
    Ok(sightings)
}

/// What to open.
pub(crate) fn choose(config: &Config) -> Result<Info> {
    let preferences = Preferences::new(config)?;
    let offers = preferences.offers()?;
    let judged = offers.iter().filter_map(|offer| Some((preferences.judge(offer).ok()?, offer)));
    if let Some((_, best)) = judged.min_by_key(|&(merit, _)| merit) {
        return enrich(best.clone());
    }
    let verdict = |offer: &Info| Some(format!("{}: {}", offer.name(), preferences.judge(offer).err()?));
    let mut verdicts: Vec<_> = offers.iter().filter_map(verdict).collect();
    verdicts.sort();
    verdicts.dedup();
    let version = preferences.library.version;
    Err(match (preferences.provider, &*verdicts.join("; ")) {
        ("", "") => {
            error!(Unsupported, "libfabric {version} has no reliable datagram endpoints on this host")
        }
        (provider, "") => error!(
            Unsupported,
            "libfabric {version} has no provider {provider:?} with reliable datagram endpoints on this host \
             (see {} and `fi_info -t FI_EP_RDM`)",
            PROVIDER.name
        ),
        (_, verdicts) => error!(Unsupported, "no libfabric provider can be used ({verdicts})"),
    })
}

/// The transport's place among the others.
pub(crate) fn priority(config: &Config, info: &Info) -> u8 {
    match (is_named(config), is_software(info) || defects::is_rxd(info)) {
        (true, _) => 90,
        (false, false) => 70,
        (false, true) => 40,
    }
}

/// Whether only this host can reach an endpoint of `info`.
pub(crate) fn is_confined(info: &Info) -> bool {
    info.ip().map_or((info.raw().caps | info.domain().caps) & FI_REMOTE_COMM == 0, |ip| ip.is_loopback())
}

fn is_named(config: &Config) -> bool {
    [PROVIDER, DEVICE].iter().any(|param| !config.text(param).is_empty())
}

pub(crate) fn is_software(info: &Info) -> bool {
    info.provider().split(';').next().is_some_and(|core| SOFTWARE.contains(&core))
}

/// The same provider on the same device, for peers everywhere if it can have them. One that is not asked may state
/// any reach, and opx from 2.1 states none.
fn widen(offer: Info) -> Result<Info> {
    if offer.ip().is_some() || offer.can(EVERYWHERE) {
        return Ok(offer);
    }
    let query = Query { provider: offer.provider(), caps: FI_MSG | EVERYWHERE, ..MESSAGES };
    let is_wider = |other: &Info| other.is_same_device(&offer) && other.can(EVERYWHERE);
    Ok(query.run(offer.library())?.into_iter().find(is_wider).unwrap_or(offer))
}

/// The same provider on the same device, with the most that it has beside messages.
fn enrich(plain: Info) -> Result<Info> {
    for extra in EXTRAS.into_iter().filter(|_| !defects::has_broken_reads(&plain)) {
        let (provider, caps) = (plain.provider(), FI_MSG | extra | plain.raw().caps & EVERYWHERE);
        let query = Query { provider, caps, completion: FI_DELIVERY_COMPLETE, ..MESSAGES };
        // A key must fit one word of a registration.
        let is_usable =
            |offer: &Info| offer.is_same_device(&plain) && offer.can(caps) && offer.domain().mr_key_size <= 8;
        if let Some(richer) = query.run(plain.library())?.into_iter().find(is_usable) {
            return Ok(richer);
        }
    }
    Ok(plain)
}

fn abilities(info: &Info) -> String {
    let named = [(FI_MSG, "messages"), (FI_RMA, "put and get"), (FI_HMEM, "device memory")];
    let abilities: Vec<_> = named.iter().filter(|(caps, _)| info.can(*caps)).map(|(_, name)| *name).collect();
    format!("libfabric {}: {}", info.library().version, abilities.join(", "))
}

/// What the parameters ask for.
struct Preferences<'a> {
    library: &'static Library,
    provider: &'a str,
    device: &'a str,
    choice: Choice,
    /// Best first.
    interfaces: Vec<Interface>,
}

impl<'a> Preferences<'a> {
    fn new(config: &'a Config) -> Result<Self> {
        Ok(Self {
            library: corewire_fabric::load(config)?,
            provider: config.text(&PROVIDER).trim(),
            device: config.text(&DEVICE).trim(),
            choice: Choice::new(config)?,
            // Hardware may need none.
            interfaces: interfaces::chosen(config).unwrap_or_default(),
        })
    }

    fn offers(&self) -> Result<Vec<Info>> {
        Query { provider: self.provider, ..MESSAGES }.run(self.library)?.into_iter().map(widen).collect()
    }

    /// Whether the user has named a layer of `offer`, and not merely excluded others with `^`.
    fn names(&self, offer: &Info) -> bool {
        let is_named = |layer: &str| self.provider.split(';').any(|name| name.eq_ignore_ascii_case(layer));
        offer.provider().split(';').any(is_named)
    }

    /// Its merit, of which less is better, or why it is not used. Ties go to libfabric's own order.
    fn judge(&self, offer: &Info) -> Result<[usize; 4], &'static str> {
        if !self.device.is_empty() && self.device != offer.device() {
            return Err("COREWIRE_OFI_DEVICE leaves it out");
        }
        if let Some(defect) = defects::unavoidable(offer).filter(|_| !self.names(offer)) {
            return Err(defect);
        }
        let place =
            offer.ip().map(|ip| self.interfaces.iter().position(|interface| interface.address() == ip));
        let place = match place {
            Some(None) if self.choice.is_open() => return Err("its interface is down or link-local"),
            Some(None) => return Err("COREWIRE_INTERFACES leaves it out"),
            Some(Some(place)) => place,
            None if is_confined(offer) => usize::MAX,
            None => 0,
        };
        // `tcp` also finds `tcp;ofi_rxm`.
        let is_inexact = !offer.provider().eq_ignore_ascii_case(self.provider);
        Ok([is_inexact.into(), is_software(offer).into(), defects::is_rxd(offer).into(), place])
    }
}
