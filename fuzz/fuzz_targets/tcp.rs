//! A TCP connection: the handshake, and then a stream of frames that is cut into reads anywhere.

#![no_main]

use corewire::{
    Peer,
    btl::{Envelope, Result},
};
use corewire_fuzz::{Guarded, Input, bytes_of};
use corewire_tcp::fuzzing::{CHUNK, GET, Heard, Inflow, Intake, Kind, Loans, Transcript};
use corewire_wire::{Secret, record};
use zerocopy::{FromZeros, IntoBytes};

const PEER: Peer = Peer(1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    if !input.rarely() || shake_hands(&mut input).is_some() {
        let _ = Reader::new(input.pick(&[512, 1024, 36 << 10]), input.size()).run(input);
    }
});

/// A note is accepted if and only if it is the one that was written.
fn shake_hands(input: &mut Input<'_>) -> Option<()> {
    let [mut writer, mut reader] = [(); 2].map(|()| Transcript::new(Secret::new_zeroed()));
    for kind in [Kind::Knock, Kind::Answer, Kind::Hello, Kind::Verdict] {
        let body = [input.byte(); 16];
        let sound = writer.write(kind, body);
        let mut note = sound.to_vec();
        input.damage(&mut note);
        note.resize(sound.len(), input.byte());
        let heard = reader.read(kind, note[..].try_into().unwrap()).ok();
        assert_eq!(heard, (note == sound).then_some(body));
        heard?;
        (writer, reader) = (reader, writer);
    }
    Some(())
}

struct Reader {
    buffer: usize,
    intake: Intake,
    inflow: Inflow,
    loans: Loans,
    lent: Guarded,
    /// The buffer of each get, by token, and how many have ended.
    gets: Vec<Guarded>,
    ended: u64,
}

impl Reader {
    fn new(buffer: usize, lent: usize) -> Self {
        let (mut loans, lent) = (Loans::default(), Guarded::new(lent));
        loans.lend(PEER, lent.inside());
        Self {
            buffer,
            intake: Intake::new(buffer),
            inflow: Inflow::default(),
            loans,
            lent,
            gets: Vec::new(),
            ended: 0,
        }
    }

    fn run(mut self, mut input: Input<'_>) -> Result<()> {
        let mut stream = Vec::new();
        while !input.is_empty() && stream.len() < 1 << 18 {
            match input.below(9) {
                0 => stream.extend(input.message()),
                1 => {
                    let get = [input.mostly(1), input.number(), input.number()];
                    stream.extend(input.record(GET, get.as_bytes()));
                }
                2 => {
                    let chunk = vec![1; input.size()];
                    stream.extend(input.record(CHUNK, &chunk));
                }
                3 => stream.extend(record::prefix(input.byte(), Envelope { tag: 0, header_len: 0, len: 0 })),
                4 => stream.extend(input.bytes()),
                5 if self.inflow.may_get() => {
                    let buffer = Guarded::new(input.size());
                    // SAFETY: the buffer is kept as long as the inflow.
                    unsafe { self.inflow.expect(self.gets.len() as u64, buffer.inside()) };
                    self.gets.push(buffer);
                }
                6 => {
                    self.intake.end_turn(&mut self.inflow);
                    self.intake.begin_turn(&mut self.inflow);
                }
                _ => self.read(stream.drain(..input.size().min(stream.len())).as_slice())?,
            }
        }
        self.read(&stream)
    }

    fn read(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = self.intake.room(&self.inflow);
            assert!(!room.is_empty());
            let part = bytes.split_off(..room.len().min(bytes.len())).unwrap();
            // SAFETY: the room is writable, and long enough.
            unsafe { room.cast::<u8>().as_ptr().copy_from(part.as_ptr(), part.len()) };
            if let Some(heard) = self.intake.fill(&mut self.inflow, part.len()) {
                self.check(heard);
            }
            while let Some(heard) = self.next()? {
                self.check(heard);
            }
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Heard>> {
        match self.intake.next_message() {
            Some((envelope, data)) => Ok(Some(Heard::Message(envelope, data))),
            None => self.intake.next(&mut self.inflow),
        }
    }

    fn check(&mut self, heard: Heard) {
        match heard {
            Heard::Message(envelope, data) => {
                // SAFETY: it stays until the intake is next used.
                let bytes = unsafe { bytes_of(envelope, data) };
                assert!(bytes.len() < self.buffer);
            }
            Heard::Get(get) => {
                if let Some(part) = self.loans.find(PEER, get) {
                    let offset = part.addr().get() - self.lent.inside().addr().get();
                    assert!(
                        part.len() as u64 == get.len.get() && offset + part.len() <= self.lent.inside().len()
                    );
                }
            }
            Heard::Got(token) | Heard::Refused(token) => {
                assert_eq!(token, self.ended, "gets end once each, and in order");
                self.ended += 1;
            }
            Heard::Farewell => {}
        }
    }
}
