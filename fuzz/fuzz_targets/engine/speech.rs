//! The messages that a peer may send. Their fields are mostly plausible, so that runs go deep, and may be anything.

use corewire::{
    btl::{Envelope, MAX_HEADER},
    fuzzing::wire::*,
};
use corewire_fuzz::Input;

/// A message's tag and header.
type Front = (u16, Vec<u8>);

fn front<C: Control>(control: C) -> Front {
    (C::TAG, control.as_bytes().to_vec())
}

/// The context's name for one of its first few transfers or regions: a slot and its generation.
fn name(input: &mut Input<'_>) -> u64 {
    let name = input.pick(&[1, 1, 1, 3]) << 32 | input.pick(&[1, 2, 3, 4]);
    input.mostly(name)
}

/// A message's tag, header and payload.
pub fn message(input: &mut Input<'_>) -> (u16, Vec<u8>, Vec<u8>) {
    let (tag, mut header) = any_front(input);
    let payload = match tag {
        Offer::TAG => {
            let (inner, payload) = any_front(input);
            let at = std::mem::offset_of!(Offer, tag);
            header[at..at + 4].copy_from_slice(&(input.mostly(inner.into()) as u32).to_ne_bytes());
            payload
        }
        // A piece may be, or a transfer may end in, the header of another message.
        Piece::TAG | Data::TAG if input.flag() => any_front(input).1,
        _ => vec![input.byte() & 1; input.size()],
    };
    input.damage(&mut header);
    (tag, header, payload)
}

fn label(input: &mut Input<'_>) -> Label {
    let tag = input.pick(&[0, Piece::TAG]) + input.below(16) as u16;
    let header_len = input.pick(&[0, 4, 8, 16, 24, 48, 64]);
    let len = if input.flag() { header_len.into() } else { input.number() as u32 };
    Envelope { tag, header_len, len }.into()
}

fn any_front(input: &mut Input<'_>) -> Front {
    match input.below(18) {
        0 => front(Piece { label: label(input) }),
        1 | 2 => front(Offer {
            outbound: 0,
            len: input.number(),
            source: input.number(),
            tag: 0,
            lent: input.flag().into(),
            loan: [1; 4],
        }),
        3 => front(Pull {
            outbound: name(input),
            inbound: 0,
            start: input.number(),
            end: input.number(),
            target: input.number(),
            tight: 0,
        }),
        4 => front(Data { inbound: name(input), offset: input.number() }),
        5 => front(Written { inbound: name(input), len: input.number() }),
        6 => front(Finish { outbound: name(input), outcome: input.mostly(0) }),
        7 => front(Put { region: name(input), offset: input.number() }),
        8 => front(Get { region: name(input), offset: input.number(), len: input.number() }),
        9 => front(Modify {
            region: name(input),
            request: input.number() << 8 | u64::from(input.byte()),
            operand: input.number(),
        }),
        10 | 11 => {
            let passed = input.below(3) as u64;
            front(Answer { passed: input.mostly(passed) as u32, outcome: input.mostly(0) as u32 })
        }
        12 => front(Part { len: input.number() }),
        13 => front(Parcel { label: label(input) }),
        14 => match input.below(3) {
            0 => front(Arrival { round: input.number() as u32, absent: input.number() as u32 }),
            1 => front(Joined { size: input.number() }),
            _ => front(Abort { code: input.number() as i32 }),
        },
        _ => {
            let tag = input.below(4) as u64;
            (input.mostly(tag) as u16, vec![0; input.size().min(MAX_HEADER)])
        }
    }
}
