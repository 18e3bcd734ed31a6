//! Messages that a receiver can check. Both sides know the shape of a sender's nth letter, and its bytes
//! follow from the sender and n. So a letter that is lost, repeated, misplaced or damaged is noticed.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    rc::Rc,
    thread,
    time::Duration,
};

use corewire::{Body, Context, ErrorKind, Flags, Message, Offer, Peer, Result, Retry, Status, Tag};

/// The tag that letters have.
pub const TAG: Tag = Tag(7);

/// The lengths of a letter's header and payload.
pub type Shape = (usize, usize);

/// Scatters `seed` over all 64 bits.
pub fn scatter(seed: u64) -> u64 {
    let spread = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
}

/// One message's bytes.
#[derive(Debug)]
pub struct Letter {
    /// Its header.
    pub header: Vec<u8>,
    /// Its payload.
    pub payload: Vec<u8>,
    sender: Peer,
    /// Its place in its sender's order.
    pub number: usize,
}

impl Letter {
    /// The letter with this `number` from `sender`.
    pub fn new(sender: Peer, number: usize, (header, payload): Shape) -> Self {
        let seed = scatter(u64::from(sender.0) << 40 | number as u64);
        Self { header: noise(!seed, header), payload: noise(seed, payload), sender, number }
    }

    /// Sends a small letter, if there is room.
    pub fn try_send(&self, context: &Context, peer: Peer, flags: Flags) -> Result<Status> {
        context.send_with(peer, TAG, &self.header, &self.payload, flags)
    }

    /// Sends a small letter, waiting for room if need be.
    pub fn send(&self, context: &Context, peer: Peer) -> Result<()> {
        persist(
            context,
            || Ok((self.try_send(context, peer, Flags::empty())? != Status::Retry).then_some(())),
        )
    }

    /// Packs a small letter into a reservation, waiting for room if need be.
    pub fn pack(&self, context: &Context, peer: Peer) -> Result<()> {
        let mut reservation = persist(context, || context.reserve(peer, self.size()))?;
        self.write_to(&mut reservation);
        assert_ne!(reservation.commit(TAG, self.header.len(), self.size())?, Status::Retry);
        Ok(())
    }

    /// Posts a letter of any size, waiting for room if need be.
    pub fn post(self, context: &Context, peer: Peer, receipts: &Receipts) -> Result<()> {
        let (number, mut payload) = (self.number, self.payload);
        persist(context, || {
            let receipts = receipts.clone();
            let done = move |_: &Context, _, result| receipts.record(number, result);
            let posted = context.post(peer, TAG, &self.header, std::mem::take(&mut payload), done);
            Ok(posted.map_err(|Retry(returned)| payload = returned).ok())
        })
    }

    /// Accepts `offer`, and checks that it is this letter's payload, and that nothing beyond it is written.
    pub fn accept(self, context: &Context, offer: Offer, done: impl FnOnce(Result<()>) + 'static) {
        const GUARD: [u8; 64] = [0xa5; 64];
        assert_eq!(offer.size(), self.payload.len(), "letter {} has the wrong size", self.number);
        context.accept(offer, vec![GUARD[0]; self.payload.len() + GUARD.len()], move |_, buffer, result| {
            done(result.inspect(|()| {
                let (payload, guard) = buffer.split_at(self.payload.len());
                self.check("payload", payload, &self.payload);
                self.check("guard", guard, &GUARD);
            }));
        });
    }

    /// As [`accept`](Self::accept). What it returns sleeps until the payload is all there, and makes no call.
    pub fn accept_watched<D: FnOnce(Result<()>) + 'static>(
        self,
        context: &Context,
        offer: Offer,
        done: D,
    ) -> impl FnOnce() -> io::Result<()> + use<D> {
        let buffer = vec![0; self.payload.len()];
        let (address, mut found) = (buffer.as_ptr().addr() as u64, buffer.clone());
        context.accept(offer, buffer, |_, _, result| done(result));
        move || {
            // The library owns the buffer meanwhile, so it is read through the kernel.
            let memory = File::open("/proc/self/mem")?;
            while memory.read_exact_at(&mut found, address).map(|()| found != self.payload)? {
                thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        }
    }

    /// Checks that `message` is this letter, accepts it if it is large, and calls `whole` when all of it has come.
    pub fn receive(self, context: &Context, message: Message<'_>, whole: impl FnOnce() + 'static) {
        let Some(offer) = self.open(message) else { return whole() };
        self.accept(context, offer, |result| result.map(|()| whole()).expect("an accepted letter arrives"));
    }

    /// The length of header and payload together.
    pub fn size(&self) -> usize {
        self.header.len() + self.payload.len()
    }

    /// Copies header and payload to the start of `bytes`.
    pub fn write_to(&self, bytes: &mut [u8]) {
        let (header, payload) = bytes[..self.size()].split_at_mut(self.header.len());
        header.copy_from_slice(&self.header);
        payload.copy_from_slice(&self.payload);
    }

    /// Checks that `message` is this letter. Returns its offer, if it is large.
    pub fn open(&self, message: Message<'_>) -> Option<Offer> {
        assert!(message.header.as_ptr().cast::<u64>().is_aligned(), "a header is not aligned to 8");
        assert_eq!(message.data().is_some(), self.payload.len() <= corewire::limits::SMALL);
        self.check("header", message.header, &self.header);
        match message.body {
            Body::Data(payload) => self.check("payload", payload, &self.payload),
            Body::Offer(offer) => return Some(offer),
        }
        None
    }

    fn check(&self, part: &str, found: &[u8], expected: &[u8]) {
        assert!(
            found == expected,
            "the {part} of letter {} from {} is wrong: {} bytes for {}, of which the first {} are right",
            self.number,
            self.sender,
            found.len(),
            expected.len(),
            found.iter().zip(expected).take_while(|(a, b)| a == b).count()
        );
    }
}

/// `len` bytes that follow from `seed`.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (word, index) in bytes.as_chunks_mut().0.iter_mut().zip(0..) {
        *word = scatter(seed.wrapping_add(index)).to_le_bytes();
    }
    bytes.truncate(len);
    bytes
}

/// Makes progress until `attempt` gives something.
pub fn persist<T>(context: &Context, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut outcome = None;
    context.wait_until(|| {
        outcome = attempt().transpose();
        outcome.is_some()
    })?;
    outcome.expect("the wait has ended")
}

/// Receives letters, and checks each against its place in its sender's order.
#[derive(Debug)]
pub struct Inbox(Rc<Cell<usize>>);

impl Inbox {
    /// Handles [`TAG`]. Each sender's nth letter has the shape `plan(n)`.
    pub fn open(context: &Context, plan: impl Fn(usize) -> Shape + 'static) -> Result<Self> {
        let (whole, mut next) = (Rc::new(Cell::new(0)), HashMap::new());
        let inbox = Self(whole.clone());
        context.on(TAG, move |context, message| {
            let number = next.entry(message.peer).or_insert(0);
            let (letter, whole) = (Letter::new(message.peer, *number, plan(*number)), whole.clone());
            *number += 1;
            letter.receive(context, message, move || whole.update(|count| count + 1));
        })?;
        Ok(inbox)
    }

    /// How many letters have arrived whole.
    pub fn count(&self) -> usize {
        self.0.get()
    }

    /// Makes progress until at least `count` have.
    pub fn wait(&self, context: &Context, count: usize) -> Result<()> {
        context.wait_until(|| self.count() >= count)
    }
}

/// The outcomes of operations, by their numbers.
#[derive(Clone, Debug, Default)]
pub struct Receipts(Rc<RefCell<HashMap<usize, Result<(), ErrorKind>>>>);

impl Receipts {
    /// Notes an outcome, which must be the first for its `number`.
    pub fn record(&self, number: usize, result: Result<()>) {
        let earlier = self.0.borrow_mut().insert(number, result.map_err(|error| error.kind()));
        assert_eq!(earlier, None, "operation {number} has completed twice");
    }

    /// How many outcomes there are.
    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    /// The outcomes so far, in the order of their numbers.
    pub fn outcomes(&self) -> Vec<Result<(), ErrorKind>> {
        let mut all = Vec::from_iter(self.0.borrow().clone());
        all.sort_by_key(|&(number, _)| number);
        all.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Makes progress until there are `count` outcomes, and returns them.
    pub fn wait(&self, context: &Context, count: usize) -> Result<Vec<Result<(), ErrorKind>>> {
        context.wait_until(|| self.0.borrow().len() >= count).map(|()| self.outcomes())
    }

    /// Makes progress until there are `count` outcomes, and checks that all are successes.
    pub fn expect_success(&self, context: &Context, count: usize) -> Result<()> {
        self.wait(context, count).map(|outcomes| assert_eq!(outcomes, vec![Ok(()); count]))
    }
}
