//! The heap: zeroing, reuse, and the return of pages.

use corewire_btl::{Block, ErrorKind};
use rustix::fs::fstat;

use super::new_pool;
use crate::heap::Heap;

const SEGMENT: usize = 1 << 20;

fn filled(heap: &Heap, len: usize, byte: u8) -> Block {
    let block = heap.allocate(len).unwrap();
    assert!(block.bytes.len() == len && block.bytes.addr().get().is_multiple_of(64));
    assert!(holds(&block, 0), "a new block of {len} bytes is not zero");
    // SAFETY: the block is this test's alone.
    unsafe { block.bytes.cast::<u8>().write_bytes(byte, len) };
    block
}

fn holds(block: &Block, byte: u8) -> bool {
    // SAFETY: the block is this test's alone.
    unsafe { block.bytes.as_ref() == vec![byte; block.bytes.len()] }
}

#[test]
fn reused_memory_is_zero_and_freeing_spares_the_neighbours() {
    const SIZES: [usize; 9] = [0, 1, 64, 65, 1000, 4095, 4096, 4097, 70_000];
    let heap = Heap::new(new_pool(SEGMENT));
    let mut live: [Option<(Block, u8)>; 23] = Default::default();
    let (mut state, mut highest) = (1u64, 0);
    for byte in (1..=255).cycle().take(5000) {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (slot, len) = ((state >> 33) as usize % live.len(), SIZES[(state >> 48) as usize % SIZES.len()]);
        assert!(
            live[slot].take().is_none_or(|(block, byte)| holds(&block, byte)),
            "a live block has changed"
        );
        let block = filled(&heap, len, byte);
        highest = highest.max(block.place as usize);
        live[slot] = Some((block, byte));
    }
    assert!(highest < SEGMENT + 2 * live.len() * SIZES[8], "freed memory is not reused");
}

#[test]
fn pages_are_committed_with_their_blocks_and_returned_with_the_last_of_them() {
    const TOTAL: usize = 8 << 20;
    let pool = new_pool(SEGMENT);
    let backed = || fstat(pool.segment()).unwrap().st_blocks as usize * 512;
    let (heap, before) = (Heap::new(pool.clone()), backed());
    for len in [TOTAL, 1000] {
        let blocks: Vec<_> = (0..TOTAL.div_ceil(len)).map(|_| heap.allocate(len).unwrap()).collect();
        assert!(backed() >= TOTAL);
        drop(blocks);
        assert!(backed() <= before, "{} bytes have pages, and {before} had before", backed());
    }
}

#[test]
fn blocks_stay_put_as_the_heap_grows_and_after_it_has_gone() {
    let heap = Heap::new(new_pool(SEGMENT));
    let (small, large) = (filled(&heap, 100, 1), filled(&heap, 65 << 20, 2));
    drop(heap);
    assert!(holds(&small, 1) && holds(&large, 2));
}

#[test]
fn more_than_the_host_has_is_an_error() {
    let heap = Heap::new(new_pool(SEGMENT));
    for len in [1 << 60, usize::MAX] {
        assert_eq!(heap.allocate(len).unwrap_err().kind(), ErrorKind::Limit);
    }
}
