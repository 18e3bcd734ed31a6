//! The choice of a provider, and of one of its devices or interfaces.

use std::{fs, net::IpAddr};

use corewire_btl::{Result, StdioGuard, error, params::Config};
use corewire_fabric::{Info, Query, sys::FI_EP_DGRAM};
use corewire_wire::{
    Sighting,
    interfaces::{self, Choice},
};

use crate::{
    params::{PROVIDER, WINDOW},
    protocol::{LARGEST, SMALL},
    udp,
};

/// The providers that are tried when none is named, best first, with the transport's priority on each.
const KNOWN: [(&str, u8); 2] = [("usnic", 60), ("udp", 30)];
/// The priority on a provider that the user has named.
const NAMED: u8 = 90;

/// Whether the transport is worth opening unasked: the host has a usNIC, or a provider is named.
pub fn is_favoured(config: &Config) -> bool {
    let _guard = StdioGuard::new();
    let is_usnic = |device: fs::DirEntry| device.file_name().as_encoded_bytes().starts_with(b"usnic");
    !config.text(&PROVIDER).is_empty()
        || fs::read_dir("/sys/class/infiniband").is_ok_and(|devices| devices.flatten().any(is_usnic))
}

/// Every datagram endpoint that libfabric offers, and why any is not used.
pub fn survey(config: &Config) -> Result<Vec<Sighting>> {
    let sight = |(index, Offer { info, packet, rank, .. })| Sighting {
        name: info.name(),
        detail: format!(
            "{}packets of {packet} bytes",
            info.ip().map_or(String::new(), |ip| format!("{ip}, "))
        ),
        unused: rank.err().or((index > 0).then_some("another is better")).map(str::to_owned),
    };
    Ok(Offer::all(config)?.into_iter().enumerate().map(sight).collect())
}

/// One provider's endpoints on one device.
#[derive(Debug)]
pub struct Offer {
    pub info: Info,
    pub priority: u8,
    /// The longest packet, not counting the provider's prefix. A multiple of 8.
    pub packet: usize,
    /// Lower is better. The error says why it cannot be used.
    rank: Result<[usize; 3], &'static str>,
}

impl Offer {
    pub fn best(config: &Config) -> Result<Self> {
        let mut all = Self::all(config)?;
        if all.first().is_some_and(|offer| offer.rank.is_ok()) {
            return Ok(all.swap_remove(0));
        }
        let verdict = |Self { info, rank, .. }: &Self| Some(format!("{}: {}", info.device(), rank.err()?));
        Err(match (all.iter().filter_map(verdict).collect::<Vec<_>>().join("; "), config.text(&PROVIDER)) {
            (verdicts, _) if !all.is_empty() => {
                error!(Unreachable, "no datagram device can be used ({verdicts})")
            }
            (_, "") => error!(Unsupported, "libfabric has no datagram endpoints on usnic or udp"),
            (_, named) => {
                error!(Unsupported, "libfabric has no datagram endpoints on {named} ({})", PROVIDER.name)
            }
        })
    }

    /// Best first.
    fn all(config: &Config) -> Result<Vec<Self>> {
        let _guard = StdioGuard::new();
        let (library, choice) = (corewire_fabric::load(config)?, Choice::new(config)?);
        // The user may have named only a device, which is no interface.
        let interfaces = interfaces::chosen(config).unwrap_or_default();
        let providers = match config.text(&PROVIDER) {
            "" => KNOWN.to_vec(),
            named => vec![(named, NAMED)],
        };
        let mut all = Vec::new();
        for (order, (provider, priority)) in providers.into_iter().enumerate() {
            for info in (Query { provider, ..Query::messages(FI_EP_DGRAM) }).run(library)? {
                let (packet, ip) = (packet_size(&info, config.number(&WINDOW)), info.ip());
                let merit = interfaces.iter().position(|interface| Some(interface.address()) == ip);
                let rank = match choice.rank(info.device(), ip) {
                    _ if packet < SMALL => Err("its packets are too short"),
                    _ if matches!(ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local()) => {
                        Err("its address is link-local")
                    }
                    Some(place) => Ok([place, order, merit.unwrap_or(usize::MAX)]),
                    None => Err("COREWIRE_INTERFACES leaves it out"),
                };
                all.push(Self { info, priority, packet, rank });
            }
        }
        all.sort_by_key(|offer| offer.rank);
        Ok(all)
    }
}

fn packet_size(info: &Info, window: usize) -> usize {
    let offered = info.endpoint().max_msg_size.saturating_sub(info.prefix()).min(LARGEST);
    let fitting =
        if info.provider() == "udp" { udp::longest_packet(info, window).max(SMALL) } else { offered };
    offered.min(fitting) / 8 * 8
}
