//! One-sided operations, with one meaning on every path.
//!
//! An operation is run at once if its target is this context, or a local peer whose memory the transport reaches. A
//! network may take it as a request. Otherwise it is emulated: a small one is a message that the target answers in
//! order, and a large one is a transfer. Either way a put ends only once it is complete at the target. A region's
//! atomics all end on the owner's CPUs, or all on its NIC, so they are atomic against each other.

mod imports;
mod launch;
mod ledger;
mod origin;
mod path;
mod places;
mod registration;
mod scattered;
mod scattered_target;
mod series;
mod shared;
mod target;
pub mod wire;

use std::ptr::NonNull;

use corewire_btl::{Access, Error, Peer, Result};
use slotmap::{DefaultKey, SecondaryMap};

use self::{
    imports::Imports,
    ledger::Ledger,
    path::Place,
    registration::Exposed,
    series::Series,
    wire::{Answer, Get, Modify, Put, Runs, ScatteredGet, ScatteredPut, Signal},
};
pub use self::{
    imports::{Handled, Imported},
    origin::Operation,
    places::RemoteLayout,
    registration::Memory,
    scattered::{Direction, LaidOut},
};
use super::{Protocol, Stack, rendezvous::Offered};
use crate::{
    completion::{Completion, Finished, Token},
    endpoint::{
        Flags, Stage,
        wire::{Received, Record, parse, unknown},
    },
    limits,
    memory::{
        key::RegionFlags,
        regions::{RegionKey, Regions},
        staging::Staging,
    },
    table::{PerPeer, Table, id_of, key_of},
};

/// The one-sided state of a context.
#[repr(C)]
pub struct Rma {
    pub regions: Regions,
    imports: Imports,
    /// A put to mapped memory has had no fence behind it.
    has_open_stores: bool,
    /// Whether every operation goes by messages.
    emulate: bool,
    /// This context's own mark, as its keys have it.
    mark: u64,
    /// Numbers the operations that outlast their call.
    next_serial: u64,
    ledgers: PerPeer<Ledger>,
    /// The peers whose ledgers hold an operation or an error.
    debtors: Vec<Peer>,
    /// The first failure that nobody has heard of, among peers that are forgotten.
    orphaned: Option<Error>,
    delegated: Table<DefaultKey, Delegated>,
    /// How the transports have registered each region.
    exposed: SecondaryMap<RegionKey, Exposed>,
    /// Deregistered regions that only a transport may still be using.
    retiring: Vec<RegionKey>,
    /// How many regions a network has registered.
    on_networks: usize,
    staging: Staging,
}

/// An operation that has outlasted its call.
struct Pending {
    serial: u64,
    /// If it is scattered, only the kind and the size count.
    access: Access,
    form: Form,
    /// Where an atomic's old value goes.
    fetch: Option<NonNull<u8>>,
    local: Option<RegionKey>,
    flags: Flags,
    /// Whether its buffer is the user's again.
    is_locally_done: bool,
    /// Whether it may end out of turn.
    is_unordered: bool,
    /// Whether it is a put with a signal behind it, which fails if it does, and reports for both.
    is_signalled: bool,
    completion: Option<Completion>,
}

// It is moved several times in each operation, and a longer one would be moved by a call.
const _: () = assert!(size_of::<Pending>() <= 128);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Form {
    #[default]
    Plain,
    /// Its ledger has its layouts.
    Scattered,
    /// Likewise, and it is emulated by a transfer however short it is. The helper thread may come to it, and only a transfer
    /// can leave a callback to the owner.
    ScatteredTransfer,
}

impl Pending {
    #[inline(always)]
    fn new(access: Access, local: Option<RegionKey>, flags: Flags) -> Self {
        let (serial, form, fetch, is_locally_done, is_unordered, is_signalled, completion) =
            Default::default();
        Self {
            serial,
            access,
            form,
            fetch,
            local,
            flags,
            is_locally_done,
            is_unordered,
            is_signalled,
            completion,
        }
    }

    /// Whether its data goes by a transfer, if it is emulated.
    #[inline(always)]
    fn is_transfer(&self) -> bool {
        self.access.size() > limits::SMALL || self.form == Form::ScatteredTransfer
    }

    /// Whether its answer brings data.
    #[inline(always)]
    fn awaits_data(&self) -> bool {
        self.fetch.is_some() || matches!(self.access, Access::Get(buffer) if !buffer.is_empty())
    }
}

/// What a lower layer is doing for this one.
enum Delegated {
    /// A network runs an operation.
    Request(Place, Pending),
    /// A network runs a scattered one. Each of its requests has this token.
    Series(Box<Series>),
    /// A transfer moves the data of a put or a get.
    Transfer(Pending),
    /// A transfer serves a peer's put to a region, or get from it.
    Service { region: RegionKey, is_put: bool },
}

impl Rma {
    pub fn new(mark: u64, emulate: bool, staging: Staging) -> Self {
        let (regions, imports, has_open_stores, ledgers, debtors, delegated, exposed, retiring) =
            Default::default();
        let (next_serial, on_networks, orphaned) = (0, 0, None);
        Self {
            regions,
            imports,
            has_open_stores,
            emulate,
            mark,
            next_serial,
            ledgers,
            debtors,
            orphaned,
            delegated,
            exposed,
            retiring,
            on_networks,
            staging,
        }
    }

    /// Whether a region may change with no event to show for it.
    pub fn is_open_to_nic(&self) -> bool {
        self.on_networks > 0
    }

    /// Acts on the rarer requests, out of line so that the plain ones save no registers for them.
    #[inline(never)]
    fn receive_other(
        &mut self,
        stack: &mut Stack,
        Received { peer, tag, header, payload }: Received<'_>,
    ) -> Result<()> {
        let endpoints = &mut stack.endpoints;
        match tag {
            Signal::TAG | Runs::TAG | ScatteredPut::TAG | ScatteredGet::TAG
                if endpoints.stage >= Stage::Refusing =>
            {
                endpoints.refuse_service(peer);
                Ok(())
            }
            Signal::TAG => self.hear_signal(endpoints, peer, parse(header)?),
            Runs::TAG => self.hear_runs(peer, payload),
            ScatteredPut::TAG => self.hear_scattered_put(endpoints, peer, parse(header)?, payload),
            ScatteredGet::TAG => self.hear_scattered_get(stack, peer, parse(header)?),
            _ => Err(unknown(tag)),
        }
    }

    fn delegate(&mut self, work: Delegated) -> Token {
        Token { family: wire::FAMILY, id: id_of(self.delegated.insert(work)) }
    }
}

impl Protocol for Rma {
    #[inline(always)]
    fn receive(&mut self, stack: &mut Stack, message: Received<'_>) -> Result<()> {
        let (Received { peer, tag, header, payload }, endpoints) = (message, &mut stack.endpoints);
        match tag {
            Answer::TAG => self.hear_answer(endpoints, peer, parse(header)?, payload)?,
            Put::TAG | Get::TAG | Modify::TAG if endpoints.stage >= Stage::Refusing => {
                endpoints.refuse_service(peer)
            }
            Put::TAG => self.hear_put(endpoints, peer, parse(header)?, payload),
            Modify::TAG => self.hear_modify(endpoints, peer, parse(header)?, payload)?,
            Get::TAG => self.hear_get(stack, peer, parse(header)?),
            _ => return self.receive_other(stack, message),
        }
        Ok(())
    }

    fn receive_offer(&mut self, stack: &mut Stack, offer: Offered<'_>) -> Result<()> {
        if self.emulate {
            stack.rendezvous.insist_on_messages(offer.key);
        }
        match offer.tag {
            Answer::TAG => self.hear_large_answer(stack, parse(offer.header)?, offer)?,
            Put::TAG | ScatteredPut::TAG
                if stack.rendezvous.turn_away(&mut stack.endpoints, &offer, true) => {}
            Put::TAG => self.hear_large_put(stack, parse(offer.header)?, offer),
            ScatteredPut::TAG => self.hear_large_scattered_put(stack, parse(offer.header)?, offer)?,
            tag => return Err(unknown(tag)),
        }
        Ok(())
    }

    fn finished(&mut self, stack: &mut Stack, Finished { peer, token, outcome }: Finished) {
        if let Delegated::Series(_) = self.delegated[key_of(token.id)] {
            return self.advance_series(stack, peer, token, Some(outcome));
        }
        match self.delegated.remove(key_of(token.id)).expect("it has just been found") {
            Delegated::Series(_) => unreachable!("it stays until its last request has ended"),
            Delegated::Request(place, pending) => self.end_request(stack, peer, &place, pending, outcome),
            Delegated::Transfer(pending) => {
                self.end_operation(&mut stack.endpoints, peer, pending, outcome.check())
            }
            Delegated::Service { region, is_put } => {
                self.end_service(&mut stack.endpoints, region, is_put && outcome.check().is_ok())
            }
        }
    }

    fn pump(&mut self, stack: &mut Stack, peer: Peer) {
        if self.ledgers.get(peer).is_some() {
            self.pump_deferred(stack, peer);
            self.pump_shared_gets(stack, peer);
            self.flush_answers(&mut stack.endpoints, peer);
        }
    }

    fn fail(&mut self, stack: &mut Stack, peer: Peer, reason: &Error) {
        self.close_imports(Some(peer));
        self.fail_operations(&mut stack.endpoints, peer, reason);
    }

    fn forget(&mut self, peer: Peer) {
        self.forget_ledger(peer);
    }

    fn dump(&self, peer: Option<Peer>) -> Option<String> {
        self.ledgers.get(peer?)?.dump()
    }
}

/// The right that `access` needs.
#[inline(always)]
fn right_for(access: &Access) -> RegionFlags {
    match access {
        Access::Put(_) => RegionFlags::WRITE,
        Access::Get(_) => RegionFlags::READ,
        Access::Atomic(_) => RegionFlags::ATOMIC,
    }
}

/// # Safety
///
/// `fetch` is writable for the width of an atomic `access`.
#[inline(always)]
unsafe fn store_fetched(access: &Access, fetch: Option<NonNull<u8>>, old: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match fetch {
            Some(result) if access.size() == 4 => result.cast().write_unaligned(old as u32),
            Some(result) => result.cast().write_unaligned(old),
            None => {}
        }
    }
}
