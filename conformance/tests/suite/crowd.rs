//! A server with a crowd of clients at once, and many more that come, stall, cancel or are killed. `CROWD_AT_ONCE` and
//! `CROWD_VISITS` set their numbers. With `CROWD_REPORT`, rank 0 appends its figures to that file.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    env, fs,
    io::Write,
    rc::Rc,
    time::{Duration, Instant},
};

use corewire::{Body, Context, ErrorKind, Flags, Match, Options, Peer, PeerEvent, Result, Tag};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{noise, persist},
};
use rustix::process::{self, Resource, Signal, WaitOptions};

const CALL: Tag = Tag(1);
/// The client will never take the reply, or send the data that it has offered.
const STALL: Tag = Tag(2);
const BULK: usize = 50_000;
/// The server drops the oldest client that has stalled once there are more.
const MOST_STALLED: usize = 16;

pub fn all() -> Vec<Job> {
    use crate::crowd;
    let subjects = [Subject::new("shm").set("TRANSPORTS", "self,shm"), Subject::new("tcp").network()];
    let set_up =
        |subject: Subject| subject.set("INTERFACES", "127.0.0.1").set("SPIN", "0 us").set("LOG", "off");
    let jobs = subjects
        .map(|subject| jobs![set_up(subject.clone()), 4; crowd::every_reply_is_right_and_nothing_grows]);
    jobs.into_iter()
        .flatten()
        .map(|job| job.variable("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"))
        .collect()
}

fn count(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| text.parse().expect("it is a number"))
}

fn every_reply_is_right_and_nothing_grows(seat: &Seat<'_>) -> Outcome {
    let limit = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, process::Rlimit { current: limit.maximum, ..limit })?;
    let name = seat.directory().join("server.sock").to_string_lossy().into_owned();
    match seat.index {
        0 => serve(seat, &name),
        1 => stay(seat, &name),
        2 => visit(seat, &name),
        _ => keep_calling(seat, &name),
    }
}

/// The heap and the descriptors.
fn footprint() -> Outcome<(usize, usize)> {
    // SAFETY: it has no precondition.
    let malloc = unsafe { libc::mallinfo2() };
    Ok((malloc.uordblks + malloc.hblkhd, fs::read_dir("/proc/self/fd")?.count()))
}

fn serve(seat: &Seat<'_>, name: &str) -> Outcome {
    let (context, stalled, live) =
        (Context::open()?, Rc::new(RefCell::new(Vec::new())), Rc::new(Cell::new(0usize)));
    let (counted, peak) = (live.clone(), Rc::new(Cell::new(0)));
    let (noted, forgotten) = (peak.clone(), stalled.clone());
    context.on_peer(move |_, peer, event| match event {
        PeerEvent::Connected => noted.set(noted.get().max(counted.replace(counted.get() + 1) + 1)),
        PeerEvent::Failed(_) => {
            counted.update(|count| count - 1);
            forgotten.borrow_mut().retain(|&other| other != peer);
        }
        _ => {}
    })?;
    context.on(CALL, |context, message| {
        let (peer, seed) = (message.peer, u64::from_le_bytes(message.header.try_into().unwrap()));
        let reply = move |context: &Context, mut bytes: Vec<u8>| {
            bytes.reverse();
            context.match_send(peer, seed, 0, bytes, Flags::empty(), |_, _, _| {});
        };
        match message.body {
            Body::Data(bytes) => reply(context, bytes.to_vec()),
            Body::Offer(offer) => context.accept(offer, vec![0; BULK], move |context, bytes, result| {
                result.into_iter().for_each(|()| reply(context, bytes.clone()))
            }),
        }
    })?;
    context.on(STALL, move |context, message| {
        context.match_send(message.peer, 0, 0, vec![0; BULK], Flags::empty(), |_, _, result| {
            assert!(result.is_err())
        });
        stalled.borrow_mut().push(message.peer);
        if stalled.borrow().len() > MOST_STALLED {
            context.disconnect(stalled.borrow_mut().remove(0), Some(Duration::ZERO), "too slow", |_, _| {});
        }
    })?;
    seat.publish("name", context.listen(name)?)?;

    let mut footprints = Vec::new();
    for half in ["first", "second"] {
        // Only the rank that keeps calling is left.
        while !(seat.has_note(half)
            && seat.has_note("left")
            && seat.has_note("calling")
            && live.get() == 1
            && context.counter("listen.lines")? == 1)
        {
            context.wait(Some(Duration::from_millis(5)))?;
        }
        footprints.push(footprint()?);
        seat.publish(&format!("{half}-measured"), [])?;
    }
    let [(heap, descriptors), later] = footprints[..] else { unreachable!() };
    assert!(later.0 < heap + (1 << 20) && later.1 == descriptors, "the server has grown: {footprints:?}");
    assert!(peak.get() > count("CROWD_AT_ONCE", 40));
    while live.get() > 0 {
        context.wait(None)?;
    }
    if let Some(file) = env::var_os("CROWD_REPORT") {
        let calls = String::from_utf8(seat.fetch("calls")?)?;
        let mut file = fs::OpenOptions::new().create(true).append(true).open(file)?;
        writeln!(file, "{} clients at once; heap and descriptors {footprints:?}; {calls}", peak.get())?;
    }
    Ok(())
}

fn open(name: &str) -> Result<(Context, Peer)> {
    let context: Context = Options::new()?.set("helper_thread", "off")?.open()?;
    context.connect_to_and_wait(name, None).map(|server| (context, server))
}

fn call((context, server): &(Context, Peer), seed: u64, len: usize) -> Outcome {
    let (request, mut reply) = (noise(seed, len), vec![0; len]);
    context.send_and_wait(*server, CALL, &seed.to_le_bytes(), &request)?;
    context.match_receive_and_wait(Match::new(*server, seed), &mut reply, None)?;
    assert!(reply.iter().eq(request.iter().rev()), "the reply to call {seed} is wrong");
    Ok(())
}

/// The clients that are all there at once.
fn stay(seat: &Seat<'_>, name: &str) -> Outcome {
    seat.fetch("calling")?;
    let clients = (0..count("CROWD_AT_ONCE", 40)).map(|_| open(name)).collect::<Result<Vec<_>>>()?;
    for len in [64, BULK] {
        (1..).zip(&clients).try_for_each(|(seed, client)| call(client, seed, len))?;
    }
    drop(clients);
    seat.publish("left", [])
}

/// Those that come and go. The first half fill the server's memory of its past peers.
fn visit(seat: &Seat<'_>, name: &str) -> Outcome {
    seat.fetch("name")?;
    for half in ["first", "second"] {
        let mut stalled = HashMap::new();
        for seed in 1..=count("CROWD_VISITS", 600) as u64 / 2 {
            match seed % 8 {
                0 => be_killed(name, seed)?,
                1 => {
                    let (context, server) = open(name)?;
                    context.send_and_wait(server, STALL, &[], &[])?;
                    // It has waited for long enough to be dropped, or is about to be.
                    if let Some((earlier, server)) =
                        stalled.insert(seed / 8 % (2 * MOST_STALLED as u64), (context, server))
                    {
                        earlier.on_peer(|_, _, _| {})?;
                        let reason = persist(&earlier, || Ok(earlier.check_peer(server).err()))?;
                        assert_eq!(reason.kind(), ErrorKind::Disconnected, "{reason}");
                    }
                }
                2 => {
                    let client @ (context, server) = &open(name)?;
                    let send = context.post_with(
                        *server,
                        CALL,
                        &[0; 8],
                        vec![0; BULK],
                        Flags::CANCELLABLE,
                        |_, _, _| {},
                    );
                    assert!(context.cancel(send.expect("there is room"))?);
                    call(client, seed, 64)?;
                }
                _ => call(&open(name)?, seed, if seed % 8 == 3 { BULK } else { 64 })?,
            }
        }
        drop(stalled);
        seat.publish(half, [])?;
        seat.fetch(&format!("{half}-measured"))?;
    }
    Ok(())
}

/// A child that dies in its handshake, after it, or in the middle of a call.
fn be_killed(name: &str, seed: u64) -> Outcome {
    // SAFETY: this process has one thread.
    if let Some(child) = process::Pid::from_raw(unsafe { libc::fork() }) {
        let (_, status) = process::waitpid(Some(child), WaitOptions::empty())?.ok_or("it has not ended")?;
        assert_eq!(status.terminating_signal(), Some(Signal::KILL.as_raw()));
        return Ok(());
    }
    let context: Context = Options::new()?.set("helper_thread", "off")?.open()?;
    match seed / 8 % 3 {
        0 => _ = context.connect_to(name, |_, _| {}),
        1 => _ = context.connect_to_and_wait(name, None)?,
        _ => {
            let server = context.connect_to_and_wait(name, None)?;
            context.send_and_wait(server, CALL, &seed.to_le_bytes(), &noise(seed, BULK))?;
        }
    }
    Ok(process::kill_process(process::getpid(), Signal::KILL)?)
}

/// A healthy client, which calls once in a millisecond throughout.
fn keep_calling(seat: &Seat<'_>, name: &str) -> Outcome {
    seat.fetch("name")?;
    let (client, mut times) = (open(name)?, Vec::new());
    call(&client, 1, 64)?;
    seat.publish("calling", [])?;
    while times.is_empty() || !seat.has_note("second-measured") {
        let start = Instant::now();
        call(&client, 1, 64)?;
        times.push(start.elapsed());
        std::thread::sleep(Duration::from_millis(1));
    }
    times.sort_unstable();
    let [median, high, longest] = [500, 999, 1000].map(|part| times[(times.len() - 1) * part / 1000]);
    seat.publish(
        "calls",
        format!("{} calls took {median:?}, {high:?} at 99.9% and {longest:?} at most", times.len()),
    )
}
