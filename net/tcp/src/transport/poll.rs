//! A pass: write what was held, find the connections that are ready, give each a turn at the read buffer, and write
//! again what their messages and gets have caused.

use std::mem::MaybeUninit;

use corewire_btl::{Event, Incoming, Peer, error};
use corewire_wire::Next;

use super::Tcp;
use crate::{
    connection::Connection,
    frame::Get,
    poller::{BATCH, Token, WRITE},
    reader::Received,
    writer::Answer,
};

/// The most reads in a connection's turn.
const READS: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Start,
    BetweenTurns,
    /// The read buffer is this connection's. It reads again only if the last read has filled its room.
    Turn {
        peer: Peer,
        reads_left: u32,
    },
    End,
}

#[derive(Debug, Default)]
pub struct Pass {
    phase: Phase,
    /// The connections that have yet to have their turn.
    readable: Vec<Peer>,
}

impl Pass {
    /// Whether connections are having their turns, so that a message may be lent.
    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::BetweenTurns | Phase::Turn { .. })
    }
}

impl Tcp {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        if let Phase::Turn { peer, .. } = self.pass.phase
            && !self.closing
            && let Some((envelope, data)) = self.input.next_message()
        {
            return Some(Event::Message(Incoming { peer, envelope, data }));
        }
        self.advance()
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<Event> {
        loop {
            if let Some(Next::Event(event)) = self.events.poll() {
                return Some(event);
            }
            match self.pass.phase {
                Phase::Start => {
                    self.flush_scheduled();
                    let (busy_polled, asks_poller) = self.plan_pass();
                    self.pass.readable.extend(busy_polled);
                    if asks_poller {
                        self.ask_poller();
                    }
                    self.pass.phase = Phase::BetweenTurns;
                }
                Phase::BetweenTurns => match self.pass.readable.pop() {
                    Some(peer) => {
                        self.input.begin_turn(&mut self.connections[peer].reader);
                        self.read(peer, READS);
                    }
                    None => {
                        self.flush_scheduled();
                        self.pass.phase = Phase::End;
                    }
                },
                Phase::Turn { peer, reads_left } => match self.input.next(&mut self.connections[peer].reader)
                {
                    Ok(Some(Received::Message(envelope, data))) if !self.closing => {
                        return Some(Event::Message(Incoming { peer, envelope, data }));
                    }
                    Ok(Some(received)) => self.receive(peer, received),
                    Ok(None) if reads_left > 0 => self.read(peer, reads_left),
                    Ok(None) => {
                        self.input.end_turn(&mut self.connections[peer].reader);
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

    /// Asks the poller, and deals with all but the connections to read.
    fn ask_poller(&mut self) {
        let mut room = [const { MaybeUninit::uninit() }; BATCH];
        for (token, ready) in self.poller.poll(&mut room) {
            match token {
                Token::Connection(peer) => match self.connections.get(peer) {
                    Some(Connection { socket: Some(_), .. }) => {
                        if ready.contains(WRITE) {
                            self.unblock(peer);
                        }
                        // An error or a hang-up counts as readable.
                        self.pass.readable.extend((ready != WRITE).then_some(peer));
                    }
                    Some(connection) if connection.is_connecting() => self.advance_connector(peer),
                    // A child that has yet to exec keeps a closed socket in the poller.
                    _ => {}
                },
                Token::Listener(index) => self.listener.accept(index, &mut self.poller),
                Token::Caller(serial) => {
                    if let Some((identity, handshake)) = self.listener.receive(serial) {
                        self.answer_request(identity, handshake);
                    }
                }
                Token::Timer => self.run_timers(),
            }
        }
    }

    #[cold]
    fn run_timers(&mut self) {
        self.poller.clear_timer();
        self.listener.expire(&mut self.poller);
        for peer in self.connections.select(Connection::is_connecting) {
            self.advance_connector(peer);
        }
        self.run_watchdogs();
    }

    /// Reads once, in the connection's turn.
    #[inline(always)]
    fn read(&mut self, peer: Peer, reads_left: u32) {
        let connection = &mut self.connections[peer];
        let Some(socket) = &connection.socket else { return };
        let room = self.input.room(&connection.reader);
        // SAFETY: the room is the read buffer's, which lends no message just now, or else a get's.
        let len = match unsafe { socket.read(room) } {
            Ok(len) => len,
            Err(cause) => {
                self.drain(peer, &cause);
                return self.finish(peer);
            }
        };
        self.pass.phase = Phase::Turn { peer, reads_left: if len < room.len() { 0 } else { reads_left - 1 } };
        if len > 0 {
            self.reads += 1;
            let is_chunk = connection.reader.is_in_chunk();
            match self.input.fill(&mut connection.reader, len) {
                Some(got) => self.receive(peer, got),
                // A pass with no event would count as idle, and the context would go to sleep in mid-transfer.
                None if is_chunk => self.events.push(Event::Served),
                None => {}
            }
            self.note_read(peer);
        }
    }

    fn receive(&mut self, peer: Peer, received: Received) {
        match received {
            Received::Get(get) if !self.closing => self.serve(peer, get),
            // The context is closing, and could not answer.
            Received::Message(..) | Received::Get(_) => {}
            Received::Got(token) => self.events.push(Event::Completed(token, 0)),
            Received::Refused(token) => {
                self.events.push(Event::Faulted(token, error!(Access, "{peer} has not lent those bytes")));
            }
            Received::Close => self.receive_close(peer),
        }
    }

    fn serve(&mut self, peer: Peer, get: Get) {
        let answer = Answer { loan: get.loan.get(), rest: self.loans.find(peer, get) };
        if self.connections[peer].writer.answer(answer) {
            self.connections.schedule(peer);
        } else {
            self.fail(peer, error!(Protocol, "{peer} has too many gets unanswered"));
        }
    }

    /// Ends the turn of a connection that has failed, if it is having one.
    pub(super) fn cut_turn_short(&mut self, peer: Peer) {
        if matches!(self.pass.phase, Phase::Turn { peer: reading, .. } if reading == peer) {
            self.pass.phase = Phase::BetweenTurns;
        }
    }
}
