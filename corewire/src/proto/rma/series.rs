//! A scattered put or get that a network runs by itself, as a series of requests: one for each run that its two sides
//! have in common.

use std::{ptr::NonNull, rc::Rc};

use corewire_btl::{Peer, Request};

use super::{
    Delegated, Form, Pending, Rma,
    path::{Path, Place},
    scattered::{Direction, Scattered},
};
use crate::{
    completion::{Outcome, Token},
    memory::view::View,
    proto::Stack,
    table::key_of,
};

/// How many of its requests are in flight at once.
const WINDOW: usize = 32;
/// The remote bytes are not in this process, so their view is only for its addresses. The lowest is this.
const LOWEST: NonNull<u8> = NonNull::dangling();

pub(super) struct Series {
    place: Place,
    pending: Pending,
    scattered: Rc<Scattered>,
    remote: View,
    /// How many bytes have had their request.
    posted: usize,
    in_flight: usize,
    /// The request that the target counts, once all the others have succeeded.
    counted: Option<Request>,
    /// The first that was no success.
    outcome: Outcome,
}

impl Rma {
    #[inline(never)]
    pub(super) fn start_series(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        place: Place,
        pending: Pending,
        scattered: Rc<Scattered>,
    ) {
        let remote = scattered.places.view(LOWEST);
        let series = Series {
            scattered,
            place,
            pending,
            remote,
            posted: 0,
            in_flight: 0,
            counted: None,
            outcome: Outcome::Done(0),
        };
        let token = self.delegate(Delegated::Series(Box::new(series)));
        self.advance_series(stack, peer, token, None);
    }

    /// Takes the end of one request, if any, and posts the next ones, or ends the operation.
    pub(super) fn advance_series(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        token: Token,
        ended: Option<Outcome>,
    ) {
        let Delegated::Series(series) = &mut self.delegated[key_of(token.id)] else { return };
        let Series { place, pending, scattered, remote, posted, in_flight, counted, outcome } = &mut **series;
        let Path::Network { route, registration, .. } = place.path else {
            unreachable!("only a network runs one")
        };
        *in_flight -= usize::from(ended.is_some());
        if let (Outcome::Done(_), Some(ended)) = (&outcome, ended) {
            *outcome = ended;
        }
        let (len, device) = (remote.size(), pending.local.and_then(|local| self.regions[local].device));
        while *in_flight < WINDOW
            && matches!(outcome, Outcome::Done(_))
            && let Some((own, theirs)) =
                scattered.view.runs(*posted..len).zip(remote.runs(*posted..len)).next()
        {
            let part = NonNull::slice_from_raw_parts(own.cast(), own.len().min(theirs.len()));
            let offset = place.offset + (theirs.addr().get() - LOWEST.addr().get()) as u64;
            let mut request = Request::new(0, registration, offset, scattered.direction.access(part));
            request.device = device;
            request.counted =
                place.is_counted && scattered.direction == Direction::Put && *posted + part.len() == len;
            // The count stands for all the data, and a network keeps no order among requests.
            if request.counted && *in_flight > 0 {
                break;
            } else if let Err(error) = stack.endpoints[peer].check() {
                *outcome = Outcome::Failed(error);
                break;
            }
            *counted = request.counted.then_some(request);
            (*posted, *in_flight) = (*posted + part.len(), *in_flight + 1);
            // SAFETY: the operation has passed the checks, and its user has lent its buffers until it ends.
            unsafe { stack.endpoints.start_request(peer, route, request, token) }
        }
        if *in_flight == 0
            && let Some(Delegated::Series(series)) = self.delegated.remove(key_of(token.id))
        {
            let Series { mut place, mut pending, counted, outcome, .. } = *series;
            if let (Outcome::Unsupported, Some(rest)) = (&outcome, counted) {
                // The network cannot count, so what is left is emulated, as a plain put.
                let ledger = self.ledgers.of(peer);
                ledger.spent -= ledger.cost(&pending);
                ledger.scattered.remove(&pending.serial);
                (place.offset, pending.access, pending.form) = (rest.offset, rest.access, Form::Plain);
                ledger.spent += ledger.cost(&pending);
            }
            self.end_request(stack, peer, &place, pending, outcome);
        }
    }
}
