//! Each protocol by itself, on a stack that talks to itself over the in-memory transport.

use std::{cell::RefCell, ptr::NonNull, rc::Rc};

use corewire_btl::{Access, Atomic, AtomicOp, ErrorKind, Identity, Outgoing, Scalar};
use zerocopy::IntoBytes;

use super::{
    am::{self, Am},
    rendezvous::wire::Data,
    rma::{Memory, Operation, Rma, wire::Answer},
    *,
};
use crate::{
    Flags, Options, RegionFlags, Status,
    completion::{Caller, Completion, Notice},
    endpoint::{
        Pending, Polled, mark_of,
        transports::Route,
        wire::{Record, family_of},
    },
    memory::staging::Staging,
    table::id_of,
};

const OWN: Peer = Peer(0);
const IDENTITY: Identity = Identity([7; 16]);

fn stack() -> Result<Stack> {
    let mut endpoints =
        Endpoints::open(IDENTITY, &Options::new()?.set("transports", "self")?.config, Vec::new())?;
    let address = endpoints.address();
    endpoints
        .form_job(0, &[address])
        .map(|()| Stack { endpoints, rendezvous: Rendezvous::new(Staging::new(false)) })
}

/// Makes passes until all is quiet, and runs the completions.
fn run(stack: &mut Stack, protocol: &mut dyn Protocol) -> Result<()> {
    while !stack.endpoints.pending.is_empty() {
        let mut route = None;
        stack.endpoints.begin_pass();
        while let Polled::Message(incoming, route) = stack.endpoints.poll_others(&mut route) {
            // SAFETY: it is lent until the next poll.
            let message = unsafe { Received::new(incoming) };
            if family_of(message.tag) != rendezvous::wire::FAMILY {
                protocol.receive(stack, message)?;
            } else if let Some(offer) = stack.rendezvous.receive(&mut stack.endpoints, message, route)? {
                protocol.receive_offer(stack, offer)?;
            }
        }
        stack.endpoints.pending &= Pending::LOOPBACK | Pending::PEERS;
        while let Some(finished) = stack.endpoints.completions.finished.pop_front() {
            protocol.finished(stack, finished);
        }
        if let Some(peer) = stack.endpoints.take_active() {
            protocol.pump(stack, peer);
            stack.rendezvous.pump(&mut stack.endpoints, peer);
            stack.endpoints.pump_backlog(peer);
        }
    }
    for notice in stack.endpoints.completions.notices.drain(..) {
        if let Notice::Complete(completion, result) = notice {
            completion.run(Caller(0), result);
        }
    }
    Ok(())
}

fn received<'a, R: Record>(record: &'a R, payload: &'a [u8]) -> Received<'a> {
    Received { peer: OWN, tag: R::TAG, header: record.as_bytes(), payload }
}

/// Leaves each offer unanswered.
struct Offers(Vec<u64>);

impl Protocol for Offers {
    fn receive_offer(&mut self, _: &mut Stack, offer: Offered<'_>) -> Result<()> {
        self.0.push(id_of(offer.key));
        Ok(())
    }

    fn dump(&self, _: Option<Peer>) -> Option<String> {
        None
    }
}

#[test]
fn offers_are_answered_in_any_order_and_each_ends_once() -> Result<()> {
    let (mut stack, mut offers, outcomes) = (stack()?, Offers(Vec::new()), Rc::new(RefCell::new(Vec::new())));
    let (data, mut copy) = (Vec::from_iter((0..300_000).map(|at| (at % 251) as u8)), vec![0; 300_000]);
    for outcomes in [outcomes.clone(), outcomes.clone()] {
        let done = Completion::new(move |_, result| {
            outcomes.borrow_mut().push(result.map_err(|error| error.kind()))
        });
        // SAFETY: the data outlasts the transfer.
        let _ = unsafe {
            stack.rendezvous.offer(
                &mut stack.endpoints,
                OWN,
                (Outgoing::new(0, &[], &[]), NonNull::from(&data[..]).into()),
                &mut Some(done),
            )
        }?;
    }
    run(&mut stack, &mut offers)?;
    let unasked = Data { inbound: offers.0[0], offset: 0 };
    assert!(stack.rendezvous.receive(&mut stack.endpoints, received(&unasked, &[1]), Route::LOCAL).is_err());
    stack.rendezvous.decline(&mut stack.endpoints, offers.0[1])?;
    // SAFETY: so does the buffer.
    unsafe {
        stack.rendezvous.accept(
            &mut stack.endpoints,
            offers.0[0],
            (None, NonNull::from(&mut copy[..]).into()),
            &mut None,
        )
    }?;
    run(&mut stack, &mut offers)?;
    assert!(copy == data && *outcomes.borrow() == [Err(ErrorKind::Declined), Ok(())]);
    Ok(())
}

#[test]
fn messages_wait_for_their_handler_and_no_later_one_passes_them() -> Result<()> {
    let (mut stack, mut am, mut lengths) = (stack()?, Am::new(1 << 20), Vec::new());
    for len in 1..=3 {
        // SAFETY: the payload is small.
        let _ = unsafe {
            am.send(&mut stack, OWN, Outgoing::new(5, &[], &[0; 3][..len]), Flags::empty(), &mut None)
        }?;
        let Polled::Message(message, _) = stack.endpoints.poll_others(&mut None) else {
            panic!("{len} is missing")
        };
        assert!(am.arrive(&mut stack.endpoints, message.into())?.is_none());
        assert!(matches!(stack.endpoints.poll_others(&mut None), Polled::Nothing));
        am.set_handler(&mut stack, 5, &mut (len >= 2).then(|| am::erase(|_, _| {})))?;
    }
    lengths
        .extend(std::iter::from_fn(|| am.take_claimed(&mut stack.endpoints)).map(|(_, message)| message.len));
    assert!(lengths == [1, 2, 3] && am.handler(5).is_some());
    Ok(())
}

#[test]
fn emulated_operations_keep_a_fence_and_share_their_answers() -> Result<()> {
    let (mut stack, mut rma) = (stack()?, Rma::new(mark_of(IDENTITY), true, Staging::new(false)));
    // SAFETY: the memory is the library's.
    let (key, _) =
        unsafe { rma.register(&mut stack.endpoints, Memory::Allocate(100_000), RegionFlags::ALL_RIGHTS) }?;
    let (ones, mut old) = (vec![1u64; 12_500], 0u64);
    let add = Operation::new(
        key.at(OWN, 8),
        Access::Atomic(Atomic { op: AtomicOp::Add, scalar: Scalar::U64, operand: 2, expected: 0 }),
    );
    let (put, fetch) = (
        Operation::new(key.at(OWN, 0), Access::Put(ones.as_bytes().into())),
        NonNull::new((&raw mut old).cast()),
    );
    for operation in [&[put][..], &[add; 100], &[Operation { fetch, ..add }]].concat() {
        // SAFETY: the buffers outlast the operations.
        assert_ne!(unsafe { rma.operate(&mut stack, &operation, &mut None) }?, Status::Retry);
        rma.fence(&stack.endpoints, Some(OWN))?;
    }
    run(&mut stack, &mut rma)?;
    assert!(rma.is_flushed(&stack.endpoints, None, rma.flush_point())? && old == 201);
    assert!(stack.endpoints.transports.with_traffic(stack.endpoints[OWN].route).1.sent < 120);
    assert!(rma.receive(&mut stack, received(&Answer { passed: 0, outcome: 0 }, &[])).is_err());
    Ok(())
}
