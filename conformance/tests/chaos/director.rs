//! [`Director`]: starts and ends ranks, and judges what they report, since only it knows what befell each.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    os::unix::process::ExitStatusExt,
    sync::mpsc::{self, Receiver, Sender},
    time::{Duration, Instant},
};

use corewire_conformance::{Outcome, dice::Dice};
use rustix::process::Signal;

use crate::{
    footprint::Footprint,
    network::{Name, Network},
    process::{Line, Process},
    sandbox,
    script::{Loss, Order, Report, Role, Work},
};

/// A wait that is longer is a hang. It is below the time that a close waits, so that none can hide there.
const WATCHDOG: Duration = Duration::from_secs(25);
const TIME_TO_DUMP: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Killed,
    Closed,
    /// It has disconnected its peers at once.
    Bolted,
}

#[derive(Debug)]
struct Member {
    process: Process,
    address: Option<String>,
    /// It has yet to open, settle or dump.
    owes_report: bool,
}

/// What a job has been through.
#[derive(Debug, Default)]
pub struct Record {
    pub work: Work,
    pub kills: u64,
    pub closes: u64,
    pub disconnects: u64,
    /// Those of the ranks that last, each time that they have settled.
    pub footprints: BTreeMap<Name, Vec<Footprint>>,
}

#[derive(Debug)]
pub struct Director {
    pub dice: Dice,
    /// That of the ranks that start from now on, if not the network's own.
    pub silence: Option<Duration>,
    seed: u64,
    network: Network,
    members: BTreeMap<Name, Member>,
    fates: BTreeMap<Name, Fate>,
    lines: (Sender<Line>, Receiver<Line>),
    record: Record,
}

impl Director {
    /// Runs a job in a sandbox, and closes the ranks that `plot` leaves. An error has the seed, and each rank's dump.
    pub fn stage(
        seed: u64,
        network: Network,
        plot: impl FnOnce(&mut Self) -> Outcome + Send,
    ) -> Result<Record, String> {
        let job = || {
            let (members, fates, record) = Default::default();
            let mut director = Self {
                dice: Dice::new(&[seed]),
                silence: None,
                seed,
                network,
                members,
                fates,
                lines: mpsc::channel(),
                record,
            };
            match plot(&mut director).and_then(|()| director.finish()) {
                Ok(()) => Ok(director.record),
                Err(error) => Err(format!("{error}{}", director.inquest()?).into()),
            }
        };
        sandbox::run(job).map_err(|error| format!("with CHAOS_SEED={seed}: {error}"))
    }

    /// The ranks that have been neither killed nor told to close.
    pub fn living(&self) -> Vec<Name> {
        self.members.keys().copied().filter(|name| !self.fates.contains_key(name)).collect()
    }

    /// Starts a rank. It meets the others when it has opened its context.
    pub fn start(&mut self, name: Name) -> Outcome {
        let role = Role { seed: self.seed, network: self.network, name };
        let process = Process::start(role, self.silence, self.lines.0.clone())?;
        self.members.insert(name, Member { process, address: None, owes_report: true });
        Ok(())
    }

    pub fn signal(&self, name: Name, signal: Signal) -> Outcome {
        self.members.get(&name).map_or(Ok(()), |member| member.process.signal(signal))
    }

    pub fn kill(&mut self, name: Name) -> Outcome {
        self.fates.insert(name, Fate::Killed);
        self.record.kills += 1;
        self.signal(name, Signal::KILL)
    }

    pub fn close(&mut self, name: Name) {
        self.fates.insert(name, Fate::Closed);
        self.record.closes += 1;
        self.members[&name].process.tell(&Order::Close);
    }

    pub fn disconnect(&mut self, name: Name, at_once: bool) {
        self.fates.insert(name, if at_once { Fate::Bolted } else { Fate::Closed });
        self.record.disconnects += 1;
        self.members[&name].process.tell(&Order::Disconnect { at_once });
    }

    /// Leaves a rank's peers to its helper thread. Later orders wait until the `time` is over.
    pub fn compute(&self, name: Name, time: Duration) {
        self.members[&name].process.tell(&Order::Compute(time));
    }

    /// Lets the ranks talk for a random time, of up to `longest`.
    pub fn pause(&mut self, longest: Duration) -> Outcome {
        let time = self.dice.time(longest);
        self.pause_for(time)
    }

    pub fn pause_for(&mut self, time: Duration) -> Outcome {
        let deadline = Instant::now() + time;
        while self.listen(deadline)? {}
        Ok(())
    }

    pub fn await_openings(&mut self) -> Outcome {
        self.await_all("open", |member, is_ending| is_ending || !member.owes_report)
    }

    /// Has the living square their accounts with each other, and hear of every death. They then keep quiet.
    pub fn settle(&mut self) -> Outcome {
        self.await_reports("open or end")?;
        self.ask_all(&Order::Settle(self.living()));
        self.await_reports("settle")
    }

    pub fn resume(&self) {
        self.members.values().for_each(|member| member.process.tell(&Order::Resume));
    }

    fn finish(&mut self) -> Outcome {
        self.living().into_iter().for_each(|name| self.close(name));
        self.await_reports("close")
    }

    fn ask_all(&mut self, order: &Order) {
        for member in self.members.values_mut() {
            member.process.tell(order);
            member.owes_report = true;
        }
    }

    /// Waits until the living owe no report, and the others have ended.
    fn await_reports(&mut self, action: &str) -> Outcome {
        self.await_all(action, |member, is_ending| !is_ending && !member.owes_report)
    }

    fn await_all(&mut self, action: &str, is_done: fn(&Member, bool) -> bool) -> Outcome {
        let deadline = Instant::now() + WATCHDOG;
        loop {
            let is_late = |name: &&Name| !is_done(&self.members[name], self.fates.contains_key(name));
            let late: Vec<_> = self.members.keys().filter(is_late).map(|name| name.0).collect();
            if late.is_empty() {
                return Ok(());
            } else if !self.listen(deadline)? {
                return Err(format!("ranks {late:?} did not {action} within {WATCHDOG:?}").into());
            }
        }
    }

    /// Acts on one line, unless `deadline` comes first.
    fn listen(&mut self, deadline: Instant) -> Outcome<bool> {
        match self.lines.1.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok((name, Some(line))) => self.hear(name, line.parse()?)?,
            Ok((name, None)) => self.bury(name)?,
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    fn hear(&mut self, name: Name, report: Report) -> Outcome {
        let member = self.members.get_mut(&name).ok_or("a rank has spoken after its end")?;
        member.owes_report &= matches!(report, Report::Lost(..));
        match report {
            Report::Open(address) => self.introduce(name, address),
            Report::Lost(other, loss) => match (self.fates.get(&other), loss) {
                (Some(_), Loss::Unmet)
                | (Some(Fate::Killed), Loss::Died)
                // A network that is full has no room for the reason.
                | (Some(Fate::Bolted), Loss::Disconnected | Loss::Died)
                | (Some(Fate::Closed), Loss::Closed) => {}
                (fate, _) => {
                    return Err(format!("{name} saw {other} as {loss:?}, whose fate is {fate:?}").into());
                }
            },
            Report::Settled(footprint, Work { checked, failed }) => {
                self.record.work.checked += checked;
                self.record.work.failed += failed;
                if !name.is_mortal() {
                    self.record.footprints.entry(name).or_default().push(footprint);
                }
            }
            Report::Dumped => {}
        }
        Ok(())
    }

    /// Has one side of each new pair connect, or both at once.
    fn introduce(&mut self, name: Name, address: String) {
        for other in self.living() {
            let Member { process, address: Some(theirs), .. } = &self.members[&other] else { continue };
            let (calls, is_called) = self.dice.pick(&[(true, false), (false, true), (true, true)]);
            if calls {
                self.members[&name].process.tell(&Order::Meet(other, theirs.clone()));
            }
            if is_called {
                process.tell(&Order::Meet(name, address.clone()));
            }
        }
        self.members.entry(name).and_modify(|member| member.address = Some(address));
    }

    fn bury(&mut self, name: Name) -> Outcome {
        let (status, log) = self.members.remove(&name).ok_or("a rank has ended twice")?.process.reap()?;
        match self.fates.get(&name) {
            Some(Fate::Killed) if status.signal() == Some(Signal::KILL.as_raw()) => Ok(()),
            Some(Fate::Closed | Fate::Bolted) if status.success() => Ok(()),
            _ => Err(format!("{name} ended with {status}\n--- {name}\n{log}").into()),
        }
    }

    /// Ends every rank, and returns its log with its dump.
    fn inquest(&mut self) -> Outcome<String> {
        self.members.values().try_for_each(|member| member.process.signal(Signal::CONT))?;
        self.ask_all(&Order::Dump);
        let (deadline, mut text) = (Instant::now() + TIME_TO_DUMP, String::new());
        while self.members.values().any(|member| member.owes_report) {
            match self.listen(deadline) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => write!(text, "\nand then {error}")?,
            }
        }
        for (name, member) in std::mem::take(&mut self.members) {
            member.process.signal(Signal::KILL)?;
            let fate = self.fates.get(&name).map_or(String::new(), |fate| format!(" ({fate:?})"));
            write!(text, "\n--- {name}{fate}\n{}", member.process.reap()?.1)?;
        }
        Ok(text)
    }
}
