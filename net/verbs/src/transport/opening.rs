//! Opens the transport on the best port, with buffers that fit the locked-memory limit.

use std::{sync::Arc, time::Instant};

use corewire_btl::{Attributes, ErrorKind, Result, Setup};
use corewire_wire::{
    Secret,
    params::{CONTROL_BUFFER, EAGER_MAX, PACKING},
    record,
};

use super::Verbs;
use crate::{
    budget::{Budget, locked_memory_limit},
    connection::Connection,
    endpoint::{Address, Endpoint},
    inbox::Inbox,
    nic::{Channel, CompletionQueue, Queues},
    outbox::Commons,
    params::Patience,
    pool::Pool,
    port::Port,
    regions::Regions,
    switchboard::Switchboard,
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
        let (queues, switchboard, inbox, eager) = loop {
            match (allocate(&port, &channel, &budget), budget.halved()) {
                (Err(error), Some(smaller)) if error.kind() == ErrorKind::Limit => budget = smaller,
                (parts, _) => break parts.map_err(|error| error.within(&port.name))?,
            }
        };
        log::debug!("verbs: {} as {}, with {budget:?}", port.name, port.place);
        let allowance = limit.map_or(usize::MAX, |limit| (limit - limit / 4).saturating_sub(budget.bytes()));

        let limits = &port.device.limits;
        let endpoint = Endpoint {
            place: port.place,
            mtu: port.attributes.active_mtu as u8,
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8,
            switchboard: switchboard.number().into(),
            buffer: (budget.buffer as u32).into(),
            max_post: port.attributes.max_msg_sz.min(1 << 30).into(),
        };
        let priority = if port.is_onloaded() { ONLOADED_PRIORITY } else { PRIORITY };
        let mut attributes = Attributes::new(Self::NAME, priority, record::longest_in(budget.buffer));
        attributes.sure_message = record::longest_in(CONTROL_BUFFER);
        attributes.eager_max = config.signed(&EAGER_MAX);
        attributes.max_post = endpoint.max_post.get() as usize;

        Ok(Self {
            links: Default::default(),
            switchboard,
            inbox,
            commons: Commons { eager, packing: config.is_on(&PACKING), doorbells: 0 },
            regions: Regions::new(&port.device, Windows::new(&port, &channel), allowance, config)?,
            queues,
            channel,
            port,
            budget,
            patience: Patience::new(config),
            attributes,
            identity: setup.identity,
            address: Address::new(endpoint, Secret::draw()?),
            directory: setup.directory.clone(),
            owners: Default::default(),
            meeting: Vec::new(),
            ending: Vec::new(),
            holding: Vec::new(),
            reading: None,
            events: Default::default(),
            arrivals: Default::default(),
            passes: 0,
            is_in_pass: false,
            next_tick: Instant::now(),
            next_sweep: Instant::now(),
            breakdown: None,
            counts: Default::default(),
        })
    }
}

/// Makes all that pins memory.
fn allocate(
    port: &Port,
    channel: &Arc<Channel>,
    budget: &Budget,
) -> Result<(Queues, Switchboard, Inbox, Option<Pool>)> {
    let device = &port.device;
    let completions = |connections| budget.greetings() + connections * Connection::COMPLETIONS;
    let queues = Queues {
        device: device.clone(),
        port: port.number,
        local: CompletionQueue::growing(channel, completions(1), completions(4 * budget.receives))?,
        remote: CompletionQueue::new(channel, budget.greetings() + budget.receives + budget.tallies())?,
    };
    let switchboard = Switchboard::new(&queues, budget.greetings())?;
    let eager = budget.is_eager.then(|| Pool::new(device, budget.sends(), budget.buffer)).transpose()?;
    Ok((queues, switchboard, Inbox::new(device, budget)?, eager))
}
