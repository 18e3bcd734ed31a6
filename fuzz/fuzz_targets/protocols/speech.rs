//! The messages that a peer may send. Their fields are mostly plausible, so that runs go deep, and may be anything.

use corewire::{
    btl::{Envelope, MAX_HEADER},
    fuzzing::wire::*,
    limits,
};
use corewire_fuzz::Input;
use zerocopy::IntoBytes;

/// A message's tag and header.
type Front = (u16, Vec<u8>);
/// Those, and its payload.
pub type Message = (Front, Vec<u8>);

const LONGEST: usize = 1 << 17;

fn front<R: Record>(record: R) -> Front {
    (R::TAG, record.as_bytes().to_vec())
}

/// The context's name for one of its first few transfers or regions: a slot and its generation.
fn name(input: &mut Input<'_>) -> u64 {
    let name = input.pick(&[1, 1, 1, 3]) << 32 | input.pick(&[1, 2, 3, 4]);
    input.mostly(name)
}

/// A scattered put or get, behind the runs of its vector if it has one.
pub fn scattered(input: &mut Input<'_>) -> Vec<Message> {
    let runs =
        Vec::from_iter((0..input.below(4)).map(|_| Run { offset: input.number(), len: input.size() as u64 }));
    let (mut shape, mut len) = (shape(input), input.size() as u64);
    if !runs.is_empty() {
        (shape.block, len) = (input.mostly(0), input.mostly(runs.iter().map(|run| run.len).sum()));
    }
    let request = match input.below(3) {
        0 => (front(shape), vec![1; (len as usize).min(LONGEST)]),
        1 => offer(len as usize, front(shape), input),
        _ => (front(ScatteredGet { shape, len, wants_transfer: input.flag().into() }), Vec::new()),
    };
    runs.chunks(2).map(|runs| (front(Runs {}), runs.as_bytes().to_vec())).chain([request]).collect()
}

fn shape(input: &mut Input<'_>) -> ScatteredPut {
    ScatteredPut {
        region: name(input),
        offset: input.number(),
        block: input.number(),
        stride: input.number() as i64,
    }
}

fn modify(input: &mut Input<'_>) -> Modify {
    Modify {
        region: name(input),
        request: input.number() << 8 | u64::from(input.byte()),
        operand: input.number(),
    }
}

/// A message that nothing has asked for.
pub fn remark(input: &mut Input<'_>) -> Message {
    let len = input.size();
    match input.below(10) {
        8 => (matched(input), vec![1; len]),
        9 => offer(len, matched(input), input),
        0 => offer(len, (0, Vec::new()), input),
        1 => offer(len, front(Put { region: name(input), offset: input.number() }), input),
        2 | 3 => {
            // Any message, as the data of an offer or in pieces. The pieces of a longer one may come later.
            let (tag, header) = any_front(input);
            let (header_len, whole) = (header.len() as u8, header.len() + len);
            let label = Envelope { tag, header_len, len: whole as u32 }.into();
            match input.flag() {
                true => offer(whole.max(1), front(Whole { label }), input),
                false => (
                    front(Piece { label }),
                    [header, vec![0; input.mostly(len as u64) as u16 as usize]].concat(),
                ),
            }
        }
        4 => offer(len, any_front(input), input),
        5 => (front(Eager {}), vec![1; len]),
        _ => (any_front(input), vec![1; len]),
    }
}

pub fn wants_reply(tag: u16) -> bool {
    matches!(
        tag,
        Offer::TAG
            | Pull::TAG
            | Put::TAG
            | Get::TAG
            | Modify::TAG
            | Signal::TAG
            | ScatteredPut::TAG
            | ScatteredGet::TAG
            | Greeting::TAG
            | Chunk::TAG
    )
}

/// What an honest peer would reply to the context's message, or nearly that.
pub fn replies(tag: u16, header: &[u8], input: &mut Input<'_>) -> Vec<Message> {
    let answer = front(Answer { passed: input.mostly(0) as u32, outcome: input.mostly(0) as u32 });
    let mut zeroes = |len: u64| vec![0; (input.mostly(len) as usize).min(LONGEST)];
    match tag {
        Greeting::TAG => {
            let Greeting { label, .. } = parse(header).unwrap();
            // A card with a name for the group, and no terms.
            let card = [name(input).to_ne_bytes(), input.mostly(0).to_ne_bytes()].concat();
            vec![(front(Greeting { label, fault: Fault(input.mostly(0) as u32), unused: 0 }), card)]
        }
        Chunk::TAG => {
            let (Chunk { group, check, .. }, member) = (parse(header).unwrap(), input.mostly(1) as u32);
            vec![(front(Chunk { group, member, check }), vec![1; input.size()])]
        }
        Offer::TAG => {
            let Offer { outbound, len, .. } = parse(header).unwrap();
            let (start, end, target) = (input.mostly(0), input.mostly(len), input.pick(&[0, 1, 2]));
            let (middle, method) = (input.pick(&[start, end / 2, end]), input.mostly(0) as u32);
            let is_shared = input.mostly(0) as u32;
            let pull = front(Pull { outbound, inbound: 0, start, middle, end, target, method, is_shared });
            let finish =
                front(Finish { outbound, outcome: input.mostly(0) as u32, advice: input.below(6) as u32 });
            [pull, finish].into_iter().filter(|_| input.flag()).map(|front| (front, Vec::new())).collect()
        }
        Claim::TAG => {
            let Claim { outbound, inbound } = parse(header).unwrap();
            let release =
                Release { inbound, source: input.pick(&[0, 1]), flags: input.pick(&[0, 1]), loan: [1; 4] };
            let answers = [front(Revoke { outbound }), front(release)];
            answers.into_iter().filter(|_| input.flag()).map(|front| (front, Vec::new())).collect()
        }
        Pull::TAG => {
            let Pull { inbound, middle: start, end, target, .. } = parse(header).unwrap();
            let mut payload = zeroes(end - start);
            if target != 0 {
                return vec![(front(Written { inbound, len: payload.len() as u64 }), Vec::new())];
            }
            // If this is a whole message, it starts with a header.
            payload.iter_mut().zip(any_front(input).1).for_each(|(byte, header)| *byte = header);
            vec![(front(Data { inbound, offset: input.mostly(start) }), payload)]
        }
        Get::TAG => match parse::<Get>(header).unwrap().len {
            len if len as usize > limits::SMALL => vec![offer(len as usize, answer, input)],
            len => vec![(answer, zeroes(len))],
        },
        ScatteredGet::TAG => match parse(header).unwrap() {
            ScatteredGet { len, wants_transfer: 0, .. } if len as usize <= limits::SMALL => {
                vec![(answer, zeroes(len))]
            }
            ScatteredGet { len, .. } => vec![offer(len as usize, answer, input)],
        },
        Modify::TAG if parse::<Modify>(header).unwrap().parts(&[0; 8]).unwrap().2 => {
            vec![(answer, zeroes(8))]
        }
        _ => vec![(answer, zeroes(0))],
    }
}

fn offer(len: usize, (tag, header): Front, input: &mut Input<'_>) -> Message {
    let (len, tag) = (input.mostly(len as u64), input.mostly(tag.into()) as u16);
    let (source, flags) = (input.pick(&[0, 1, 2]), input.pick(&[0, 1, 2, 4, 6]));
    let (method, eager) = (input.mostly(0) as u8, input.pick(&[0, 0, len as u32, len as u32 / 2]));
    (front(Offer { outbound: 0, len, source, tag, flags, method, eager, loan: [1; 4] }), header)
}

/// It has one of the few bits that the context's receives ask for.
fn matched(input: &mut Input<'_>) -> Front {
    front(Matched { bits: input.below(4) as u64, word: input.number() })
}

fn label(input: &mut Input<'_>) -> Label {
    let tag = input.pick(&[0, Piece::TAG]) + input.below(16) as u16;
    let header_len = input.pick(&[0, 4, 8, 16, 24, 48, 64]);
    let len = if input.flag() { header_len.into() } else { input.number() as u32 };
    Envelope { tag, header_len, len }.into()
}

fn any_front(input: &mut Input<'_>) -> Front {
    match input.below(20) {
        18 => matched(input),
        19 => front(Credit { amount: input.number() }),
        0 => front(Piece { label: label(input) }),
        1 | 2 => offer(input.size(), (0, Vec::new()), input).0,
        3 => front(Pull {
            outbound: name(input),
            inbound: 0,
            start: input.number(),
            middle: input.number(),
            end: input.number(),
            target: input.number(),
            method: input.mostly(0) as u32,
            is_shared: input.flag().into(),
        }),
        4 => front(Data { inbound: name(input), offset: input.number() }),
        5 => front(Written { inbound: name(input), len: input.number() }),
        6 => front(Finish { outbound: name(input), outcome: input.mostly(0) as u32, advice: 0 }),
        7 => front(Put { region: name(input), offset: input.number() }),
        8 => front(Get {
            region: name(input),
            offset: input.number(),
            len: input.number(),
            is_shared: input.mostly(0),
        }),
        9 => match input.below(8) {
            0 => front(Signal { modify: modify(input) }),
            1 => front(Runs {}),
            2 => front(shape(input)),
            3 => front(ScatteredGet {
                shape: shape(input),
                len: input.number(),
                wants_transfer: input.mostly(0),
            }),
            _ => front(modify(input)),
        },
        10 | 11 => {
            let passed = input.below(3) as u64;
            front(Answer { passed: input.mostly(passed) as u32, outcome: input.mostly(0) as u32 })
        }
        12 => {
            let (group, member, number) = (name(input), input.mostly(1) as u32, input.number() as u32);
            match input.below(4) {
                0 => front(Chunk { group, member, check: number }),
                1 => front(Refund { group, member, cost: number }),
                2 => front(Breach { group, member, fault: Fault(number) }),
                _ => front(Greeting { label: input.number(), fault: Fault(number), unused: 0 }),
            }
        }
        13 => front(Whole { label: label(input) }),
        14 => match input.below(15) {
            0 | 1 => front(Joined { size: input.number() }),
            2 => front(Ask {}),
            3 => front(Grant {}),
            4 => front(Hold { tags: [input.number(); 4] }),
            5 => front(Inquiry {}),
            6 => front(Neglect { neglected: input.number() }),
            7 => front(Cutoff { cause: input.number() }),
            8 => front(Leave {}),
            9 => front(Revoke { outbound: input.mostly(0) }),
            10 => front(Claim { outbound: name(input), inbound: input.number() }),
            11 => front(Release { inbound: name(input), source: 0, flags: 0, loan: [1; 4] }),
            12 => front(Round { round: input.number() as u32, is_sparse: 1 }),
            13 => front(Endings {}),
            _ => front(Abort { code: input.number() as i32 }),
        },
        _ => {
            let tag = input.below(4) as u64;
            (input.mostly(tag) as u16, vec![0; input.size().min(MAX_HEADER)])
        }
    }
}
