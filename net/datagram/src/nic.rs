//! The real [`Network`]: a port for each channel, and the system's clock.

use std::time::{Duration, Instant};

use corewire_btl::{Peer, PeerMap, Result};
use corewire_fabric::{Code, Info, sys::fi_addr_t};

use crate::{
    location::Location,
    port::Port,
    protocol::{Channel, Network, Place, SMALL},
};

#[derive(Debug)]
pub struct Nic {
    /// By channel.
    pub ports: [Port; 2],
    pub location: Location,
    /// For each peer, what each port calls the peer's port of the same channel.
    destinations: PeerMap<[fi_addr_t; 2]>,
    opened: Instant,
    /// Packets that the provider has refused, as it does for want of a route or at a firewall's word.
    pub refused: u64,
}

impl Nic {
    /// For data packets of `packet` bytes, of which peers may have `window` in flight.
    pub fn open(info: &Info, packet: usize, window: usize) -> Result<Self> {
        // The rest is for acknowledgements and probes, and for peers that have yet to be told their share.
        let receives = 2 * window + 16;
        let ports = [Port::open(info, SMALL, receives)?, Port::open(info, packet, receives)?];
        let location =
            Location::new(info, [ports[0].inner.endpoint.name()?, ports[1].inner.endpoint.name()?])?;
        Ok(Self { ports, location, destinations: PeerMap::default(), opened: Instant::now(), refused: 0 })
    }

    pub fn info(&self) -> &Info {
        self.ports[0].inner.endpoint.info()
    }

    #[cold]
    fn note_refusal(&mut self, peer: Peer, code: Code) {
        self.refused += 1;
        if self.refused.is_power_of_two() {
            log::warn!("datagram: {}", code.during(format_args!("send a packet to {peer}")));
        }
    }
}

impl Network for Nic {
    #[inline]
    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn learn(&mut self, peer: Peer, place: &Place) -> Result<()> {
        let theirs = Location::of(place);
        self.location.reaches(theirs)?;
        let [priority, data] = Channel::BOTH
            .map(|channel| self.ports[channel as usize].inner.endpoint.insert(theirs.name(channel)));
        self.destinations.insert(peer, [priority?, data?]);
        Ok(())
    }

    fn forget(&mut self, peer: Peer) {
        for (port, destination) in self.ports.iter().zip(self.destinations.remove(peer).into_iter().flatten())
        {
            // SAFETY: that port has inserted it, and the last packet to it left long ago.
            unsafe { port.inner.endpoint.remove(destination) };
        }
    }

    #[inline]
    fn transmit(&mut self, peer: Peer, channel: Channel, packet: &[u8]) -> bool {
        let destinations = *self.destinations.get(peer).expect("a peer is learned before it is sent to");
        // SAFETY: that port has inserted it.
        match unsafe { self.ports[channel as usize].send(destinations[channel as usize], packet) } {
            Ok(()) => {}
            Err(Code::AGAIN) => return false,
            // It counts as lost. If they all are, the peer's silence ends the connection.
            Err(code) => self.note_refusal(peer, code),
        }
        true
    }
}
