//! Listening and connecting by name: who is let in, by which transport, and what crosses in the clear.

use std::{
    fs,
    io::{ErrorKind::ConnectionReset, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex},
    thread,
};

use corewire::{Context, ErrorKind, Options, Peer, Result, Tag};
use corewire_conformance::{Events, Job, Outcome, Seat, Subject, jobs, letters::persist};

const SECRET: &str = "correct horse battery staple";
const ECHO: Tag = Tag(1);
const MOST_STRANGERS: u64 = 256;

pub fn all() -> Vec<Job> {
    use crate::names;
    let subject = Subject::new("shm").set("INTERFACES", "127.0.0.1").set("SECRET", SECRET);
    let mut all = Vec::from(jobs![subject, 2;
        names::each_form_of_name_leads_to_shared_memory,
        names::a_wrong_secret_or_none_is_refused,
        names::strangers_are_dropped_and_hold_up_no_client,
        names::a_relay_sees_no_secret_and_its_recording_is_refused,
        names::a_client_that_reconnects_at_once_and_twice_over_gets_one_live_peer,
        names::two_that_dial_each_other_have_one_connection,
    ]);
    all.extend(jobs![subject, 3; names::a_name_works_again_after_its_server_is_killed]);
    all.extend(jobs![subject, 1; names::a_silent_stranger_and_a_silent_server_run_out_of_time]);
    let is_root = || {
        fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"))
            && rustix::process::getuid().is_root()
    };
    if is_root() {
        all.extend(jobs![subject, 2; names::another_user_needs_the_secret_and_gets_the_network]);
    }
    all
}

fn with(parameter: &str, value: &str) -> Result<Context> {
    Options::new()?.set(parameter, value)?.open()
}

fn path(seat: &Seat<'_>, file: &str) -> String {
    seat.directory().join(file).to_string_lossy().into_owned()
}

/// Listens at the `names`, and publishes them as the `note`.
fn open_server(seat: &Seat<'_>, context: &Context, (note, names): (&str, &[&str])) -> Outcome<Events> {
    context
        .on(ECHO, |context, message| _ = context.send(message.peer, ECHO, message.header, &[]).unwrap())?;
    let (events, bound) = (Events::listen(context)?, names.iter().map(|name| context.listen(name)));
    seat.publish(note, bound.collect::<Result<Vec<_>>>()?.join("\n"))?;
    Ok(events)
}

fn fetch_names(seat: &Seat<'_>, note: &str) -> Outcome<Vec<String>> {
    Ok(String::from_utf8(seat.fetch(note)?)?.lines().map(Into::into).collect())
}

fn serve_until(seat: &Seat<'_>, context: &Context, note: &str) -> Result<()> {
    while !seat.has_note(note) {
        context.wait(Some(std::time::Duration::from_millis(5)))?;
    }
    Ok(())
}

/// Connects, and has a message echoed. Returns the peer, and the name of its transport.
fn call(context: &Context, name: &str) -> Result<(Peer, String)> {
    let (peer, echoes) = (context.connect_to_and_wait(name, None)?, Arc::new(Mutex::new(None)));
    let record = echoes.clone();
    context.on(ECHO, move |_, message| {
        *record.lock().unwrap() = Some((message.peer, message.header.to_vec()))
    })?;
    context.send_and_wait(peer, ECHO, b"anyone there?", &[])?;
    assert_eq!(persist(context, || Ok(echoes.lock().unwrap().take()))?, (peer, b"anyone there?".into()));
    Ok((peer, context.describe(peer)?.split(':').next().unwrap().to_owned()))
}

fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

fn await_hang_up(mut stream: TcpStream) {
    assert!(
        stream.read_to_end(&mut Vec::new()).map_or_else(|cause| cause.kind() == ConnectionReset, |_| true)
    );
}

fn each_form_of_name_leads_to_shared_memory(seat: &Seat<'_>) -> Outcome {
    let file = path(seat, "server.sock");
    if seat.index == 0 {
        // It is a job's rank, and so has opened no network yet.
        let context: Context = Options::new()?.set("size", "1")?.join()?;
        let events =
            open_server(seat, &context, ("names", &["127.0.0.1:0", " [::1]:0 ", "0.0.0.0:0", &file]))?;
        assert_fails(Context::open()?.listen(&file), ErrorKind::System, "in use");
        serve_until(seat, &context, "done")?;
        assert_eq!(events.connected().len(), 6);
        context.close()?;
        assert!(!fs::exists(file)?);
        return Ok(());
    }
    let mut names = fetch_names(seat, "names")?;
    names.push(names[0].replace("127.0.0.1", "LocalHost"));
    for name in &names {
        let context = Context::open()?;
        let first = call(&context, name)?;
        assert_eq!((&first.1[..], call(&context, &names[0])?.0), ("shm", first.0), "{name}");
        assert_eq!(context.counter("listen.lines")?, 1);
    }
    assert_eq!(call(&with("transports", "self,tcp")?, &file)?.1, "tcp");
    assert_fails(call(&Context::open()?, &path(seat, "nobody.sock")), ErrorKind::Unreachable, "No such file");
    assert_fails(call(&Context::open()?, "127.0.0.1:0"), ErrorKind::Invalid, "port 0");
    seat.publish("done", [])
}

fn a_name_works_again_after_its_server_is_killed(seat: &Seat<'_>) -> Outcome {
    let context = Context::open()?;
    match seat.index {
        0 => {
            // No other test's port can be taken here meanwhile.
            let [_, _, high, low] = std::process::id().to_be_bytes();
            open_server(
                seat,
                &context,
                ("first", &[&format!("127.9.{high}.{low}:4000"), &path(seat, "server.sock")]),
            )?;
            serve_until(seat, &context, "never")?;
        }
        1 => {
            let names = fetch_names(seat, "first")?;
            seat.fetch("killed")?;
            open_server(seat, &context, ("second", &[&names[0], &names[1]]))?;
            serve_until(seat, &context, "done")?;
        }
        _ => {
            let (names, _events) = (fetch_names(seat, "first")?, Events::listen(&context)?);
            let (before, _) = call(&context, &names[0])?;
            seat.kill(0)?;
            seat.await_state(0, 'Z')?;
            names
                .iter()
                .for_each(|name| assert_fails(call(&context, name), ErrorKind::Unreachable, "refused"));
            seat.publish("killed", [])?;
            seat.fetch("second")?;
            let (after, _) = call(&context, &names[0])?;
            assert!(after != before && call(&context, &names[1])?.0 == after);
            seat.publish("done", [])?;
        }
    }
    Ok(())
}

fn a_wrong_secret_or_none_is_refused(seat: &Seat<'_>) -> Outcome {
    let (guarded, open) = (path(seat, "guarded.sock"), path(seat, "open.sock"));
    if seat.index == 0 {
        let (context, plain) = (Context::open()?, with("secret", "")?);
        assert_fails(plain.listen("127.0.0.1:0"), ErrorKind::Parameter, "COREWIRE_SECRET");
        open_server(seat, &plain, ("plain", &[&open]))?;
        assert_eq!(fs::metadata(&open)?.permissions().mode() & 0o777, 0o600);
        let events = open_server(seat, &context, ("names", &["127.0.0.1:0", &guarded]))?;
        serve_until(seat, &plain, "done")?;
        context.flush_received()?;
        assert_eq!((events.connected(), context.counter("listen.turned_away")?), (vec![], 3));
        return Ok(());
    }
    let (names, wrong, plain) =
        (fetch_names(seat, "names")?, with("secret", &SECRET.to_uppercase())?, with("secret", "")?);
    for (context, name) in [(&wrong, &names[0]), (&wrong, &guarded), (&wrong, &open), (&plain, &guarded)] {
        assert_fails(call(context, name), ErrorKind::Access, "the same COREWIRE_SECRET");
    }
    assert_fails(call(&plain, &names[0]), ErrorKind::Parameter, "COREWIRE_SECRET");
    assert_eq!(call(&plain, &open)?.1, "shm");
    let options = Options::new()?;
    assert!(!format!("{options:?}{}", wrong.dump()?).to_lowercase().contains("horse"));
    assert!(!options.set("secret", "horse").unwrap_err().to_string().contains("horse"));
    seat.publish("done", [])
}

fn another_user_needs_the_secret_and_gets_the_network(seat: &Seat<'_>) -> Outcome {
    let (guarded, open) = (path(seat, "guarded.sock"), path(seat, "open.sock"));
    if seat.index == 0 {
        let (context, plain) = (Context::open()?, with("secret", "")?);
        plain.listen(&open)?;
        fs::set_permissions(&open, PermissionsExt::from_mode(0o666))?;
        fs::set_permissions(seat.directory(), PermissionsExt::from_mode(0o777))?;
        open_server(seat, &context, ("names", &["127.0.0.1:0", &guarded]))?;
        return Ok(serve_until(seat, &context, "done")?);
    }
    let names = fetch_names(seat, "names")?;
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::setuid(65534) }, 0);
    for name in names {
        assert_eq!(call(&Context::open()?, &name)?.1, "tcp");
    }
    assert_fails(call(&with("secret", "")?, &open), ErrorKind::Access, "different users");
    seat.publish("done", [])
}

fn strangers_are_dropped_and_hold_up_no_client(seat: &Seat<'_>) -> Outcome {
    let context = Context::open()?;
    if seat.index == 0 {
        let events = open_server(seat, &context, ("names", &["127.0.0.1:0"]))?;
        serve_until(seat, &context, "called")?;
        assert_eq!((events.connected().len(), context.counter("listen.waiting")?), (1, MOST_STRANGERS - 1));
        return seat.publish("counted", []);
    }
    let name = &fetch_names(seat, "names")?[0];
    for garbage in [
        &b"GET / HTTP/1.0\r\n\r\n"[..],
        &[0; 500],
        b"c\x03\x00\xff\xff",
        &[b"c\x03\x00\x30\x00", &[7; 48][..]].concat(),
    ] {
        let mut stranger = TcpStream::connect(name)?;
        stranger.write_all(garbage)?;
        await_hang_up(stranger);
    }
    let mut silent =
        (0..=MOST_STRANGERS).map(|_| TcpStream::connect(name)).collect::<std::io::Result<Vec<_>>>()?;
    await_hang_up(silent.remove(0));
    // Whether the client displaces one more depends on when its first bytes come.
    let oldest = silent.remove(0);
    oldest.shutdown(Shutdown::Write)?;
    await_hang_up(oldest);
    call(&context, name)?;
    seat.publish("called", [])?;
    seat.fetch("counted").map(drop)
}

fn a_silent_stranger_and_a_silent_server_run_out_of_time(_: &Seat<'_>) -> Outcome {
    let context = with("handshake_timeout", "50 ms")?;
    await_hang_up(TcpStream::connect(context.listen("127.0.0.1:0")?)?);
    let mute = TcpListener::bind("127.0.0.1:0")?;
    let name = mute.local_addr()?.to_string();
    assert_fails(context.connect_to_and_wait(&name, None), ErrorKind::TimedOut, "COREWIRE_HANDSHAKE_TIMEOUT");
    assert_fails(
        Context::open()?.connect_to_and_wait(&name, Some(Default::default())),
        ErrorKind::TimedOut,
        &name,
    );
    Ok(())
}

/// The client is on tcp, and everything goes through the one port that the relay forwards.
fn a_relay_sees_no_secret_and_its_recording_is_refused(seat: &Seat<'_>) -> Outcome {
    if seat.index == 0 {
        let context = Context::open()?;
        seat.publish("address", context.address())?;
        let events = open_server(seat, &context, ("names", &["127.0.0.1:0"]))?;
        serve_until(seat, &context, "done")?;
        assert_eq!(events.connected().len(), 1);
        return Ok(());
    }
    let (server, relay) = (fetch_names(seat, "names")?.remove(0), TcpListener::bind("127.0.0.1:0")?);
    let (name, target, tapes) =
        (relay.local_addr()?.to_string(), server.clone(), Arc::new(Mutex::new(Vec::new())));
    let recorder = tapes.clone();
    thread::spawn(move || {
        for near in relay.incoming().map(Result::unwrap) {
            let far = TcpStream::connect(&target).unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let (tapes, mut bytes) = (recorder.clone(), [0; 4096]);
                let track = recorder.lock().map(|mut all| (all.len(), all.push(Vec::new())).0).unwrap();
                thread::spawn(move || {
                    while let Ok(len @ 1..) = from.read(&mut bytes) {
                        tapes.lock().unwrap()[track].extend_from_slice(&bytes[..len]);
                        _ = to.write_all(&bytes[..len]);
                    }
                });
            }
        }
    });
    let context = with("transports", "self,tcp")?;
    assert_eq!(call(&context, &name)?.1, "tcp");

    let tapes: Vec<Vec<u8>> = tapes.lock().unwrap().clone();
    let has = |bytes: &[u8]| tapes.iter().any(|tape| tape.windows(bytes.len()).any(|window| window == bytes));
    // Windows with zeroes in them are also in messages.
    let is_telling = |window: &&[u8]| window.iter().filter(|&&byte| byte == 0).count() < 2;
    for private in [SECRET.as_bytes(), &seat.fetch("address")?, context.address()] {
        assert!(!private.windows(8).filter(is_telling).any(has));
    }
    // The first socket has had the handshake, and the second the messages.
    for tape in [&tapes[0], &tapes[2]] {
        let mut replay = TcpStream::connect(&server)?;
        replay.write_all(tape)?;
        await_hang_up(replay);
    }
    seat.publish("done", [])
}

fn two_that_dial_each_other_have_one_connection(seat: &Seat<'_>) -> Outcome {
    let (context, other) = (Context::open()?, 1 - seat.index);
    let events = Events::listen(&context)?;
    seat.publish(&format!("name-{}", seat.index), context.listen("127.0.0.1:0")?)?;
    let peer = context.connect_to_and_wait(&fetch_names(seat, &format!("name-{other}"))?[0], None)?;
    assert_eq!(context.peers()?, [peer]);
    seat.meet("connected")?;
    if seat.index == 0 {
        context.disconnect(peer, None, "goodbye", |_, result| result.unwrap());
    }
    let expected = [ErrorKind::Disconnected, ErrorKind::PeerClosed][seat.index as usize];
    assert_eq!(events.await_failure(&context, peer)?, expected);
    Ok(())
}

fn a_client_that_reconnects_at_once_and_twice_over_gets_one_live_peer(seat: &Seat<'_>) -> Outcome {
    let (context, name) = (Context::open()?, path(seat, "server.sock"));
    if seat.index == 0 {
        context.on(ECHO, |context, message| _ = context.send(message.peer, ECHO, message.header, &[]))?;
        let _events = Events::listen(&context)?;
        seat.publish("name", context.listen(&name)?)?;
        // A context that never sleeps is the slowest to read a hello.
        while !seat.has_note("done") {
            context.progress()?;
            thread::yield_now();
        }
        return Ok(());
    }
    seat.fetch("name")?;
    for round in 0..30 {
        let peers = Arc::new(Mutex::new(Vec::new()));
        for peers in [peers.clone(), peers.clone()] {
            context.connect_to(&name, move |_, peer| peers.lock().unwrap().push(peer.unwrap()));
        }
        context.wait_until(|| peers.lock().unwrap().len() == 2)?;
        let peers = peers.lock().unwrap().clone();
        assert_eq!((peers[1], context.peers()?), (peers[0], vec![peers[0]]));
        if round % 3 == 2 {
            assert_eq!(call(&context, &name)?.0, peers[0]);
        }
        context.disconnect(peers[0], Some(Default::default()), "", |_, result| result.unwrap());
    }
    seat.publish("done", [])
}
