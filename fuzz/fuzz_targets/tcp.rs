//! A TCP connection: the handshake, and then a stream of frames that is cut into reads anywhere.

#![no_main]

use corewire::{
    Peer,
    btl::{Envelope, Result},
};
use corewire_fuzz::{Guarded, Input, bytes_of};
use corewire_tcp::fuzzing::{CHUNK, GET, Loans, ReadBuffer, Reader, Received, Transcript};
use corewire_wire::{Control, Secret, record};
use zerocopy::{FromZeros, IntoBytes};

const PEER: Peer = Peer(1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    if !input.rarely() || shake_hands(&mut input).is_some() {
        let _ = Run::new(input.pick(&[512, 1024, 36 << 10]), input.size()).run(input);
    }
});

/// A message is accepted if and only if it is the one that was written.
fn shake_hands(input: &mut Input<'_>) -> Option<()> {
    let [mut writer, mut reader] = [(); 2].map(|()| Transcript::new(Secret::new_zeroed()));
    for control in [Control::Probe, Control::Probe, Control::Request, Control::Reply] {
        let body = [input.byte(); 16];
        let sound = writer.write(control, body);
        let mut message = sound.clone();
        input.damage(&mut message);
        message.resize(sound.len(), input.byte());
        let received = reader.read(control, message[..].try_into().unwrap()).ok();
        assert_eq!(received, (message == sound).then_some(body));
        received?;
        (writer, reader) = (reader, writer);
    }
    Some(())
}

struct Run {
    buffer: usize,
    read_buffer: ReadBuffer,
    reader: Reader,
    loans: Loans,
    lent: Guarded,
    /// The buffer of each get, by token, and how many have ended.
    gets: Vec<Guarded>,
    ended: u64,
}

impl Run {
    fn new(buffer: usize, lent: usize) -> Self {
        let (mut loans, lent) = (Loans::default(), Guarded::new(lent));
        loans.lend(PEER, lent.inside());
        Self {
            buffer,
            read_buffer: ReadBuffer::new(buffer),
            reader: Reader::default(),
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
                5 if self.reader.may_get() => {
                    let buffer = Guarded::new(input.size());
                    // SAFETY: the buffer is kept as long as the reader.
                    unsafe { self.reader.expect(self.gets.len() as u64, buffer.inside()) };
                    self.gets.push(buffer);
                }
                6 => {
                    self.read_buffer.end_turn(&mut self.reader);
                    self.read_buffer.begin_turn(&mut self.reader);
                }
                _ => self.read(stream.drain(..input.size().min(stream.len())).as_slice())?,
            }
        }
        self.read(&stream)
    }

    fn read(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = self.read_buffer.room(&self.reader);
            assert!(!room.is_empty());
            let part = bytes.split_off(..room.len().min(bytes.len())).unwrap();
            // SAFETY: the room is writable, and long enough.
            unsafe { room.cast::<u8>().as_ptr().copy_from(part.as_ptr(), part.len()) };
            if let Some(received) = self.read_buffer.fill(&mut self.reader, part.len()) {
                self.check(received);
            }
            while let Some(received) = self.next()? {
                self.check(received);
            }
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Received>> {
        match self.read_buffer.next_message() {
            Some((envelope, data)) => Ok(Some(Received::Message(envelope, data))),
            None => self.read_buffer.next(&mut self.reader),
        }
    }

    fn check(&mut self, received: Received) {
        match received {
            Received::Message(envelope, data) => {
                // SAFETY: it stays until the read buffer is next used.
                let bytes = unsafe { bytes_of(envelope, data) };
                assert!(bytes.len() < self.buffer);
            }
            Received::Get(get) => {
                if let Some(part) = self.loans.find(PEER, get) {
                    let offset = part.addr().get() - self.lent.inside().addr().get();
                    assert!(
                        part.len() as u64 == get.len.get() && offset + part.len() <= self.lent.inside().len()
                    );
                }
            }
            Received::Got(token) | Received::Refused(token) => {
                assert_eq!(token, self.ended, "gets end once each, and in order");
                self.ended += 1;
            }
            Received::Close => {}
        }
    }
}
