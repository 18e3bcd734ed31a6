//! Fragments: their classes, their bounds and their budget.

use std::iter;

use corewire_btl::MAX_HEADER;

use super::new_pool;
use crate::{
    fragment::{Class, Fragment, Fragments, MAX_MESSAGE},
    handover::Handover,
};

fn classes() -> impl Iterator<Item = Class> {
    (0..=Class::of(MAX_MESSAGE).unwrap().0).map(Class)
}

#[test]
fn filling_every_fragment_stays_within_its_bounds() {
    let pool = new_pool(4 << 20);
    let segment = pool.segment().span();
    let mut fragments = Fragments::new(&pool, 0, segment.size()).unwrap();
    classes().chain(classes()).for_each(|class| fragments.grow(class));
    let mut all: Vec<Fragment> = Vec::new();
    for class in classes() {
        let before = all.len();
        all.extend(iter::from_fn(|| fragments.take(class)));
        assert!(all.len() - before >= 8);
    }
    let bytes = vec![0xff; MAX_MESSAGE];
    for lead in 0..=MAX_HEADER {
        for room in all.iter().map(|fragment| fragment.message(lead)) {
            room.fill(&bytes[..lead], &bytes[lead..room.size()]);
        }
        for fragment in &all {
            let (room, locator) = (fragment.message(lead), fragment.locator(lead));
            assert_eq!(Class::of(room.size()), Some(fragment.class()));
            assert_ne!(Class::of(room.size() + 1), Some(fragment.class()), "the fragment was full");
            let read = |len| locator.resolve(segment).unwrap().read(locator, len);
            assert_eq!((read(room.size()), read(fragment.class().size() + 1)), (Some(room), None));
        }
    }
    // This checks each red zone.
    all.into_iter().for_each(|fragment| fragments.give(fragment));
}

#[test]
fn a_long_payload_starts_a_cache_line_after_any_header_of_whole_words() {
    let mut fragments = Fragments::new(&new_pool(1 << 20), 0, 1 << 20).unwrap();
    let fragment = fragments.take_or_grow(Class::of(16 << 10).unwrap()).unwrap();
    for lead in (0..=MAX_HEADER).step_by(8) {
        assert_eq!((fragment.message(lead).base().addr().get() + lead) % 64, 0, "after {lead} bytes");
    }
}

#[test]
fn growth_stops_at_the_budget() {
    const BUDGET: usize = 512 << 10;
    let pool = new_pool(4 << 20);
    let mut fragments = Fragments::new(&pool, 0, BUDGET).unwrap();
    (0..100).for_each(|_| fragments.grow(Class(1)));
    assert!((BUDGET / 2..=BUDGET).contains(&pool.used()), "{} bytes", pool.used());
}

/// Each side has 15 away, one being read and one pinned, and then they all come to one side.
#[test]
fn one_side_may_come_to_keep_every_fragment_that_changes_hands() {
    let (pools, class, mut books) = ([(); 2].map(|()| new_pool(4 << 20)), Class(0), Handover::default());
    let segments = pools.each_ref().map(|pool| pool.segment().span());
    let [mut own, mut peers] = pools.each_ref().map(|pool| Fragments::new(pool, 0, 2 << 20).unwrap());
    for _ in 0..17 {
        let fragment = own.take_or_grow(class).unwrap();
        let at_peer = fragment.locator(0).resolve(segments[0]).unwrap();
        books.give(fragment);
        assert!(books.receive(at_peer.locator(0).handing_over(), segments[1]).is_some());
    }
    for _ in 0..17 {
        let locator = peers.take_or_grow(class).unwrap().locator(0).handing_over();
        assert!(books.receive(locator, segments[1]).is_some());
    }
}
