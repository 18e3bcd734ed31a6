//! One peer's messages that have not been received yet, in order.
//!
//! A message leaves only when it is whole, and in the poll that ends its receive. A large one comes into the inbox, and
//! not into the future that asked for it. So no message goes with a future that is dropped.

use std::{alloc, any::Any, collections::VecDeque, mem};

use corewire_btl::{Error, ErrorKind, Result, error};

use super::Envelope;
use crate::{
    Body, Element, Message, Offer,
    context::layout::{bytes_of, bytes_of_mut},
    endpoint::credit,
};

#[derive(Default)]
pub struct Inbox {
    entries: VecDeque<Entry>,
    /// What the entries have taken from their sender's credit.
    pub cost: usize,
    /// Whether the sender is being granted none.
    pub is_full: bool,
    /// Why no more will come.
    end: Option<Error>,
}

struct Entry {
    envelope: Envelope,
    payload: Payload,
    cost: usize,
}

enum Payload {
    Small(Vec<u8>),
    Offered(Offer),
    /// Only the first entry gets this far.
    Arriving,
    Arrived(Box<dyn Elements>, Result<()>),
}

/// What a receive is to do.
pub enum Next {
    /// Accept this, and then [report](Inbox::arrive) it.
    Accept(Offer),
    Copy(Envelope, Vec<u8>),
    Take(Envelope, Box<dyn Elements>, Result<()>),
}

impl Inbox {
    pub fn push(&mut self, message: Message<'_>) {
        let cost = credit::cost(message.header.len() + message.data().map_or(0, <[u8]>::len)) as usize;
        let (size, payload) = match message.body {
            _ if self.end.is_some() => return,
            Body::Data(data) => (data.len(), Payload::Small(data.to_vec())),
            Body::Offer(offer) => (offer.size(), Payload::Offered(offer)),
        };
        let envelope = Envelope { tag: message.tag, header: message.header.to_vec(), size };
        self.entries.push_back(Entry { envelope, payload, cost });
        self.cost += cost;
    }

    pub fn peek(&mut self) -> Option<Result<Envelope>> {
        self.skip_cancelled();
        self.entries.front().map(|entry| Ok(entry.envelope.clone())).or_else(|| self.end.clone().map(Err))
    }

    pub fn next(&mut self) -> Option<Result<Next>> {
        self.skip_cancelled();
        let Some(first) = self.entries.front_mut() else { return self.end.clone().map(Err) };
        Some(Ok(match mem::replace(&mut first.payload, Payload::Arriving) {
            Payload::Arriving => return None,
            Payload::Offered(offer) => Next::Accept(offer),
            Payload::Small(bytes) => Next::Copy(self.pop()?, bytes),
            Payload::Arrived(elements, result) => Next::Take(self.pop()?, elements, result),
        }))
    }

    /// Ends the accept of the first entry, unless that has been discarded.
    pub fn arrive(&mut self, elements: Box<dyn Elements>, result: Result<()>) {
        if let Some(first) = self.entries.front_mut() {
            first.payload = Payload::Arrived(elements, result);
        }
    }

    /// Has a receive fail for `reason` once the inbox is empty.
    pub fn end(&mut self, reason: &Error) {
        self.end.get_or_insert_with(|| reason.clone());
    }

    /// Has every receive fail for `reason`.
    pub fn discard(&mut self, reason: &Error) {
        (self.entries, self.cost) = Default::default();
        self.end(reason);
    }

    /// A message that its sender has taken back was never sent.
    fn skip_cancelled(&mut self) {
        if let Some(Entry { payload: Payload::Arrived(_, Err(error)), .. }) = self.entries.front()
            && error.kind() == ErrorKind::Cancelled
        {
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<Envelope> {
        let Entry { envelope, cost, .. } = self.entries.pop_front()?;
        self.cost -= cost;
        Some(envelope)
    }
}

/// A vector of whatever elements the receive had that accepted the offer.
pub trait Elements: Any + Send {
    fn bytes(&self) -> &[u8];
}

impl<T: Element + Send> Elements for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytes_of(self)
    }
}

/// Gives `vector` a length of `size` bytes. Its elements are its old ones or zeroes, and never what else the heap held:
/// a sender need not write every byte that it claims.
pub fn make_room<T: Element>(vector: &mut Vec<T>, size: usize) -> Result<()> {
    const { assert!(size_of::<T>() > 0, "an element has at least one byte") };
    let (len, unit) = (size / size_of::<T>(), size_of::<T>());
    if !size.is_multiple_of(unit) {
        return Err(error!(Invalid, "a message of {size} bytes is no whole number of elements of {unit}"));
    }
    if len <= vector.capacity() {
        // SAFETY: any bytes are an element.
        vector.resize(len, unsafe { mem::zeroed() });
        return Ok(());
    }
    // Fresh pages are zeroes already, and take no memory until the sender has filled them.
    // SAFETY: the size is not 0.
    let memory = alloc::Layout::array::<T>(len).ok().map(|layout| unsafe { alloc::alloc_zeroed(layout) });
    let memory = memory.filter(|memory| !memory.is_null());
    let memory = memory.ok_or_else(|| error!(Limit, "there is no memory for a message of {size} bytes"))?;
    // SAFETY: it has that layout, and any bytes are an element.
    *vector = unsafe { Vec::from_raw_parts(memory.cast(), len, len) };
    Ok(())
}

pub fn copy_into<T: Element>(vector: &mut Vec<T>, bytes: &[u8]) -> Result<()> {
    make_room(vector, bytes.len()).map(|()| bytes_of_mut(vector).copy_from_slice(bytes))
}

/// Makes `elements` the `vector`, or copies them there if they are of another type.
pub fn move_into<T: Element>(vector: &mut Vec<T>, mut elements: Box<dyn Elements>) -> Result<()> {
    match (&mut *elements as &mut dyn Any).downcast_mut() {
        Some(same) => mem::swap(vector, same),
        None => copy_into(vector, elements.bytes())?,
    }
    Ok(())
}
