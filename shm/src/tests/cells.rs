//! The table of cells: its growth, and what an origin takes for a cell.

use std::{alloc::Layout, collections::BTreeSet, sync::atomic::Ordering::Relaxed};

use corewire_btl::ErrorKind;
use rustix::param::page_size;

use super::new_pool;
use crate::{
    cells::{Cell, Cells},
    layout::Front,
};

const SIZE: usize = 1 << 20;

#[test]
fn an_origin_finds_the_cells_that_the_owner_has_made_and_no_others() {
    let pool = new_pool(SIZE);
    let (mut cells, segment) = (Cells::new(pool.clone()), pool.segment().span());
    let message = pool.take(Layout::from_size_align(SIZE - Front::SIZE, 8).unwrap()).unwrap();
    message.fill(&vec![0xff; message.size()], &[]);
    pool.give(message);
    let found = || -> BTreeSet<_> {
        (0..2 * SIZE).filter(|&offset| Cell::at(segment, Front::of(segment), offset).is_some()).collect()
    };
    assert!(found().is_empty());
    let made: BTreeSet<_> = (0..3 * page_size() / 32).map(|_| cells.take().unwrap()).collect();
    assert_eq!(found(), made);
    assert!(made.iter().all(|&offset| cells.get(offset).grant().load(Relaxed) == 0));
}

#[test]
fn the_table_stops_at_memory_that_is_in_use_and_goes_on_once_it_is_free() {
    let pool = new_pool(SIZE);
    let mut cells = Cells::new(pool.clone());
    let rest = pool.take(Layout::from_size_align(SIZE - Front::SIZE - page_size() - 8, 8).unwrap()).unwrap();
    let taken: Vec<_> = std::iter::from_fn(|| cells.take().ok()).collect();
    assert_eq!((taken.len(), cells.take().unwrap_err().kind()), (page_size() / 32, ErrorKind::Limit));
    cells.give(taken[5]);
    assert_eq!(cells.take().unwrap(), taken[5]);
    pool.give(rest);
    assert!(!taken.contains(&cells.take().unwrap()));
}
