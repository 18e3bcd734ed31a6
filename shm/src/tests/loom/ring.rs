//! The fastbox alone, in rings so small that a few records lap them.

use corewire_btl::Outgoing;
use loom::thread;

use super::{Memory, check, spin};
use crate::{
    fastbox::{Reader, Writer},
    memory::Span,
    record::{Header, Kind},
    stream::Lent,
    tests::pair::bytes,
};

const RING: usize = 64;
const FIRST_RING: usize = 8;
const SECOND_RING: usize = FIRST_RING + RING;

/// Each word of it reads as the header of an inline message.
fn body(tag: u16, len: usize) -> Vec<u8> {
    vec![(tag as u8) << 3 | Kind::Inline as u8; len]
}

fn send(writer: &mut Writer, tag: u16, len: usize) {
    let body = body(tag, len);
    let header = Header::message(Kind::Inline, Outgoing::new(tag, &[], &body).envelope());
    spin(|| (writer.fits(len) || writer.make_room(len)).then_some(()));
    assert!(writer.push(header, &body, &[]));
}

fn expect(reader: &mut Reader, segment: Span, tag: u16, len: usize) {
    let lent = loop {
        if reader.owes_cursor() {
            reader.publish();
        }
        let header = spin(|| Some(reader.peek()).filter(|header| header.kind() != Kind::Empty));
        match header.kind() {
            Kind::Wrap => reader.wrap().unwrap(),
            Kind::Jump => reader.jump(header, segment).unwrap(),
            _ => {
                break Lent { header, data: reader.take(header, len).unwrap().lend() };
            }
        }
    };
    assert_eq!((lent.header.envelope().tag, lent.header.size()), (tag, len));
    assert_eq!(bytes(&lent), body(tag, len));
}

/// Checks that `write` delivers records of these `lengths`, tagged from 0, and nothing else.
fn delivers(size: usize, lengths: &'static [usize], write: fn(&mut Writer, Span)) {
    check(3, move || {
        let memory = Memory::new(SECOND_RING + size);
        let segment = memory.span;
        let (ring, cursor) = (segment.part(FIRST_RING, size), segment.word(0));
        let (mut writer, mut reader) = (Writer::new(ring, cursor), Reader::new(ring, cursor));
        let writing = thread::spawn(move || write(&mut writer, segment));
        (0..).zip(lengths).for_each(|(tag, &len)| expect(&mut reader, segment, tag, len));
        assert_eq!(reader.peek().kind(), Kind::Empty);
        writing.join().unwrap();
    });
}

#[test]
fn records_arrive_whole_across_a_wrap_and_old_payload_is_never_a_header() {
    // The second lap's headers fall on the first lap's payload.
    const LENGTHS: &[usize] = &[16, 16, 8, 8];
    delivers(RING, LENGTHS, |writer, _| (0..).zip(LENGTHS).for_each(|(tag, &len)| send(writer, tag, len)));
}

#[test]
fn a_jump_into_a_dirty_ring_is_followed_and_frees_the_ring_before() {
    delivers(RING, &[16, 8, 8], |writer, segment| {
        send(writer, 0, 16);
        let second = segment.part(SECOND_RING, RING);
        second.fill(&body(9, 32), &[]);
        writer.jump(second, SECOND_RING);
        send(writer, 1, 8);
        spin(|| writer.reader_has_followed().then_some(()));
        let first = segment.part(FIRST_RING, RING);
        first.fill(&body(9, 40), &[]);
        writer.jump(first, FIRST_RING);
        send(writer, 2, 8);
    });
}

#[test]
fn padded_records_rely_on_what_was_zeroed_ahead_and_zero_nothing_unread() {
    const LENGTHS: &[usize] = &[72, 8, 8, 8];
    delivers(4 * RING, LENGTHS, |writer, _| {
        for (tag, &len) in (0..).zip(LENGTHS) {
            let body = body(tag, len);
            let header = Header::message(Kind::Inline, Outgoing::new(tag, &[], &body).envelope());
            spin(|| (writer.fits(len) || writer.make_room(len)).then_some(()));
            // SAFETY: it is claimed for these bytes.
            unsafe { writer.claim_padded(header, len).unwrap().publish(&body, &[]) };
            writer.zero_ahead(len);
        }
    });
}
