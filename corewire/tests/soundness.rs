//! What safe code can try within one process, and must not be able to break.

use std::{
    cell::{OnceCell, RefCell},
    collections::VecDeque,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    ptr::NonNull,
    sync::{
        Arc, Mutex,
        atomic::Ordering::Relaxed,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use corewire::{
    AtomicOp, ChannelShape, Context, Error, ErrorKind, Flags, Options, Pack, Packed, Peer, RegionFlags,
    RemoteLayout, Result, Tag,
    btl::{Attributes, Btl, Envelope, Event, Identity, Incoming, Outgoing, Sent},
};
use zerocopy::IntoBytes;

fn options() -> Result<Options> {
    Options::new()?.set("transports", "self,shm")
}

/// Runs `test` on a thread of its own, and fails if it hangs.
fn watched(test: fn() -> Result<()>) -> Result<()> {
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || sender.send(test()));
    match outcome.recv_timeout(Duration::from_secs(60)) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => panic!("it hangs"),
        Err(RecvTimeoutError::Disconnected) => panic!("it has panicked"),
    }
}

#[test]
fn atomics_of_two_widths_on_one_word_lose_nothing() -> Result<()> {
    const ROUNDS: u64 = 100_000;
    watched(|| {
        let context: Context = options()?.open()?;
        let region = context.allocate(8, RegionFlags::ALL_RIGHTS)?;
        let half = |index: usize| region.key().at(context.rank(), 4 * index);
        thread::scope(|scope| {
            scope.spawn(|| (0..ROUNDS).for_each(|_| _ = region.word(0).fetch_add(1 << 32 | 1, Relaxed)));
            (0..ROUNDS).try_for_each(|_| {
                context.fetch_and_wait(half(0), AtomicOp::Add, 1u32)?;
                context.fetch_and_wait(half(1), AtomicOp::Add, 1u32)?;
                context.fetch_and_wait(half(1), AtomicOp::Or, 0u32).map(drop)
            })
        })?;
        assert_eq!(region.word(0).load(Relaxed), 2 * ROUNDS * (1 << 32 | 1));
        Ok(())
    })
}

/// Sends a context's messages back to it, and notes where each payload lay.
#[derive(Default)]
struct Mirror {
    queue: VecDeque<(Envelope, Vec<u64>)>,
    lent: Vec<u64>,
    payloads: Arc<Mutex<Vec<Range<usize>>>>,
}

// SAFETY: a message is lent from `lent`, which only a poll replaces. It registers nothing.
unsafe impl Btl for Mirror {
    fn attributes(&self) -> Attributes {
        Attributes::new("mirror", u8::MAX, 64 << 10)
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn reaches(&mut self, _: Identity, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn connect(&mut self, _: Peer, _: Identity, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn disconnect(&mut self, _: Peer, reason: Error) {
        panic!("{reason}");
    }

    fn send(&mut self, _: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let Range { start, end } = message.payload.as_ptr_range();
        self.payloads.lock().unwrap().push(start.addr()..end.addr());
        let mut words = vec![0; message.size().div_ceil(8)];
        words.as_mut_bytes()[..message.size()].copy_from_slice(&[message.header, message.payload].concat());
        self.queue.push_back((message.envelope(), words));
        Ok(Sent::Done)
    }

    fn poll(&mut self) -> Option<Event> {
        let envelope;
        (envelope, self.lent) = self.queue.pop_front()?;
        Some(Event::Message(Incoming { peer: Peer(0), envelope, data: NonNull::from(&self.lent[..]).cast() }))
    }
}

#[test]
fn no_transport_is_given_a_slice_of_a_region() -> Result<()> {
    const LEN: usize = 200_000;
    watched(|| {
        let mirror = Mirror::default();
        let payloads = mirror.payloads.clone();
        let context: Context = options()?.set("emulate", "on")?.transport(|_| Ok(mirror)).open()?;
        let data: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
        let region = context.register([&data[..], &[0; 2 * LEN]].concat(), RegionFlags::ALL_RIGHTS)?;
        let middle = region.key().at(context.rank(), LEN);
        for len in [8, 1000, LEN] {
            let _ = context.put(region.slice(..len), middle)?;
            context.flush(None)?;
            let _ = context.get(region.slice(2 * LEN..2 * LEN + len), middle)?;
            context.flush(None)?;
            let mut found = vec![0; len];
            region.read(2 * LEN, &mut found);
            assert!(found == data[..len]);
        }
        let (start, payloads) = (region.as_ptr().addr(), payloads.lock().unwrap().clone());
        assert!(payloads.iter().map(Range::len).sum::<usize>() > 2 * LEN);
        assert!(payloads.iter().all(|payload| payload.end <= start || start + 3 * LEN <= payload.start));
        Ok(())
    })
}

thread_local! {
    static LOGGED_ON: OnceCell<&'static Context> = const { OnceCell::new() };
    static ANSWERS: RefCell<Vec<Result<(), ErrorKind>>> = const { RefCell::new(Vec::new()) };
}

/// Sends each record through this thread's context.
struct Forwarder;

impl log::Log for Forwarder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if let Some(context) = LOGGED_ON.with(|context| context.get().copied()) {
            let sent = context.send(context.rank(), Tag(0), &[], record.args().to_string().as_bytes());
            let answers = [sent.map(drop), context.progress().map(drop)];
            ANSWERS.with_borrow_mut(|all| {
                all.extend(answers.map(|answer| answer.map_err(|error| error.kind())))
            });
        }
    }

    fn flush(&self) {}
}

#[test]
fn a_logger_cannot_enter_the_call_that_logs() -> Result<()> {
    log::set_logger(&Forwarder).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    watched(|| {
        // A helper could answer the caller, and log that on its own thread.
        let context: &Context = Box::leak(Box::new(options()?.set("helper_thread", "off")?.open()?));
        let (callee, caller): (Context, Context) = (options()?.open()?, options()?.open()?);
        caller.connect(context.address())?;
        LOGGED_ON.with(|logged_on| _ = logged_on.set(context));
        let check_refusals = || {
            let answers = ANSWERS.take();
            assert!(!answers.is_empty(), "nothing was logged");
            assert!(answers.iter().all(|&answer| answer == Err(ErrorKind::Invalid)), "{answers:?}");
        };
        while context.find(caller.address())?.is_none() {
            context.progress()?;
        }
        check_refusals();
        context.connect(callee.address())?;
        check_refusals();
        context.send_and_wait(context.rank(), Tag(0), &[], &[])
    })
}

#[test]
fn a_channel_refuses_another_context_and_loses_no_room() -> Result<()> {
    watched(|| {
        let (context, other): (Context, Context) = (options()?.open()?, options()?.open()?);
        let (shape, mut item) = (ChannelShape { capacity: 1, item_size: 1 }, [0]);
        let mut channel = context.channel(context.rank(), &context.job(), shape)?;
        assert_eq!(channel.push(&other, &[6]).unwrap_err().kind(), ErrorKind::Invalid);
        assert!(channel.push(&context, &[7])?);
        assert_eq!(channel.pop(&other, &mut item).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!((channel.pop(&context, &mut item)?, item), (Some((context.rank(), 1)), [7]));
        assert!(channel.push(&context, &[8])?);
        context.free_channel(channel)
    })
}

/// So many bytes, which a closure packs.
struct Packing<F>(usize, F);

impl<F: Fn(&mut [u8])> Pack for Packing<F> {
    fn size(&self) -> usize {
        self.0
    }

    fn pack(&self, _: usize, bytes: &mut [u8]) {
        self.1(bytes)
    }
}

#[test]
fn a_pack_callback_cannot_enter_its_context_and_is_lent_no_region() -> Result<()> {
    const LEN: usize = 10_000;
    watched(|| {
        let context: &Context = Box::leak(Box::new(options()?.open()?));
        let region = context.allocate(LEN, RegionFlags::ALL_RIGHTS)?;
        let memory = region.as_ptr().addr()..region.as_ptr().addr() + LEN;
        let source = Packing(LEN, move |bytes: &mut [u8]| {
            let answers =
                [context.send(context.rank(), Tag(0), &[], &[]).map(drop), context.progress().map(drop)];
            assert_eq!(
                answers.map(|answer| answer.map_err(|error| error.kind())),
                [Err(ErrorKind::Invalid); 2]
            );
            assert!(!memory.contains(&bytes.as_ptr().addr()), "it has a slice that others may write");
            bytes.fill(1);
        });
        let (target, layout) = (region.key().at(context.rank(), 0), RemoteLayout::Contiguous);
        assert!(
            context
                .put_layout(Packed(source), target, layout, Flags::empty(), |_, _, result| result.unwrap())
                .is_ok()
        );
        context.flush(None)?;
        assert_eq!(region.load::<u32>(LEN - 4), 0x0101_0101);
        Ok(())
    })
}

#[test]
fn a_pack_callback_that_panics_poisons_its_context_and_leaves_its_peer_nothing_to_wait_for() -> Result<()> {
    watched(|| {
        for (is_put, len) in [(false, 8), (false, 4000), (false, 100_000), (true, 100_000)] {
            let (context, other): (Context, Context) = (options()?.open()?, options()?.open()?);
            let (peer, region) =
                (context.connect(other.address())?, other.allocate(len, RegionFlags::ALL_RIGHTS)?);
            other.on_peer(|_, _, _| {})?;
            other.on(Tag(0), move |other, message| match message.body {
                corewire::Body::Offer(offer) => {
                    other.accept(offer, vec![0; len], |_, _, result| assert!(result.is_err()))
                }
                corewire::Body::Data(_) => panic!("a message that was never packed has arrived"),
            })?;
            while !context.is_native(peer, region.key(), None)? {
                other.progress().and(context.progress())?;
            }
            let source =
                Packed(Packing(len, |_: &mut [u8]| panic::resume_unwind(Box::new("it cannot be packed"))));
            let caught = panic::catch_unwind(AssertUnwindSafe(|| {
                let target = region.key().at(peer, 0);
                let _ = match is_put {
                    true => context.put_layout(
                        source,
                        target,
                        RemoteLayout::Contiguous,
                        Flags::empty(),
                        |_, _, _| {},
                    ),
                    false => context.post(peer, Tag(0), &[], source, |_, _, _| {}),
                };
                while other.progress().and(context.progress()).is_ok() {}
            }));
            assert_eq!(caught.unwrap_err().downcast_ref(), Some(&"it cannot be packed"));
            assert_eq!(context.progress().unwrap_err().kind(), ErrorKind::Poisoned);
            other.deregister_and_wait(&region)?;
            other.close()?;
        }
        Ok(())
    })
}
