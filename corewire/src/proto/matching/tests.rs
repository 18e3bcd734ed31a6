//! The two queues, against a plain list of each.

use corewire_btl::Peer;

use super::{Match, Receipt, pattern::Pattern, posted::Posted, slab::Number, unexpected::Unexpected};

/// Numbers below a bound, from a seed.
fn dice(mut state: u64) -> impl FnMut(u64) -> u64 {
    move |bound| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % bound
    }
}

fn pattern(roll: &mut impl FnMut(u64) -> u64) -> Pattern {
    let peer = if roll(4) == 0 { Match::ANY_PEER } else { Peer(roll(3) as u32) };
    Pattern { peer, bits: roll(8), ignore: if roll(5) == 0 { roll(8) } else { 0 } }
}

/// Whether the queue is to grow at this step. It fills and drains by turns, so that both its short and its long ways
/// are used.
fn grows(step: u64, roll: &mut impl FnMut(u64) -> u64) -> bool {
    roll(10) < if (step / 200).is_multiple_of(2) { 7 } else { 1 }
}

fn take(posted: &mut Posted<u64>, number: Option<Number>) -> Option<u64> {
    number.map(|number| (*posted.get_mut(number), posted.remove(number)).0)
}

#[test]
fn a_message_goes_to_the_oldest_receive_that_takes_it() {
    let (mut roll, mut posted, mut plain) = (dice(1), Posted::default(), Vec::new());
    for step in 0..100_000 {
        if grows(step, &mut roll) {
            let pattern = pattern(&mut roll);
            plain.push((pattern, step, posted.post(pattern, || step)));
        } else if roll(8) == 0 && !plain.is_empty() {
            let (_, receive, id) = plain.remove(roll(plain.len() as u64) as usize);
            let number = posted.named(id);
            assert_eq!((take(&mut posted, number), posted.named(id)), (Some(receive), None));
        } else {
            let (peer, bits) = (Peer(roll(3) as u32), roll(8));
            let place = plain.iter().position(|(pattern, ..)| pattern.takes(peer, bits));
            let number = posted.find(peer, bits);
            assert_eq!(take(&mut posted, number), place.map(|place| plain.remove(place).1), "at step {step}");
        }
        assert_eq!(posted.len(), plain.len());
    }
}

#[test]
fn a_receive_gets_the_oldest_message_that_it_takes() {
    let (mut roll, mut unexpected, mut plain) = (dice(2), Unexpected::default(), Vec::new());
    for step in 0..100_000 {
        if grows(step, &mut roll) {
            let receipt = Receipt { peer: Peer(roll(3) as u32), bits: roll(8), word: step, len: 0 };
            unexpected.push(receipt, ());
            plain.push(receipt);
        } else {
            let pattern = pattern(&mut roll);
            let place = plain.iter().position(|receipt| pattern.takes(receipt.peer, receipt.bits));
            let found = unexpected
                .find(pattern)
                .map(|number| (unexpected.claim(number).receipt, unexpected.remove(number)).0);
            assert_eq!(found, place.map(|place| plain.remove(place)), "at step {step}");
        }
        assert!(unexpected.iter().map(|(_, receipt)| receipt).eq(&plain));
    }
}
