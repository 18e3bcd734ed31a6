//! What is kept for each peer. An idle link holds no buffer.

use std::{
    io,
    net::SocketAddr,
    ops::{Index, IndexMut},
};

use corewire_btl::{Error, Peer, PeerMap, Result};
use corewire_wire::{Secret, Vigil};

use crate::{dial::Dial, inflow::Inflow, outflow::Outflow, socket::Socket};

#[derive(Debug)]
pub enum Stage {
    /// Nothing has been sent, so there is no socket.
    Idle(Secret, Box<[SocketAddr]>),
    Dialling(Box<Dial>),
    Open(Socket),
    Failed(Error),
}

#[derive(Debug)]
pub struct Link {
    pub stage: Stage,
    pub outflow: Outflow,
    pub inflow: Inflow,
    /// How many messages in the outflow were answered "taken".
    pub taken: u32,
    /// A send was answered "full".
    pub owes_room: bool,
    /// It is in the list of links to flush.
    pub is_listed: bool,
    /// The kernel takes no more, and the poller will say when it does.
    pub is_blocked: bool,
    /// The farewell is in the outflow, or has gone. Nothing may follow it.
    pub is_leaving: bool,
    /// It is there from a write until the peer is seen to have acknowledged everything.
    pub vigil: Option<Vigil>,
    /// Why a write has failed. The link lasts until what the peer sent has been read.
    pub fault: Option<io::Error>,
}

impl Link {
    pub fn new(stage: Stage) -> Self {
        Self {
            stage,
            outflow: Outflow::default(),
            inflow: Inflow::default(),
            taken: 0,
            owes_room: false,
            is_listed: false,
            is_blocked: false,
            is_leaving: false,
            vigil: None,
            fault: None,
        }
    }

    /// The error that it has failed with, if it has.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match &self.stage {
            Stage::Failed(reason) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn socket(&self) -> Option<&Socket> {
        match &self.stage {
            Stage::Open(socket) => Some(socket),
            _ => None,
        }
    }
}

/// The links, by peer.
#[derive(Debug, Default)]
pub struct Links(PeerMap<Box<Link>>);

impl Links {
    #[inline]
    pub fn find(&mut self, peer: Peer) -> Option<&mut Link> {
        self.0.get_mut(peer).map(Box::as_mut)
    }

    pub fn add(&mut self, peer: Peer, stage: Stage) {
        self.0.insert(peer, Box::new(Link::new(stage)));
    }

    pub fn remove(&mut self, peer: Peer) {
        self.0.remove(peer);
    }

    /// The peers whose links are `wanted`.
    pub fn select(&self, wanted: impl Fn(&Link) -> bool) -> Vec<Peer> {
        self.filter(wanted).collect()
    }

    /// The first of those.
    pub fn first(&self, wanted: impl Fn(&Link) -> bool) -> Option<Peer> {
        self.filter(wanted).next()
    }

    fn filter(&self, wanted: impl Fn(&Link) -> bool) -> impl Iterator<Item = Peer> {
        self.0.iter().filter(move |(_, link)| wanted(link)).map(|(peer, _)| peer)
    }
}

impl Index<Peer> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, peer: Peer) -> &Link {
        self.0.get(peer).expect("the peer has a link")
    }
}

impl IndexMut<Peer> for Links {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut Link {
        self.find(peer).expect("the peer has a link")
    }
}
