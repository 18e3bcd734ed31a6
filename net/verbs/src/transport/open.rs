//! Opens the transport on the best port, with buffers that fit the locked-memory limit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use corewire_btl::{Attributes, ErrorKind, Result, Setup};
use corewire_wire::{
    Address, Pool, Secret,
    handshake::Handshaker,
    params::{CONTROL_BUFFER, EAGER_MAX, PACKING, SILENCE},
    record,
};

use super::Verbs;
use crate::{
    address::Card,
    budget::{Budget, locked_memory_limit},
    connection::Pairs,
    listener::Listener,
    nic::{Channel, CompletionQueue, Queues},
    params::retrying,
    port::Port,
    receiver::Receiver,
    regions::Regions,
    sender::Shared,
    slab::{self, Key},
    windows::Windows,
};

const PRIORITY: u8 = 80;
/// On a port that is [`Port::is_onloaded`]: below libfabric's provider for the same NIC, and above `tcp`.
const ONLOADED_PRIORITY: u8 = 60;

impl Verbs {
    /// Opens it. The error says why this host cannot.
    pub fn open(setup: &Setup<'_>) -> Result<Self> {
        let (config, limit) = (setup.config, locked_memory_limit());
        let port = Port::choose(config)?;
        let channel = Channel::new(&port.device)?;
        let mut budget = Budget::new(config, limit);
        // Others in this process may have pinned some of the limit already.
        let (queues, listener, receiver, eager) = loop {
            match (allocate(&port, &channel, &budget), budget.halved()) {
                (Err(error), Some(smaller)) if error.kind() == ErrorKind::Limit => budget = smaller,
                (parts, _) => break parts.map_err(|error| error.within(&port.name))?,
            }
        };
        log::debug!("verbs: {} as {}, with {budget:?}", port.name, port.place);
        let allowance = limit.map_or(usize::MAX, |limit| (limit - limit / 4).saturating_sub(budget.bytes()));

        let limits = &port.device.limits;
        let card = Card {
            place: port.place,
            mtu: port.attributes.active_mtu as u8,
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8,
            listener: listener.number().into(),
            buffer: (budget.buffer as u32).into(),
            max_post: port.attributes.max_msg_sz.min(1 << 30).into(),
        };
        let priority = if port.is_onloaded() { ONLOADED_PRIORITY } else { PRIORITY };
        let mut attributes = Attributes::new(Self::NAME, priority, record::longest_in(budget.buffer));
        attributes.sure_message = record::longest_in(CONTROL_BUFFER);
        attributes.eager_max = config.signed(&EAGER_MAX);
        attributes.max_post = card.max_post.get() as usize;

        Ok(Self {
            connections: Default::default(),
            listener,
            receiver,
            shared: Shared { eager, packing: config.is_on(&PACKING), doorbells: 0 },
            regions: Regions::new(&port.device, Windows::new(&port, &channel), allowance, config)?,
            queues,
            channel,
            port,
            budget,
            silence: config.time(&SILENCE),
            retrying: retrying(config),
            attributes,
            handshaker: Handshaker {
                identity: setup.identity,
                address: Address { secret: Secret::draw()?, card },
                directory: setup.directory.clone(),
            },
            owners: Default::default(),
            halted: 0,
            events: Default::default(),
            passes: 0,
            is_in_pass: false,
            opened: Instant::now(),
            next_tick: Duration::ZERO,
            next_sweep: Duration::ZERO,
            fatal: None,
            counts: Default::default(),
        })
    }
}

/// Makes all that pins memory.
fn allocate(
    port: &Port,
    channel: &Arc<Channel>,
    budget: &Budget,
) -> Result<(Queues, Listener, Receiver, Option<Pool<Key>>)> {
    let device = &port.device;
    let completions = |connections| budget.handshakes() + connections * Pairs::COMPLETIONS;
    let queues = Queues {
        device: device.clone(),
        port: port.number,
        local: CompletionQueue::growing(channel, completions(1), completions(4 * budget.receives))?,
        remote: CompletionQueue::new(
            channel,
            budget.handshakes() + budget.receives + budget.notifications(),
        )?,
    };
    let listener = Listener::new(&queues, budget.handshakes())?;
    let eager = budget.is_eager.then(|| slab::pool(device, budget.sends(), budget.buffer)).transpose()?;
    Ok((queues, listener, Receiver::new(device, budget)?, eager))
}
