//! The choice of network interfaces: which of this host's addresses to offer, and which of a peer's to try.

use std::{cmp::Reverse, fmt, fs, net::IpAddr, os::unix::fs::MetadataExt, path::Path};

use corewire_btl::{Error, Result, StdioGuard, error, params::Config};
use ipnet::IpNet;
use nix::{ifaddrs, net::if_::InterfaceFlags, sys::socket::SockaddrStorage};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Sighting, params::INTERFACES};

/// One address of an interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// The address, with the length of its subnet's prefix.
    pub net: IpNet,
    is_up: bool,
}

impl Interface {
    /// The address.
    pub fn address(&self) -> IpAddr {
        self.net.addr()
    }

    /// Lower is better: what has hardware before other bridges and tunnels, then the faster, then IPv4. Loopback is
    /// last.
    fn merit(&self) -> impl Ord + use<> {
        let facts = Path::new("/sys/class/net").join(&self.name);
        let speed =
            fs::read_to_string(facts.join("speed")).ok().and_then(|text| text.trim().parse::<u32>().ok());
        (self.address().is_loopback(), !has_hardware(&facts), Reverse(speed), self.address().is_ipv6())
    }
}

/// Whether the interface with these `facts` in sysfs is a NIC, or a bond, bridge or VLAN on top of one.
fn has_hardware(facts: &Path) -> bool {
    let leads_there = |entry: fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(b"lower_") && has_hardware(&entry.path())
    };
    facts.join("device").exists()
        || fs::read_dir(facts).is_ok_and(|entries| entries.flatten().any(leads_there))
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.net)
    }
}

#[derive(Clone, Debug)]
enum Pattern {
    Name(String),
    Subnet(IpNet),
}

/// What `COREWIRE_INTERFACES` asks for.
#[derive(Clone, Debug)]
pub struct Choice {
    patterns: Vec<Pattern>,
    /// Whether the patterns name what is not to be used.
    excludes: bool,
}

impl Choice {
    /// Reads the parameter.
    pub fn new(config: &Config) -> Result<Self> {
        let text = config.text(&INTERFACES);
        let pattern = |word: &str| match word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)) {
            Ok(subnet) => Ok(Pattern::Subnet(subnet)),
            // No interface has such a name, so it was meant as an address.
            Err(_) if word.contains('/') || word.split('.').all(|part| part.parse::<u32>().is_ok()) => {
                let name = INTERFACES.name;
                Err(error!(Parameter, "{name}={text:?} is not valid: {word} is no subnet like 10.1.0.0/16"))
            }
            Err(_) => Ok(Pattern::Name(word.to_owned())),
        };
        let patterns =
            text.trim_start_matches('^').split_terminator(',').map(pattern).collect::<Result<_>>()?;
        Ok(Self { patterns, excludes: text.starts_with('^') })
    }

    /// Whether the user has named nothing, so that any interface will do.
    pub fn is_open(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The place in the list of an interface or device that has this name or address. `None` rules it out.
    pub fn rank(&self, name: &str, address: Option<IpAddr>) -> Option<usize> {
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Name(wanted) => wanted == name,
            Pattern::Subnet(subnet) => address.is_some_and(|address| subnet.contains(&address)),
        };
        let place = self.patterns.iter().position(matches);
        if self.excludes || self.is_open() { place.is_none().then_some(0) } else { place }
    }

    /// The place of `interface` in the list, or why it is not used.
    fn judge(&self, interface: &Interface) -> Result<usize, &'static str> {
        let rank = self.rank(&interface.name, Some(interface.address()));
        match interface.address() {
            _ if !interface.is_up => Err("it is down"),
            IpAddr::V6(address) if address.is_unicast_link_local() => Err("its address is link-local"),
            _ => rank.ok_or("COREWIRE_INTERFACES leaves it out"),
        }
    }

    fn select(&self, all: &[Interface]) -> Vec<Interface> {
        let _stdio = StdioGuard::new();
        let mut usable: Vec<_> =
            all.iter().filter(|interface| self.judge(interface).is_ok()).cloned().collect();
        usable.sort_by_cached_key(|interface| (self.judge(interface), interface.merit()));
        usable
    }
}

/// Every address of every interface, used or not.
pub fn all() -> Result<Vec<Interface>> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    };
    let interface = |entry: ifaddrs::InterfaceAddress| {
        Some(Interface {
            net: IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok()?,
            name: entry.interface_name,
            is_up: entry.flags.contains(InterfaceFlags::IFF_UP),
        })
    };
    let _stdio = StdioGuard::new();
    let entries = ifaddrs::getifaddrs().map_err(|cause| Error::system("list the interfaces", cause))?;
    Ok(entries.filter_map(interface).collect())
}

/// The addresses to use, best first. There is at least one, or an error that lists what the host has.
pub fn chosen(config: &Config) -> Result<Vec<Interface>> {
    let (choice, all) = (Choice::new(config)?, all()?);
    let chosen = choice.select(&all);
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let verdict = |interface| Some(format!("{interface}: {}", choice.judge(interface).err()?));
    let verdicts = all.iter().filter_map(verdict).collect::<Vec<_>>().join("; ");
    Err(match &*verdicts {
        "" => error!(Unreachable, "no network interface has an address"),
        _ => error!(Unreachable, "no network interface can be used ({verdicts})"),
    })
}

/// Every address, and why any is not used.
pub fn survey(config: &Config) -> Result<Vec<Sighting>> {
    let choice = Choice::new(config)?;
    let sight = |interface: Interface| Sighting {
        unused: choice.judge(&interface).err().map(str::to_owned),
        detail: interface.net.to_string(),
        name: interface.name,
    };
    Ok(all()?.into_iter().map(sight).collect())
}

/// Names a network namespace in a running kernel: those who share one share their loopback. It is a hint, since
/// a cloned virtual machine has its parent's, and so have all that cannot read /proc.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Site(pub [u8; 16]);

impl Site {
    /// The calling thread's.
    pub fn here() -> Self {
        let _stdio = StdioGuard::new();
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).unwrap_or(0);
        let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        Self((boot ^ u128::from(namespace)).to_le_bytes())
    }
}

/// Which of a peer's `offered` addresses to try, best first, from a host that uses `own`.
///
/// Loopback is first on the same [`Site`], and left out elsewhere. Those on a subnet of `own` come before those
/// that need a router. One that this host has too, as docker0 has everywhere, leads back here and is last.
pub fn to_try(own: &[Interface], offered: &[IpAddr], same_site: bool) -> Vec<IpAddr> {
    let distance = |address: &IpAddr| {
        if address.is_loopback() {
            0
        } else if !same_site && own.iter().any(|interface| interface.address() == *address) {
            usize::MAX
        } else {
            1 + own.iter().position(|interface| interface.net.contains(address)).unwrap_or(own.len())
        }
    };
    let mut addresses: Vec<_> =
        offered.iter().copied().filter(|address| same_site || !address.is_loopback()).collect();
    addresses.sort_by_key(distance);
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_has_hardware_only_if_a_nic_is_beneath_it() {
        let sysfs = tempfile::tempdir().unwrap();
        for path in ["br0/lower_bond0/lower_eth0/device", "docker0/lower_veth0", "docker0/upper_odd/device"] {
            fs::create_dir_all(sysfs.path().join(path)).unwrap();
        }
        assert_eq!(["br0", "docker0"].map(|name| has_hardware(&sysfs.path().join(name))), [true, false]);
    }

    fn host() -> Vec<Interface> {
        let interface = |(name, net): (&str, &str)| Interface {
            name: name.to_owned(),
            net: net.parse().unwrap(),
            is_up: name != "down0",
        };
        let all = [
            ("lo", "127.0.0.1/8"),
            ("slow0", "fd00:1::7/64"),
            ("slow0", "fe80::7/64"),
            ("slow0", "10.1.0.7/16"),
            ("fast0", "10.2.0.7/16"),
            ("down0", "10.3.0.7/16"),
            ("bridge0", "172.17.0.1/16"),
        ];
        all.map(interface).into()
    }

    fn select(text: &str) -> Result<Vec<String>> {
        let mut config = Config::new([INTERFACES])?;
        config.set(INTERFACES.name, text)?;
        Ok(Choice::new(&config)?.select(&host()).iter().map(|chosen| chosen.address().to_string()).collect())
    }

    #[test]
    fn by_default_every_routable_address_that_is_up_is_used_and_loopback_is_last() {
        assert_eq!(select("").unwrap(), ["10.1.0.7", "10.2.0.7", "172.17.0.1", "fd00:1::7", "127.0.0.1"]);
    }

    #[test]
    fn names_subnets_and_addresses_choose_in_the_order_given() {
        assert_eq!(select("fast0, slow0").unwrap(), ["10.2.0.7", "10.1.0.7", "fd00:1::7"]);
        assert_eq!(
            select("fd00::/16,127.0.0.1,10.2.0.0/16").unwrap(),
            ["fd00:1::7", "127.0.0.1", "10.2.0.7"]
        );
        assert!(select("down0,absent0,192.168.0.0/24").unwrap().is_empty());
    }

    #[test]
    fn a_caret_leaves_out_every_name_and_subnet_after_it() {
        assert_eq!(select("^bridge0;fd00::/16").unwrap(), ["10.1.0.7", "10.2.0.7", "127.0.0.1"]);
        assert!(select("fast0,^slow0").is_err());
    }

    #[test]
    fn a_mistyped_subnet_is_an_error_that_names_it() {
        for word in ["10.1.0.0/33", "10.1/16", "10.1.0.256", "fd00::/x"] {
            let error = select(&format!("lo,{word}")).unwrap_err().to_string();
            assert!(error.contains(INTERFACES.name) && error.contains(&format!("{word} is no")), "{error}");
        }
    }

    #[test]
    fn a_shared_subnet_is_tried_first_and_an_address_that_leads_back_here_last() {
        let offered =
            ["172.17.0.1", "192.168.0.9", "10.2.0.9", "127.0.0.1"].map(|text| text.parse().unwrap());
        let [bridge, routed, near, loopback] = offered;
        assert_eq!(to_try(&host(), &offered, false), [near, routed, bridge]);
        assert_eq!(to_try(&host(), &offered, true), [loopback, near, bridge, routed]);
    }
}
