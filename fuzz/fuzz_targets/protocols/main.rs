//! A real context, with regions registered and with transfers and operations in flight, whose peers say anything.
//!
//! Memory that is outside a region, or that peers may not write, must not change. Each callback must run once.

#![no_main]

mod puppet;
mod speech;

use std::{
    cell::{Cell, RefCell},
    hint::black_box,
    rc::Rc,
};

use corewire::{
    AtomicOp, Body, Collective, Flags, Key, Match, Offer, OperationId, Options, Parts, Peer, ReduceOp,
    Region, RegionFlags, RemoteLayout, Result, Signal, Status, Tag,
    btl::{Attributes, Identity, Outgoing, Sent, SingleCopy, error},
    fuzzing::Address,
    raw::Foreign,
};
use corewire_fuzz::{Guarded, Input, seal_key};
use puppet::{NAME, Puppet, Stage};
use zerocopy::IntoBytes;

/// Only this mode registers memory that it does not own.
type Context = corewire::Context<Foreign>;

const REGION: usize = 40_000;
/// The last is deregistered when the input says so.
const REGIONS: [RegionFlags; 3] =
    [RegionFlags::ALL_RIGHTS, RegionFlags::READ, RegionFlags::ALL_RIGHTS.union(RegionFlags::COUNTED)];
const READ_ONLY: usize = 1;
/// Offers beyond this are declined, as a user would.
const MOST_ACCEPTED: usize = 1 << 17;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let mut run = Run::new(&mut input);
    while !input.is_empty() {
        run.replace_the_dead();
        match input.below(8) {
            0 if input.below(4) == 3 => {
                let peer = run.peer(&mut input);
                speech::scattered(&mut input)
                    .into_iter()
                    .for_each(|message| run.speak(peer, message, &mut input));
            }
            0 => run.speak(run.peer(&mut input), speech::remark(&mut input), &mut input),
            1 | 2 => run.reply(&mut input),
            3 | 4 => drop(run.act(&mut input)),
            5 => run.stir(&mut input),
            _ => drop(run.context.progress()),
        }
    }
    run.finish();
});

struct Run {
    context: Context,
    puppet: Puppet,
    peers: [Peer; 2],
    /// How many peers there have been.
    connected: u32,
    regions: Vec<Region>,
    /// Each is freed once its region is deregistered, so that any later use is seen.
    memory: Vec<Option<Guarded>>,
    offers: Rc<RefCell<Vec<Offer>>>,
    /// The receives and claims that there have been.
    operations: Vec<OperationId>,
    /// How many callbacks have yet to run.
    owed: Rc<Cell<isize>>,
}

fn identity(peer: Peer) -> Identity {
    Identity(u128::from(peer.0).to_le_bytes())
}

fn connect(context: &Context, number: u32) -> Result<Peer> {
    let address = Address { identity: identity(Peer(number)), parts: vec![(NAME.as_bytes(), b"")] };
    context.connect(&address.encode())
}

fn open(puppet: Puppet, emulate: bool) -> Result<Context> {
    let options =
        Options::new()?.set("transports", "self")?.set("close_timeout", "0")?.set("unclaimed_max", "256k")?;
    options
        .set("backlog", "64k")?
        .set("emulate", if emulate { "on" } else { "off" })?
        .transport(|_| Ok(puppet))
        .open()
}

impl Run {
    fn new(input: &mut Input<'_>) -> Self {
        let mut attributes = Attributes::new(NAME, 1, input.pick(&[36 << 10, 4096, 512]));
        attributes.sure_message = Attributes::MIN_MESSAGE;
        attributes.eager_max = input.pick(&[isize::MAX, 64, -1]);
        attributes.max_post = input.pick(&[usize::MAX, 9000]);
        let single_copy = input.pick(&[SingleCopy::No, SingleCopy::Preferred, SingleCopy::Possible]);
        let puppet = Puppet::new(Stage::new(attributes, single_copy, input.flag()));
        let context = open(puppet.clone(), input.rarely()).unwrap();
        let peers = [1, 2].map(|number| connect(&context, number).unwrap());
        let memory = REGIONS.map(|_| Guarded::new(REGION));
        // SAFETY: the memory outlives its registration.
        let register =
            |(memory, flags): (&Guarded, _)| unsafe { context.register_raw(memory.inside(), flags) }.unwrap();
        let regions = memory.iter().zip(REGIONS).map(register).collect();
        let (memory, offers, owed) = (memory.map(Some).into(), Rc::default(), Rc::default());
        let run = Self {
            context,
            puppet,
            peers,
            connected: 2,
            regions,
            memory,
            offers,
            operations: Vec::new(),
            owed,
        };
        run.listen(Tag(0)).unwrap();
        run
    }

    fn listen(&self, tag: Tag) -> Result<()> {
        let offers = self.offers.clone();
        self.context.on(tag, move |_, message| {
            black_box(message.header.to_vec());
            match message.body {
                Body::Data(data) => _ = black_box(data.to_vec()),
                Body::Offer(offer) => offers.borrow_mut().push(offer),
            }
        })
    }

    fn peer(&self, input: &mut Input<'_>) -> Peer {
        self.peers[usize::from(input.rarely())]
    }

    /// One slip fails a peer, and the rest of the input would be wasted on it.
    fn replace_the_dead(&mut self) {
        for peer in &mut self.peers {
            if !self.puppet.stage().lives(*peer) {
                self.connected += 1;
                *peer = connect(&self.context, self.connected).unwrap_or(*peer);
            }
        }
    }

    /// A peer sends a message, which the next pass finds.
    fn speak(&self, peer: Peer, ((tag, mut header), payload): speech::Message, input: &mut Input<'_>) {
        input.damage(&mut header);
        self.puppet.stage().say(peer, Outgoing::new(tag, &header, &payload));
    }

    /// Replies to the oldest message that wants it, and perhaps will again.
    fn reply(&self, input: &mut Input<'_>) {
        let Some((peer, tag, header)) = self.puppet.stage().heard.pop_front() else { return };
        for message in speech::replies(tag, &header, input) {
            self.speak(peer, message, input);
            let _ = self.context.progress();
        }
        if input.rarely() {
            self.puppet.stage().heard.push_front((peer, tag, header));
        }
    }

    /// Something happens in the transport.
    fn stir(&self, input: &mut Input<'_>) {
        let mut stage = self.puppet.stage();
        match input.below(4) {
            0 => stage.answer = input.pick(&[Sent::Done, Sent::Taken, Sent::Full, Sent::Scarce]),
            1 if input.rarely() => stage.fail(self.peer(input), error!(PeerDied, "it has died")),
            2 => stage.end_request((!input.rarely()).then(|| input.number())),
            _ => stage.make_room(),
        }
    }

    /// A callback that frees `held`. The caller counts it as [owed](Self::owe) if it is taken.
    fn callback<H: 'static, T>(&self, held: H) -> impl FnOnce(&Context, Result<T>) + use<H, T> {
        let owed = self.owed.clone();
        move |_, _| {
            owed.update(|owed| owed - 1);
            drop(held);
        }
    }

    fn owe(&self, status: Status) {
        self.owed.update(|owed| owed + isize::from(status == Status::Queued));
    }

    /// The user makes a call.
    fn act(&mut self, input: &mut Input<'_>) -> Result<()> {
        let (context, peer) = (&self.context, self.peer(input));
        match input.below(15) {
            12.. => self.use_matching(peer, input)?,
            0 | 1 => {
                let done = self.callback(());
                let done = |context: &Context, _, result| done(context, result);
                if context.post(peer, Tag(0), &[], Guarded::new(input.size()), done).is_ok() {
                    self.owe(Status::Queued);
                }
            }
            2 | 3 => {
                let offer = self.offers.borrow_mut().pop();
                if let Some(offer) = offer.filter(|offer| offer.size() <= MOST_ACCEPTED && !input.rarely()) {
                    let (buffer, done) = (Guarded::new(offer.size()), self.callback(()));
                    context.accept(offer, buffer, |context, _, result| done(context, result));
                    self.owe(Status::Queued);
                }
            }
            4 => match input.below(4) {
                0 => self.listen(Tag(input.below(4) as _))?,
                1 => _ = context.dump()?,
                2 if self.memory[2].is_some() => {
                    let memory = self.memory[2].take();
                    context.deregister(&self.regions[2], self.callback(memory));
                    self.owe(Status::Queued);
                }
                _ => context.fence(Some(peer))?,
            },
            5 => {
                let (group, len) = (context.group(&[context.rank(), peer], 0)?, input.size());
                let collective = input.pick(&[
                    Collective::Barrier,
                    Collective::Broadcast(1),
                    Collective::Allreduce(ReduceOp::Sum.into()),
                    Collective::Alltoall(Parts::Equal, Parts::Equal),
                ]);
                let (source, done) = (input.flag().then(|| Guarded::new(len)), self.callback(()));
                context.collect::<u8, _, _>(
                    group,
                    collective,
                    source,
                    Guarded::new(len),
                    |context, _, _, result| done(context, result),
                );
                self.owe(Status::Queued);
                if input.rarely() {
                    self.puppet.stage().is_awaited = true;
                    let _ = context.collect_and_wait::<u8>(group, Collective::Barrier, None, &mut []);
                    self.puppet.stage().is_awaited = false;
                }
                context.free_group(group)?;
            }
            _ => self.operate(peer, input)?,
        }
        Ok(())
    }

    /// A matched send, a receive, a claim or a cancel.
    fn use_matching(&mut self, peer: Peer, input: &mut Input<'_>) -> Result<()> {
        let (context, bits) = (&self.context, input.below(4) as u64);
        let earlier =
            (!self.operations.is_empty()).then(|| self.operations[input.below(self.operations.len())]);
        let wanted = match earlier {
            Some(claim) if input.rarely() => Match::claimed(claim),
            _ => input.pick(&[Match::new(peer, bits), Match::any_peer(bits)]).ignoring(input.mostly(0)),
        };
        match input.below(5) {
            0 => {
                let (payload, done) = (Guarded::new(input.size()), self.callback(()));
                let flags = input.pick(&[Flags::empty(), Flags::SYNCHRONOUS]);
                context.match_send(peer, bits, 0, payload, flags, |context, _, result| done(context, result));
                self.owe(Status::Queued);
            }
            1 => self.operations.extend(context.match_claim(wanted)?.map(|(_, claim)| claim)),
            2 => _ = earlier.map(|operation| context.cancel(operation)),
            _ => {
                let (buffer, done) = (Guarded::new(input.size()), self.callback(()));
                let id =
                    context.match_receive(wanted, buffer, |context, _, result| done(context, Ok(result)));
                self.operations.push(id);
                self.owe(Status::Queued);
            }
        }
        Ok(())
    }

    /// A put, a get or an atomic, with a key that may say anything.
    fn operate(&self, peer: Peer, input: &mut Input<'_>) -> Result<()> {
        let mut words = [0; Key::SIZE / 8];
        words.as_mut_bytes().copy_from_slice(self.regions[input.below(REGIONS.len())].key().as_bytes());
        let peer = if input.rarely() { self.context.rank() } else { peer };
        if peer != self.context.rank() {
            // The third word names the owner.
            words[2] = peer.0.into();
        }
        while input.rarely() {
            words[input.below(words.len())] ^= input.number() << input.pick(&[0, 32]);
        }
        seal_key(&mut words);
        let (context, key) = (&self.context, Key::from_bytes(words.as_bytes())?);
        let (local, target) =
            (self.regions[0].slice(..input.size().min(REGION)), key.at(peer, input.number() as usize));
        match input.below(8) {
            0 => self.owe(context.put_then(local, target, Flags::empty(), self.callback(()))?),
            1 => self.owe(context.get_then(local, target, self.callback(()))?),
            2 => self.owe(context.fetch_then(target, AtomicOp::Add, 1u64, self.callback(()))?),
            3 => _ = context.atomic(target, input.pick(AtomicOp::ALL), 1u32)?,
            4 => _ = context.put_signal(local, target, Signal::bump(&key, 0))?,
            5 => _ = context.put(local, target)?,
            _ => {
                let (buffer, done) = (Guarded::new(input.size()), self.callback(()));
                let (len, second) = (buffer.as_ref().len(), input.size());
                let (vector, done) =
                    ([second..second + len / 2, 0..len.div_ceil(2)], |context: &Context, _, result| {
                        done(context, result)
                    });
                let strided =
                    RemoteLayout::Strided { block: input.number() as usize, stride: input.number() as isize };
                let layout = input.pick(&[strided, RemoteLayout::Vector(&vector)]);
                let started = match input.flag() {
                    true => context.put_layout(buffer, target, layout, Flags::empty(), done),
                    false => context.get_layout(buffer, target, layout, done),
                };
                self.owe(if started.is_ok() { Status::Queued } else { Status::Retry });
            }
        }
        Ok(())
    }

    fn finish(self) {
        let _ = self.context.progress();
        let _ = self.context.close();
        assert_eq!(self.owed.get(), 0, "a callback was lost, or has run twice");
        assert!(
            self.memory[READ_ONLY].as_ref().unwrap().as_ref() == [0; REGION],
            "a read-only region was written"
        );
    }
}
