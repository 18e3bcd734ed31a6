//! Streams of frames, sound or not, cut into reads at random.

use corewire_btl::Outgoing;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::frame;

const BUFFER: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Item {
    Message(Vec<u8>),
    /// The whole answer to a get.
    Answer(Vec<u8>),
}

fn encode(items: &[Item], longest_chunk: usize) -> Vec<u8> {
    let mut stream = Vec::new();
    for item in items {
        match item {
            Item::Message(bytes) => {
                let mut room = [0; BUFFER];
                let size = record::pack(&mut room, record::MESSAGE, &Outgoing::new(0, &[], bytes)).unwrap();
                stream.extend(&room[..size]);
            }
            Item::Answer(bytes) => {
                for chunk in bytes.chunks(longest_chunk).chain(bytes.is_empty().then_some(&[][..])) {
                    stream.extend(frame::prefix(frame::CHUNK, chunk.len()).iter().chain(chunk));
                }
            }
        }
    }
    stream
}

/// Reads `stream` as the answer to the gets among `items`. A read of odd length ends the connection's turn.
fn decode(mut stream: &[u8], items: &[Item], reads: &[usize]) -> Result<Vec<Item>> {
    const GUARD: u8 = 0xa5;
    let (mut input, mut reader, mut found) = (ReadBuffer::new(BUFFER), Reader::default(), Vec::new());
    let mut buffers = Vec::new();
    for item in items {
        if let Item::Answer(bytes) = item {
            let mut buffer = vec![GUARD; bytes.len() + 1];
            // SAFETY: the buffer outlives the reader's use of it.
            unsafe { reader.expect(buffers.len() as u64, (&mut buffer[..bytes.len()]).into()) };
            buffers.push(buffer);
        }
    }
    for &read in reads.iter().cycle() {
        let room = input.room(&reader);
        assert!(!room.is_empty());
        let Some(bytes) =
            stream.split_off(..read.min(room.len()).min(stream.len())).filter(|b| !b.is_empty())
        else {
            break;
        };
        // SAFETY: the room is writable, and long enough.
        unsafe { room.cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        let mut landed = input.fill(&mut reader, bytes.len());
        while let Some(received) =
            landed.take().map_or_else(|| input.next(&mut reader), |got| Ok(Some(got)))?
        {
            match received {
                Received::Message(envelope, data) => {
                    assert!(data.cast::<u64>().is_aligned());
                    // SAFETY: the message stays until the read buffer is next used.
                    let bytes = unsafe { std::slice::from_raw_parts(data.as_ptr(), envelope.len as usize) };
                    found.push(Item::Message(bytes.to_vec()));
                }
                Received::Got(token) => {
                    let (&guard, bytes) = buffers[token as usize].split_last().unwrap();
                    assert_eq!(guard, GUARD);
                    found.push(Item::Answer(bytes.to_vec()));
                }
                _ => {}
            }
        }
        if read % 2 == 1 {
            input.end_turn(&mut reader);
            assert!(reader.partial.len() < BUFFER);
            input.words.fill(u64::MAX);
            input.begin_turn(&mut reader);
        }
    }
    Ok(found)
}

fn items() -> impl Strategy<Value = Vec<Item>> {
    let message = vec(any::<u8>(), 0..=record::longest_in(BUFFER)).prop_map(Item::Message);
    let lengths = prop_oneof![0..20usize, 0..3000usize];
    let answer = lengths.prop_flat_map(|len| vec(any::<u8>(), len)).prop_map(Item::Answer);
    vec(prop_oneof![message, answer], 1..12)
}

fn reads() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..20usize, 1..5000usize], 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_come_out_whole_and_in_order_wherever_the_reads_end(
        items in items(), reads in reads(), longest_chunk in 1..2000usize,
    ) {
        prop_assert_eq!(decode(&encode(&items, longest_chunk), &items, &reads).unwrap(), items);
    }

    #[test]
    fn a_damaged_stream_is_refused_or_read_within_bounds(
        items in items(), reads in reads(), damage in vec((any::<usize>(), any::<u8>()), 1..40),
    ) {
        let mut stream = encode(&items, 16);
        let len = stream.len();
        damage.into_iter().for_each(|(place, byte)| stream[place % len] = byte);
        if let Err(error) = decode(&stream, &items, &reads) {
            prop_assert_eq!(error.kind(), corewire_btl::ErrorKind::Protocol);
        }
    }
}

#[test]
fn a_frame_that_is_too_long_unknown_or_unasked_for_is_refused_at_its_front() {
    let fronts = [(record::MESSAGE, BUFFER), (9, 0), (frame::GET, 8), (frame::CHUNK, 0), (frame::REFUSAL, 0)];
    for (kind, len) in fronts {
        assert!(decode(&frame::prefix(kind, len), &[], &[8]).is_err(), "kind {kind}");
    }
    assert!(decode(&frame::prefix(frame::CHUNK, 4), &[Item::Answer(vec![0; 3])], &[8]).is_err());
}

#[test]
fn a_pinned_message_stays_while_those_behind_it_are_read() {
    let (mut input, mut reader) = (ReadBuffer::new(BUFFER), Reader::default());
    let items: Vec<_> = (0..100).map(|number| Item::Message(vec![number; 100])).collect();
    let (stream, mut found, mut pinned) = (encode(&items, 1), Vec::new(), None);
    // SAFETY: the callers' messages are lent or pinned.
    let item = |data: NonNull<u8>| Item::Message(unsafe { data.cast::<[u8; 100]>().read() }.into());
    for bytes in stream.chunks(BUFFER) {
        // SAFETY: the room is writable, and has all but the start of one frame.
        unsafe { input.room(&reader).cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        input.fill(&mut reader, bytes.len());
        while let Some((_, data)) = input.next_message() {
            found.push(item(data));
            if pinned.is_none() {
                pinned = Some(data);
                input.pin();
            }
        }
    }
    assert_eq!((pinned.map(item).as_ref(), &found), (items.first(), &items));
}
