//! A peer's access ends when a region or a loan does. The tests of `verbs` and the strict layer run these too.

use std::{
    cell::Cell,
    ptr::NonNull,
    rc::Rc,
    time::{Duration, Instant},
};

use corewire::{
    Context, Options, Peer, RegionFlags, Status,
    btl::{Access, Btl, Directory, Error, ErrorKind, Event, Exposure, Identity, Outgoing, Posted},
    btl::{Registration, Request, Result, Setup, params::Config},
    raw::Foreign,
};
use corewire_conformance::{
    Outcome, Seat,
    one_sided::{Regions, check_bytes},
};

/// Long enough to be lent on any provider.
const LEN: usize = 256 << 10;
/// More than sockets hold, so a transfer stops half way when either end does.
const HUGE: usize = 64 << 20;

/// Memory that the test keeps, so that a cache may keep its registration.
fn borrowed(byte: u8, len: usize) -> NonNull<[u8]> {
    vec![byte; len].leak().into()
}

fn fill(bytes: NonNull<[u8]>, byte: u8) {
    // SAFETY: they are never freed.
    unsafe { bytes.cast::<u8>().write_bytes(byte, bytes.len()) }
}

fn first(bytes: NonNull<[u8]>) -> u8 {
    // SAFETY: they are never freed.
    unsafe { bytes.cast::<u8>().read_volatile() }
}

fn has(bytes: NonNull<[u8]>, byte: u8) -> bool {
    // SAFETY: they are never freed, and nothing should be writing them.
    unsafe { bytes.as_ref() }.contains(&byte)
}

/// A context like a C program's, which can register memory that it does not own.
pub fn join(seat: &Seat<'_>) -> Outcome<Context<Foreign>> {
    join_with(seat.options()?)
}

fn join_with(options: Options) -> Outcome<Context<Foreign>> {
    // SAFETY: no test writes what a transfer is reading, unless the library has failed it.
    Ok(unsafe { Context::start_foreign(options, false, true) }?)
}

pub fn finish(context: Context<Foreign>) -> Outcome {
    context.barrier()?;
    Ok(context.close()?)
}

fn serve_until(seat: &Seat<'_>, context: &Context<Foreign>, note: &str) -> Outcome {
    while !seat.has_note(note) {
        // A NIC refuses a stale key by ending the connection.
        let _ = context.wait(Some(Duration::from_millis(1)));
    }
    Ok(())
}

/// Another region of the same memory must not keep the key alive, nor a later one bring it back.
pub fn a_put_with_a_stale_key_fails_and_lands_nowhere(seat: &Seat<'_>) -> Outcome {
    // The refusal may break the connection, and no close need wait to find that out.
    let (context, memory) = (join_with(seat.options()?.set("CLOSE_TIMEOUT", "200ms")?)?, borrowed(0, LEN));
    // SAFETY: it is never freed.
    let register = || unsafe { context.register_raw(memory, RegionFlags::ALL_RIGHTS) };
    let (_twin, old) = (register()?, Regions::share(&context, register()?)?);
    context.put_and_wait(&[1; 4096], old.at(0))?;
    context.sync()?;
    check_bytes(&old.own, 0, &[1; 4096]);
    context.deregister_and_wait(&old.own)?;
    let _successor = register()?;
    context.barrier()?;
    if seat.index == 0 {
        serve_until(seat, &context, "ready")?;
        assert!(context.put_and_wait(&[2; 4096], old.at(0)).and_then(|_| context.flush(None)).is_err());
        seat.publish("refused", [])?;
    } else {
        context.flush_sent()?;
        seat.publish("ready", [])?;
        serve_until(seat, &context, "refused")?;
    }
    assert!(!has(memory, 2));
    let _ = context.close();
    Ok(())
}

/// The origin makes no call once its put is complete.
pub fn a_deregistration_waits_for_no_idle_peer(seat: &Seat<'_>) -> Outcome {
    let context = join(seat)?;
    let regions = Regions::share(&context, context.allocate(LEN, RegionFlags::ALL_RIGHTS)?)?;
    context.barrier()?;
    if seat.index == 0 {
        context.put_and_wait(&[1; 4096], regions.at(0))?;
        context.flush(None)?;
        context.get_and_wait(&mut [], regions.at(0))?;
        seat.publish("put", [])?;
        seat.fetch("deregistered")?;
    } else {
        serve_until(seat, &context, "put")?;
        context.deregister_and_wait(&regions.own)?;
        seat.publish("deregistered", [])?;
    }
    finish(context)
}

pub fn a_deregistration_waits_for_a_put_that_is_half_done(seat: &Seat<'_>) -> Outcome {
    deregister_half_way(seat, true)
}

pub fn a_deregistration_waits_for_a_get_that_is_half_done(seat: &Seat<'_>) -> Outcome {
    deregister_half_way(seat, false)
}

/// Rank 0 stops in the middle of its transfer. Rank 1 overwrites its region as soon as it has it back.
fn deregister_half_way(seat: &Seat<'_>, is_put: bool) -> Outcome {
    const WIPED: u8 = 9;
    let (context, memory) = (join(seat)?, borrowed(seat.index as u8, HUGE));
    // SAFETY: it is never freed.
    let regions =
        Regions::share(&context, unsafe { context.register_raw(memory, RegionFlags::ALL_RIGHTS) }?)?;
    if seat.index == 0 {
        let (own, other) = (regions.own.slice(..), regions.at(0));
        assert_eq!(if is_put { context.put(own, other) } else { context.get(own, other) }?, Status::Queued);
    }
    // The two take turns, so that neither runs the transfer to its end.
    for turn in 0.. {
        context.progress()?;
        if first(memory) != seat.index as u8 {
            seat.publish(&format!("begun-{turn}"), [])?;
        }
        seat.meet(&format!("turn-{turn}"))?;
        if seat.has_note(&format!("begun-{turn}")) {
            break;
        }
    }
    if seat.index == 0 {
        seat.fetch("resume")?;
        context.flush(None)?;
        assert!(!has(memory, WIPED), "the get has read memory that was given back");
        context.barrier()?;
    } else {
        let is_back = Rc::new(Cell::new(false));
        let note = is_back.clone();
        context.deregister(&regions.own, move |_, result| {
            fill(memory, WIPED);
            note.set(result.is_ok());
        });
        let _ = context.wait_for(Duration::from_millis(100), || is_back.get());
        seat.publish("resume", [])?;
        context.wait_until(|| is_back.get())?;
        context.barrier()?;
        assert!(!has(memory, 0), "the put has written memory that was given back");
    }
    finish(context)
}

/// One of two transports in this process, driven with no context. Each is peer 0 to the other.
pub struct End {
    pub btl: Box<dyn Btl>,
    /// How its last request has ended.
    outcome: Option<Result<()>>,
    has_failed: bool,
}

pub const OTHER: Peer = Peer(0);

impl End {
    /// An owner and an origin, which are connected. The first of them calls if `owner_calls`.
    pub fn pair(owner_calls: bool) -> Outcome<[Self; 2]> {
        let params = [
            corewire_ofi::PARAMS,
            corewire_verbs::PARAMS,
            corewire_wire::params::ALL,
            corewire_rcache::PARAMS,
        ];
        let mut config = Config::new(params.concat())?;
        config.load(std::env::vars_os())?;
        let open = |byte| -> Outcome<Self> {
            let directory = Directory::default();
            assert_eq!(directory.number(Identity([1 - byte; 16])), OTHER);
            let setup = Setup::new(Identity([byte; 16]), &directory, &config);
            let btl: Box<dyn Btl> = match std::env::var("COREWIRE_TRANSPORTS")?.contains("verbs") {
                true => Box::new(corewire_verbs::Verbs::open(&setup)?),
                false => Box::new(corewire_ofi::Ofi::open(&setup)?),
            };
            Ok(Self { btl, outcome: None, has_failed: false })
        };
        let (mut caller, mut called) = (open(0)?, open(1)?);
        caller.btl.connect(OTHER, Identity([1; 16]), &called.btl.address())?;
        while !caller.btl.send(OTHER, Outgoing::new(0, &[], &[]))?.is_accepted() {
            caller.pass();
            called.pass();
        }
        while !called.pass() {
            caller.pass();
        }
        Ok(if owner_calls { [caller, called] } else { [called, caller] })
    }

    /// Returns whether a message has come.
    pub fn pass(&mut self) -> bool {
        let mut has_mail = false;
        while let Some(event) = self.btl.poll() {
            match event {
                Event::Message(_) => has_mail = true,
                Event::Completed(..) => self.outcome = Some(Ok(())),
                Event::Faulted(_, error) => self.outcome = Some(Err(error)),
                Event::Failed(..) => self.has_failed = true,
                _ => {}
            }
        }
        has_mail
    }

    fn register(&mut self, bytes: NonNull<[u8]>, is_loan: bool) -> Outcome<Registration> {
        let mut exposure = Exposure::new(bytes);
        (exposure.reusable, exposure.writable, exposure.atomics) = (true, !is_loan, false);
        exposure.lent_to = is_loan.then_some(OTHER);
        // SAFETY: the bytes are never freed.
        Ok(unsafe { self.btl.register(&exposure) }?.ok_or("it was declined")?)
    }

    fn deregister(&mut self, registration: &Registration) {
        // SAFETY: it is this transport's.
        while !unsafe { self.btl.deregister(registration) } {
            self.pass();
        }
    }

    /// Starts `access`, and serves both ends until it is over or `is_enough`.
    fn run(
        &mut self,
        owner: &mut Self,
        key: Registration,
        access: Access,
        is_enough: impl Fn() -> bool,
    ) -> Outcome {
        self.outcome = None;
        let mut request = Request::new(1, key, 0, access);
        // These tests get only from loans.
        request.lent = matches!(access, Access::Get(_));
        // SAFETY: the bytes are never freed.
        while unsafe { self.btl.post(OTHER, &request) }? == Posted::Full {
            owner.pass();
            self.pass();
        }
        while self.outcome.is_none() && !is_enough() {
            self.pass();
            owner.pass();
        }
        Ok(self.outcome.clone().unwrap_or(Ok(()))?)
    }

    /// Gives both ends the time to do what they still can.
    fn linger_with(&mut self, other: &mut Self) {
        let started = Instant::now();
        while self.outcome.is_none() && started.elapsed() < Duration::from_secs(1) {
            self.pass();
            other.pass();
        }
    }
}

pub fn a_loan_s_key_ends_with_it(_: &Seat<'_>) -> Outcome {
    let ([mut owner, mut origin], source, sink) = (End::pair(true)?, borrowed(1, LEN), borrowed(0, LEN));
    let loan = owner.register(source, true)?;
    origin.run(&mut owner, loan, Access::Get(sink), || false)?;
    assert!(!has(sink, 0));
    owner.deregister(&loan);
    fill(source, 2);
    // Not every provider tells the origin of a refusal.
    let started = Instant::now();
    let _ = origin.run(&mut owner, loan, Access::Get(sink), || started.elapsed() > Duration::from_secs(1));
    assert!(!has(sink, 2));
    Ok(())
}

pub fn give_up(owner: &mut End) {
    owner.btl.disconnect(OTHER, Error::new(ErrorKind::Protocol, "the test gives up on it"));
    while !owner.has_failed {
        owner.pass();
    }
}

pub fn a_peer_that_is_given_up_in_mid_put_writes_no_more(_: &Seat<'_>) -> Outcome {
    for owner_calls in [true, false] {
        let ([mut owner, mut origin], memory) = (End::pair(owner_calls)?, borrowed(0, HUGE));
        let region = owner.register(memory, false)?;
        origin.run(&mut owner, region, Access::Put(borrowed(1, HUGE)), || first(memory) == 1)?;
        give_up(&mut owner);
        owner.deregister(&region);
        fill(memory, 0);
        origin.linger_with(&mut owner);
        assert!(!has(memory, 1));
    }
    Ok(())
}

pub fn a_peer_that_is_given_up_in_mid_fetch_reads_no_more(_: &Seat<'_>) -> Outcome {
    for owner_calls in [true, false] {
        let ([mut owner, mut origin], source, sink) =
            (End::pair(owner_calls)?, borrowed(1, HUGE), borrowed(0, HUGE));
        let loan = owner.register(source, true)?;
        origin.run(&mut owner, loan, Access::Get(sink), || first(sink) == 1)?;
        give_up(&mut owner);
        owner.deregister(&loan);
        fill(source, 2);
        origin.linger_with(&mut owner);
        assert!(!has(sink, 2));
    }
    Ok(())
}
