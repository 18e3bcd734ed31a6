//! A pass: write what was held, find the links that are ready, give each a turn at the intake, and write again
//! what their messages and gets have caused.

use std::mem::MaybeUninit;

use corewire_btl::{Event, Incoming, Peer, error};

use super::Tcp;
use crate::{
    frame::Get,
    inflow::Heard,
    link::Stage,
    outflow::Answer,
    poller::{BATCH, Ready, Token},
};

/// The most reads in a link's turn.
const READS: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Start,
    BetweenTurns,
    /// The intake is this link's. It reads again only if the last read has filled its room.
    Turn {
        peer: Peer,
        reads_left: u32,
    },
    End,
}

#[derive(Debug, Default)]
pub struct Pass {
    phase: Phase,
    /// The links that have yet to have their turn.
    readable: Vec<Peer>,
}

impl Pass {
    /// Whether it has yet to flush the listed links for the last time.
    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::BetweenTurns | Phase::Turn { .. })
    }
}

impl Tcp {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        if let Phase::Turn { peer, .. } = self.pass.phase
            && !self.closing
            && let Some((envelope, data)) = self.intake.next_message()
        {
            return Some(Event::Message(Incoming { peer, envelope, data }));
        }
        self.advance()
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            match self.pass.phase {
                Phase::Start => {
                    self.flush_listed();
                    let (in_focus, looks) = self.plan_pass();
                    self.pass.readable.extend(in_focus);
                    if looks {
                        self.look();
                    }
                    self.pass.phase = Phase::BetweenTurns;
                }
                Phase::BetweenTurns => match self.pass.readable.pop() {
                    Some(peer) => {
                        self.intake.begin_turn(&mut self.links[peer].inflow);
                        self.read(peer, READS);
                    }
                    None => {
                        self.flush_listed();
                        self.pass.phase = Phase::End;
                    }
                },
                Phase::Turn { peer, reads_left } => match self.intake.next(&mut self.links[peer].inflow) {
                    Ok(Some(Heard::Message(envelope, data))) if !self.closing => {
                        return Some(Event::Message(Incoming { peer, envelope, data }));
                    }
                    Ok(Some(heard)) => self.hear(peer, heard),
                    Ok(None) if reads_left > 0 => self.read(peer, reads_left),
                    Ok(None) => {
                        self.intake.end_turn(&mut self.links[peer].inflow);
                        self.pass.phase = Phase::BetweenTurns;
                    }
                    Err(error) => self.fail(peer, error.within(format_args!("from {peer}"))),
                },
                Phase::End => {
                    self.pass.phase = Phase::Start;
                    return None;
                }
            }
        }
    }

    /// Asks the poller, and deals with all but the links to read.
    fn look(&mut self) {
        let mut room = [const { MaybeUninit::uninit() }; BATCH];
        for Ready { token, readable, writable } in self.poller.look(&mut room) {
            match token {
                // A child that has yet to exec keeps a closed socket in the poller.
                Token::Link(peer) if self.links.find(peer).is_none() => {}
                Token::Link(peer) if self.links[peer].socket().is_none() => self.advance_dial(peer),
                Token::Link(peer) => {
                    if writable {
                        self.unblock(peer);
                    }
                    if readable {
                        self.pass.readable.push(peer);
                    }
                }
                Token::Listener(index) => self.door.accept(index, &mut self.poller),
                Token::Caller(serial) => {
                    if let Some((identity, parley)) = self.door.hear(serial) {
                        self.judge_caller(identity, parley);
                    }
                }
                Token::Timer => self.do_chores(),
            }
        }
    }

    #[cold]
    fn do_chores(&mut self) {
        self.poller.clear_timer();
        self.door.expire(&mut self.poller);
        for peer in self.links.select(|link| matches!(link.stage, Stage::Dialling(_))) {
            self.advance_dial(peer);
        }
        self.keep_vigils();
    }

    /// Reads once, in the link's turn.
    #[inline(always)]
    fn read(&mut self, peer: Peer, reads_left: u32) {
        let link = &mut self.links[peer];
        let Stage::Open(socket) = &link.stage else { return };
        let room = self.intake.room(&link.inflow);
        // SAFETY: the room is the intake's, which lends no message just now, or else a get's.
        let len = match unsafe { socket.read(room) } {
            Ok(len) => len,
            Err(cause) => return self.lose(peer, cause),
        };
        self.pass.phase = Phase::Turn { peer, reads_left: if len < room.len() { 0 } else { reads_left - 1 } };
        if len > 0 {
            self.reads += 1;
            let is_chunk = link.inflow.is_in_chunk();
            match self.intake.fill(&mut link.inflow, len) {
                Some(got) => self.hear(peer, got),
                // A pass with no event would count as idle, and the context would go to sleep in mid-transfer.
                None if is_chunk => self.events.push_back(Event::Served),
                None => {}
            }
            self.note_read(peer);
        }
    }

    fn hear(&mut self, peer: Peer, heard: Heard) {
        match heard {
            Heard::Get(get) if !self.closing => self.serve(peer, get),
            // The context is closing, and could not answer.
            Heard::Message(..) | Heard::Get(_) => {}
            Heard::Got(token) => self.events.push_back(Event::Completed(token, 0)),
            Heard::Refused(token) => {
                self.events
                    .push_back(Event::Faulted(token, error!(Access, "{peer} has not lent those bytes")));
            }
            Heard::Farewell => self.hear_farewell(peer),
        }
    }

    fn serve(&mut self, peer: Peer, get: Get) {
        if self.links[peer].outflow.answer(Answer { loan: get.loan.get(), rest: self.loans.find(peer, get) })
        {
            self.list(peer);
        } else {
            self.fail(peer, error!(Protocol, "{peer} has too many gets unanswered"));
        }
    }

    /// Ends the turn of a link that has failed, if it is having one.
    pub(super) fn cut_turn_short(&mut self, peer: Peer) {
        if matches!(self.pass.phase, Phase::Turn { peer: reading, .. } if reading == peer) {
            self.pass.phase = Phase::BetweenTurns;
        }
    }
}
