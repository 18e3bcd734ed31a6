//! The mpool: reuse, commitment and lifetime.

use std::alloc::Layout;

use corewire_btl::{
    ErrorKind,
    free_list::{FreeList, Shape},
};
use rustix::{fs::fstat, param::page_size};

use super::new_pool;
use crate::{layout::Front, memory::Span, mpool::Mpool};

const SIZE: usize = 1 << 20;
const SHAPE: Shape = Shape { size: 64, align: 64, per_slab: 8 };

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

fn take(pool: &Mpool, size: usize) -> Span {
    pool.take(layout(size, 8)).unwrap()
}

#[test]
fn ranges_are_aligned_and_apart_and_spare_the_front() {
    let pool = new_pool(SIZE);
    let mut ranges = [(0, 1), (1, 1), (100, 4096), (13, 8), (5000, 128), (8, 64)].map(|(size, align)| {
        let span = pool.take(layout(size, align)).unwrap();
        let start = pool.segment().span().offset_of(span.base());
        assert!(span.size() >= size.max(1) && start.is_multiple_of(align.max(8)));
        (start, start + span.size())
    });
    ranges.sort_unstable();
    assert!(ranges[0].0 >= Front::SIZE && ranges.windows(2).all(|pair| pair[0].1 <= pair[1].0));
}

#[test]
fn a_freed_range_is_reused_before_a_higher_one() {
    let pool = new_pool(SIZE);
    let [_, middle, _] = [(); 3].map(|()| take(&pool, 1024));
    pool.give(middle);
    assert_eq!(pool.used(), 2048);
    assert_eq!(take(&pool, 1024).base(), middle.base());
}

#[test]
fn neighbours_coalesce_in_whatever_order_they_are_freed() {
    let pool = new_pool(SIZE);
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let spans = [8, 4096, 128].map(|align| pool.take(layout(1000, align)).unwrap());
        order.into_iter().for_each(|index| pool.give(spans[index]));
        assert_eq!(pool.used(), 0);
        pool.give(take(&pool, SIZE - Front::SIZE));
    }
}

#[test]
fn only_the_pages_that_were_handed_out_are_committed() {
    let pool = new_pool(64 * SIZE);
    let expected = (Front::SIZE + 100_000).next_multiple_of(page_size());
    for _ in 0..10 {
        pool.give(take(&pool, 100_000));
        assert_eq!(pool.committed(), expected);
    }
    // The kernel may round up to a huge page.
    let backed = fstat(pool.segment()).unwrap().st_blocks as usize * 512;
    assert!((expected..=2 * SIZE).contains(&backed), "{backed} bytes have pages");
}

#[test]
fn a_full_pool_names_the_parameter_to_raise_and_goes_on_working() {
    let pool = new_pool(SIZE);
    let all = take(&pool, SIZE - Front::SIZE);
    for size in [8, isize::MAX as usize] {
        let error = pool.take(layout(size, 1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.to_string().contains("raise COREWIRE_SHM_SEGMENT_SIZE"), "{error}");
    }
    pool.give(all);
    assert_eq!(take(&pool, 8).base(), all.base());
}

#[test]
fn a_free_list_gives_its_slabs_back() {
    let pool = new_pool(SIZE);
    let mut list = FreeList::new(SHAPE, pool.clone()).unwrap();
    (0..3).for_each(|_| list.grow(|_| ()).unwrap());
    assert_eq!(pool.used(), list.footprint());
    drop(list);
    assert_eq!(pool.used(), 0);
}

#[test]
fn the_pool_outlives_its_free_lists() {
    let pool = new_pool(SIZE);
    let mut list = FreeList::new(SHAPE, pool.clone()).unwrap();
    let entry = list.take().unwrap();
    // SAFETY: the entry is this test's, and the list keeps it mapped.
    unsafe {
        entry.write_volatile(7);
        drop(pool);
        assert_eq!(entry.read_volatile(), 7);
    }
}
