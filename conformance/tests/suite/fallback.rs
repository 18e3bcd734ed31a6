//! A pair whose best network does not connect takes the next that both have.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use corewire::{
    Body, Context, ErrorKind, Options, Peer, RegionFlags, ShortAddress, Status, Tag,
    btl::{Attributes, Btl, Error, Event, Identity, Outgoing, Result, Sent, error},
};
use corewire_conformance::{
    Events, Job, Outcome, Rank,
    letters::noise,
    one_sided::{Regions, check_bytes},
};

use crate::sockets::Sockets;

/// How a network fails to connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// As a RoCE port that leads nowhere.
    Silence,
    LateRefusal,
    PromptRefusal,
    /// The context with this identity calls, and the answer fails.
    FailedAnswer(Identity),
}

/// A network that looks better than any other, and reaches nobody.
struct DeadEnd {
    fault: Fault,
    /// A close would wait for these, as it does on `verbs`.
    calling: Vec<Peer>,
    events: VecDeque<Event>,
}

// SAFETY: it lends nothing and touches no memory.
unsafe impl Btl for DeadEnd {
    fn attributes(&self) -> Attributes {
        Attributes::new("dead_end", 95, 100_000)
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn reaches(&mut self, _: Identity, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn connect(&mut self, peer: Peer, _: Identity, _: &[u8]) -> Result<()> {
        let refusal = error!(Unreachable, "there is no path");
        match self.fault {
            Fault::Silence => self.calling.push(peer),
            Fault::LateRefusal | Fault::FailedAnswer(_) => {
                self.events.push_back(Event::Failed(peer, refusal))
            }
            Fault::PromptRefusal => return Err(refusal),
        }
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.calling.retain(|&other| other != peer);
        self.events.push_back(Event::Failed(peer, reason));
    }

    fn send(&mut self, _: Peer, _: Outgoing<'_>) -> Result<Sent> {
        Ok(Sent::Full)
    }

    fn poll(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn linger(&mut self) -> Option<Peer> {
        self.calling.first().copied()
    }
}

fn beside(fault: Fault) -> Result<Options> {
    Ok(Options::new()?.transport(move |setup| {
        let mut events = VecDeque::new();
        if let Fault::FailedAnswer(caller) = fault {
            let peer = setup.directory.number(setup.identity).max(setup.directory.number(caller));
            events
                .extend([Event::Connected(peer), Event::Failed(peer, error!(PeerDied, "the answer failed"))]);
        }
        Ok(DeadEnd { fault, calling: Vec::new(), events })
    }))
}

pub fn all() -> Vec<Job> {
    let job = |name: &str, network: &str, ranks, body: Box<dyn Fn(&Rank) -> Outcome + Send>| {
        // Each network then has a second.
        let job =
            Job::new(format!("fallback::{name}"), ranks, body).set("SILENCE", "32 s").set("NETWORK", "on");
        job.set("TRANSPORTS", &format!("self,{network}")).set("INTERFACES", "lo")
    };
    let mut all = Vec::new();
    for (fault, network) in [
        (Fault::Silence, "tcp"),
        (Fault::Silence, "ofi"),
        (Fault::Silence, "datagram"),
        (Fault::LateRefusal, "tcp"),
        (Fault::PromptRefusal, "tcp"),
    ] {
        let name = format!("a_job_runs_on_{network}_after_{fault:?}").to_lowercase();
        all.push(job(&name, network, 3, Box::new(move |_| a_job_runs(fault, network))));
    }
    for fault in [Fault::Silence, Fault::LateRefusal] {
        let name = format!("what_was_sent_meanwhile_arrives_in_order_after_{fault:?}").to_lowercase();
        all.push(job(&name, "tcp", 1, Box::new(move |_| sent_meanwhile(fault))));
    }
    type Case = fn(&Rank) -> Outcome;
    let cases: [(_, Case); 6] = [
        ("short_addresses_lead_to_the_best_network_that_both_have", short_addresses),
        ("a_peer_that_is_slow_to_answer_keeps_the_best_network", slow_peer),
        ("a_peer_with_one_network_needs_no_agreement", one_network),
        ("a_peer_that_no_network_reaches_fails_with_each_reason", no_network),
        ("a_close_does_not_wait_for_a_route_that_nothing_needs", unsettled_close),
        ("a_peer_that_falls_back_after_it_was_given_up_is_told", late_caller),
    ];
    all.extend(cases.map(|(name, case)| job(name, "tcp", 1, Box::new(case))));
    all
}

fn a_job_runs(fault: Fault, network: &str) -> Outcome {
    let context: Context = beside(fault)?.join()?;
    let next = Peer((context.rank().0 + 1) % 3);
    let regions = Regions::share(&context, context.allocate(100_000, RegionFlags::ALL_RIGHTS)?)?;
    context.put_and_wait(&noise(1, 100_000), regions.at(0))?;
    let path = context.describe(next)?;
    context.sync()?;
    check_bytes(&regions.own, 0, &noise(1, 100_000));
    assert!(path.starts_with(network) && path.contains("dead_end does not connect"), "{path}");
    Ok(context.close()?)
}

const SIZES: [usize; 6] = [8, 20_000, 0, 1 << 20, 900, 100_000];

/// A context that is to receive messages of [`SIZES`].
struct Party {
    context: Context,
    /// What others connect to.
    address: Vec<u8>,
    /// The sender and the number of each.
    arrived: Rc<RefCell<Vec<(Peer, u8)>>>,
    /// How many are whole.
    whole: Rc<RefCell<usize>>,
}

impl Party {
    fn open(options: Options) -> Outcome<Self> {
        let context: Context = options.open()?;
        let party =
            Self { address: context.address().into(), context, arrived: Rc::default(), whole: Rc::default() };
        let (arrived, whole) = (party.arrived.clone(), party.whole.clone());
        party.context.on(Tag(0), move |context, message| {
            let (number, whole) = (message.header[0], whole.clone());
            arrived.borrow_mut().push((message.peer, number));
            let check = move |data: &[u8]| {
                assert!(data == noise(number.into(), SIZES[usize::from(number)]));
                *whole.borrow_mut() += 1;
            };
            match message.body {
                Body::Data(data) => check(data),
                Body::Offer(offer) => {
                    let buffer = vec![0; SIZES[usize::from(number)]];
                    context
                        .accept(offer, buffer, move |_, data, result| result.map(|()| check(&data)).unwrap())
                }
            }
        })?;
        Ok(party)
    }

    fn send_all(&self, peer: Peer) {
        for (number, len) in (0..).zip(SIZES) {
            let done = |_: &Context, _, result: Result<()>| result.unwrap();
            assert!(self.context.post(peer, Tag(0), &[number], noise(number.into(), len), done).is_ok());
        }
    }

    fn call(&self, other: &Self) -> Outcome {
        self.send_all(self.context.connect(&other.address)?);
        Ok(())
    }

    /// Checks that all has come in order, by `network`. Returns its sender.
    fn check(&self, network: &str) -> Outcome<Peer> {
        let arrived = self.arrived.borrow();
        assert!(arrived.iter().map(|&(_, number)| usize::from(number)).eq(0..SIZES.len()), "{arrived:?}");
        let path = self.context.describe(arrived[0].0)?;
        assert!(path.starts_with(network), "{path}");
        Ok(arrived[0].0)
    }
}

fn serve(parties: &[Party], mut is_done: impl FnMut() -> bool) -> Outcome {
    while !is_done() {
        for party in parties {
            party.context.wait(Some(Duration::from_micros(100)))?;
        }
    }
    Ok(())
}

fn have_all<'a>(parties: impl IntoIterator<Item = &'a Party>) -> bool {
    parties.into_iter().all(|party| *party.whole.borrow() == SIZES.len())
}

/// The first half call the second, and every other one of those calls back at once. The rest answer.
fn converse(parties: &[Party], network: &str, pause: Duration) -> Outcome {
    let (callers, called) = parties.split_at(parties.len() / 2);
    for (place, (caller, called)) in callers.iter().zip(called).enumerate() {
        caller.call(called)?;
        if place % 2 == 0 {
            called.call(caller)?;
        }
    }
    let started = Instant::now();
    serve(callers, || started.elapsed() >= pause)?;
    serve(parties, || have_all(called))?;
    for party in called.iter().skip(1).step_by(2) {
        party.send_all(party.check(network)?);
    }
    serve(parties, || have_all(callers))?;
    parties.iter().try_for_each(|party| party.check(network).map(drop))?;
    // The last transfers have yet to be acknowledged.
    let started = Instant::now();
    serve(parties, || started.elapsed() >= Duration::from_millis(100))
}

/// Identities are random, so it takes many pairs to have each side decide.
const PARTIES: usize = 24;

fn sent_meanwhile(fault: Fault) -> Outcome {
    let parties = (0..PARTIES).map(|_| Party::open(beside(fault)?)).collect::<Outcome<Vec<_>>>()?;
    converse(&parties, "tcp", Duration::ZERO)
}

fn with_sockets(rank: &Rank) -> Result<Options> {
    let folder = rank.directory().to_owned();
    Ok(Options::new()?.transport(|setup| Sockets::open(setup, folder)))
}

/// The callers have tried tcp too by the time that they are answered.
fn slow_peer(rank: &Rank) -> Outcome {
    let parties = (0..PARTIES).map(|_| Party::open(with_sockets(rank)?)).collect::<Outcome<Vec<_>>>()?;
    converse(&parties, Sockets::NAME, Duration::from_millis(2500))
}

fn one_network(_: &Rank) -> Outcome {
    let (plain, rich) = (|| Party::open(Options::new()?), || Party::open(beside(Fault::Silence)?));
    converse(&[plain()?, plain()?, rich()?, rich()?], "tcp", Duration::ZERO)?;
    converse(&[rich()?, rich()?, plain()?, plain()?], "tcp", Duration::ZERO)
}

fn short_addresses(rank: &Rank) -> Outcome {
    let open = |options: Options| {
        let party = Party::open(options.for_short_address())?;
        Ok(Party { address: ShortAddress::of(&party.address)?.expand(), ..party })
    };
    let all = |options: &dyn Fn() -> Result<Options>| {
        (0..PARTIES).map(|_| open(options()?)).collect::<Outcome<Vec<_>>>()
    };
    converse(&all(&|| with_sockets(rank))?, Sockets::NAME, Duration::ZERO)?;
    converse(&all(&|| Options::new()?.set("TRANSPORTS", "self,datagram"))?, "datagram", Duration::ZERO)?;
    let (plain, rich) = (|| open(Options::new()?), || open(with_sockets(rank)?));
    converse(&[plain()?, plain()?, rich()?, rich()?], "tcp", Duration::ZERO)?;
    converse(&[rich()?, rich()?, plain()?, plain()?], "tcp", Duration::ZERO)
}

fn no_network(_: &Rank) -> Outcome {
    // A helper thread could try both networks before the first send.
    let context: Context = beside(Fault::LateRefusal)?.set("HELPER_THREAD", "off")?.open()?;
    let gone: Context = beside(Fault::Silence)?.open()?;
    let (address, events) = (gone.address().to_vec(), Events::listen(&context)?);
    gone.close()?;
    let peer = context.connect(&address)?;
    assert_eq!(context.send(peer, Tag(0), &[], &[])?, Status::Queued);
    assert_eq!(events.await_failure(&context, peer)?, ErrorKind::Unreachable);
    let reason = context.send(peer, Tag(0), &[], &[]).unwrap_err().to_string();
    assert!(reason.contains("there is no path; and "), "{reason}");
    Ok(())
}

fn unsettled_close(_: &Rank) -> Outcome {
    let open = || beside(Fault::Silence)?.set("CLOSE_TIMEOUT", "never")?.open();
    let (context, other): (Context, Context) = (open()?, open()?);
    context.connect(other.address())?;
    Ok(context.close()?)
}

fn late_caller(_: &Rank) -> Outcome {
    let identity = Arc::new(OnceLock::new());
    let noted = identity.clone();
    // A helper thread could fall back, and be turned away, before the send.
    let client: Context = Options::new()?
        .set("HELPER_THREAD", "off")?
        .transport(move |setup| {
            noted.get_or_init(|| setup.identity);
            Ok(DeadEnd { fault: Fault::LateRefusal, calling: Vec::new(), events: VecDeque::new() })
        })
        .open()?;
    let server: Context = beside(Fault::FailedAnswer(*identity.wait()))?.open()?;
    assert_eq!(Events::listen(&server)?.await_failure(&server, Peer(1))?, ErrorKind::PeerDied);
    let (peer, _events) = (client.connect(server.address())?, Events::listen(&client)?);
    assert_eq!(client.send(peer, Tag(0), &[], &[])?, Status::Queued);
    while client.check_peer(peer).is_ok() {
        server.wait(Some(Duration::from_millis(1))).and(client.progress())?;
    }
    Ok(())
}
