//! Finds the ports, says why any is not used, and chooses one.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use corewire_btl::{Result, error, params::Config};
use corewire_ibverbs_sys::*;
use corewire_wire::{Sighting, interfaces::Choice, params::INTERFACES};

use crate::{
    address::Place,
    nic::Device,
    params::{DEVICE, GID, SERVICE_LEVEL, TRAFFIC_CLASS},
};

const CLASS: &str = "/sys/class/infiniband";
/// In `ibv_port_attr::flags`: even InfiniBand packets need a global header here.
const GRH_REQUIRED: u8 = 1;

/// A port that can be used.
pub struct Port {
    pub name: String,
    pub device: Arc<Device>,
    pub number: u8,
    pub attributes: ibv_port_attr,
    pub place: Place,
    /// Its own part of a path.
    origin: ibv_ah_attr,
    /// Its place in `COREWIRE_INTERFACES`.
    rank: usize,
}

impl Port {
    /// The best one: the first that the user has named, then one that is not onloaded, then InfiniBand, then the
    /// fastest.
    pub fn choose(config: &Config) -> Result<Self> {
        let (mut usable, mut reasons) = (Vec::new(), Vec::new());
        for Found { name, port, .. } in scan(config)? {
            port.map_or_else(|why| reasons.push(format!("{name}: {why}")), |port| usable.push(port));
        }
        usable.into_iter().min_by_key(Self::merit).ok_or_else(|| match &*reasons {
            [] => error!(Unsupported, "this host has no RDMA device"),
            _ => error!(Unreachable, "no RDMA port can be used ({})", reasons.join("; ")),
        })
    }

    /// The way from here to `place`.
    pub fn path(&self, place: &Place) -> ibv_ah_attr {
        let grh = ibv_global_route { dgid: ibv_gid { raw: place.gid }, ..self.origin.grh };
        ibv_ah_attr { grh, dlid: place.lid.get(), ..self.origin }
    }

    /// Whether it is Omni-Path's, whose driver runs verbs on the host's CPUs. libfabric reaches the hardware directly.
    pub fn is_onloaded(&self) -> bool {
        fs::read_link(self.sysfs().join("device/driver")).is_ok_and(|driver| driver.ends_with("hfi1"))
    }

    /// Its device's directory.
    fn sysfs(&self) -> PathBuf {
        Path::new(CLASS).join(self.name.rsplit_once(':').map_or("", |(device, _)| device))
    }

    /// Lower is better.
    fn merit(&self) -> impl Ord + use<> {
        let rate =
            fs::read_to_string(self.sysfs().join(format!("ports/{}/rate", self.number))).unwrap_or_default();
        let gigabits = rate.split([' ', '.']).next().and_then(|whole| whole.parse::<i32>().ok());
        (self.rank, self.is_onloaded(), !self.place.is_infiniband(), -gigabits.unwrap_or(0))
    }
}

/// Whether a parameter names a device, or the host has one for InfiniBand or RoCE.
pub fn is_favoured(config: &Config) -> bool {
    let is_adapter = |device: PathBuf| {
        fs::read_to_string(device.join("node_type")).is_ok_and(|kind| kind.trim().ends_with(": CA"))
    };
    !config.text(&DEVICE).is_empty() || devices().any(is_adapter)
}

/// Every port of every device, and why any is not used.
pub fn survey(config: &Config) -> Result<Vec<Sighting>> {
    let all = scan(config)?;
    let best = all.iter().filter_map(|found| found.port.as_ref().ok()).min_by_key(|port| port.merit());
    let sight = |Found { name, detail, port }: &Found| Sighting {
        name: name.clone(),
        detail: port.as_ref().map_or(detail.clone(), |port| format!("{detail}, {}", port.place)),
        unused: match port {
            Ok(_) => best.filter(|best| best.name != *name).map(|best| format!("{} comes first", best.name)),
            Err(why) => Some(why.clone()),
        },
    };
    Ok(all.iter().map(sight).collect())
}

struct Found {
    name: String,
    detail: String,
    port: Result<Port, String>,
}

fn devices() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(CLASS).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn scan(config: &Config) -> Result<Vec<Found>> {
    // With nothing to find, the library is not loaded, and so can neither be missed nor complain.
    if devices().next().is_none() {
        return Ok(Vec::new());
    }
    let (choice, mut all) = (Choice::new(config)?, Vec::new());
    corewire_rcache::fork::protect();
    let mut devices = Device::open_all()?;
    // So that hosts alike choose alike.
    devices.sort_by(|a, b| a.0.cmp(&b.0));
    for (name, device) in devices {
        match device {
            Ok(device) => all.extend(
                (1..=device.limits.phys_port_cnt)
                    .map(|number| examine(config, &choice, &name, &device, number)),
            ),
            Err(why) => all.push(Found { name, detail: "a device".to_owned(), port: Err(why.to_string()) }),
        }
    }
    Ok(all)
}

fn examine(config: &Config, choice: &Choice, device_name: &str, device: &Arc<Device>, number: u8) -> Found {
    let name = format!("{device_name}:{number}");
    let attributes = match device.port(number) {
        Ok(attributes) => attributes,
        Err(why) => return Found { name, detail: "a port".to_owned(), port: Err(why.to_string()) },
    };
    let is_ethernet = u32::from(attributes.link_layer) == IBV_LINK_LAYER_ETHERNET;
    let state = match attributes.state {
        IBV_PORT_ACTIVE => "active",
        IBV_PORT_INIT | IBV_PORT_ARMED => "waiting for a subnet manager",
        _ => "down",
    };
    let layer = if is_ethernet { "Ethernet" } else { "InfiniBand" };
    let detail = format!("{layer}, {state}, MTU {}", 128 << attributes.active_mtu.min(IBV_MTU_4096));

    let port = if !["", device_name, &name].contains(&config.text(&DEVICE)) {
        Err(format!("{} leaves it out", DEVICE.name))
    } else if attributes.state != IBV_PORT_ACTIVE {
        Err(format!("it is {state}"))
    } else if device.limits.max_srq == 0 || device.limits.max_qp_rd_atom == 0 {
        Err("it lacks shared receive queues or reads".to_owned())
    } else {
        let indices = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
        let gids = indices.filter_map(|index| Gid::read(device, device_name, number, index, attributes.lid));
        choose_gid(gids.collect(), config.signed(&GID), choice).map(|(rank, Gid { index, place, .. })| {
            let traffic_class = config.number(&TRAFFIC_CLASS) as u8;
            let grh =
                ibv_global_route { sgid_index: index, hop_limit: 64, traffic_class, ..Default::default() };
            let origin = ibv_ah_attr {
                grh,
                is_global: (is_ethernet || attributes.flags & GRH_REQUIRED != 0).into(),
                sl: config.number(&SERVICE_LEVEL) as u8,
                port_num: number,
                ..Default::default()
            };
            Port { name: name.clone(), device: device.clone(), number, attributes, place, origin, rank }
        })
    };
    Found { name, detail, port }
}

/// An entry of a port's GID table.
struct Gid {
    index: u8,
    place: Place,
    /// The network interface that RoCE takes it from.
    interface: String,
}

impl Gid {
    fn read(device: &Device, device_name: &str, port: u8, index: u8, lid: u16) -> Option<Self> {
        let entry = device.gid(port, index)?;
        // SAFETY: any bytes are a GID.
        let place = Place { gid: unsafe { entry.gid.raw }, lid: lid.into(), kind: entry.gid_type as u8 };
        let interface =
            fs::read_to_string(format!("{CLASS}/{device_name}/ports/{port}/gid_attrs/ndevs/{index}"));
        Some(Self { index, place, interface: interface.unwrap_or_default().trim().to_owned() })
    }
}

/// The best of `gids`, with its place in `choice`. `wanted` is an index, or -1.
fn choose_gid(mut gids: Vec<Gid>, wanted: isize, choice: &Choice) -> Result<(usize, Gid), String> {
    gids.retain(|gid| wanted < 0 || gid.index as isize == wanted);
    if gids.is_empty() {
        let which = if wanted < 0 { String::new() } else { format!(" {wanted} ({})", GID.name) };
        return Err(format!("it has no GID{which}"));
    }
    // InfiniBand's GIDs belong to no interface.
    let rank = |gid: &Gid| {
        if gid.place.is_infiniband() { Some(0) } else { choice.rank(&gid.interface, Some(gid.place.ip())) }
    };
    let merit = |(rank, Gid { place, .. }): &(usize, Gid)| {
        let is_link_local = matches!(place.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        let is_v2 = u32::from(place.kind) == IBV_GID_TYPE_ROCE_V2;
        (*rank, !is_v2, place.ip().is_ipv6(), is_link_local && !place.is_infiniband())
    };
    let allowed = gids.into_iter().filter_map(|gid| Some((rank(&gid)?, gid)));
    allowed.min_by_key(merit).ok_or_else(|| format!("{} leaves it out", INTERFACES.name))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    /// From a table with holes, as a NIC with a VLAN has it.
    fn choose(wanted: isize, interfaces: &str) -> Result<u8, String> {
        let table = [
            (0, IBV_GID_TYPE_ROCE_V1, "fe80::1", "eth0"),
            (1, IBV_GID_TYPE_ROCE_V2, "fe80::1", "eth0"),
            (4, IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1", "eth0"),
            (5, IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1", "eth0"),
            (8, IBV_GID_TYPE_ROCE_V2, "fe80::1", "eth0.7"),
            (9, IBV_GID_TYPE_ROCE_V2, "fd00::1", "eth0.7"),
        ];
        let gid = |(index, kind, gid, interface): (u8, u32, &str, &str)| {
            let place =
                Place { gid: gid.parse::<Ipv6Addr>().unwrap().octets(), lid: 0.into(), kind: kind as u8 };
            Gid { index, place, interface: interface.to_owned() }
        };
        let mut config = Config::new([INTERFACES]).unwrap();
        config.set(INTERFACES.name, interfaces).unwrap();
        choose_gid(table.map(gid).into(), wanted, &Choice::new(&config).unwrap()).map(|(_, gid)| gid.index)
    }

    #[test]
    fn roce_v2_with_ipv4_is_preferred_unless_the_user_says_otherwise() {
        assert_eq!([choose(-1, ""), choose(-1, "eth0.7,eth0"), choose(4, "")], [Ok(5), Ok(9), Ok(4)]);
    }

    #[test]
    fn a_choice_that_leaves_no_gid_names_its_parameter() {
        assert!(choose(2, "").unwrap_err().contains(GID.name));
        assert!(choose(-1, "10.1.0.0/16").unwrap_err().contains(INTERFACES.name));
    }
}
