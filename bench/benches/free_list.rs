//! What it costs to take entries from a warm free list and give them back, beside the global allocator.

use std::hint::black_box;

use corewire_btl::free_list::{FreeList, Heap, Shape};
use criterion::{Criterion, Throughput};

const SHAPE: Shape = Shape { size: 256, align: 16, per_slab: 64 };

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for held in [1, SHAPE.per_slab] {
        let mut group = criterion.benchmark_group(format!("free_list/{held}_held"));
        group.throughput(Throughput::Elements(held as u64));

        let (mut list, mut entries) = (FreeList::new(SHAPE, Heap).unwrap(), Vec::with_capacity(held));
        list.grow(|_| ()).unwrap();
        group.bench_function("newest_first", |bencher| {
            bencher.iter(|| {
                entries.extend((0..held).map(|_| black_box(list.take().unwrap())));
                // SAFETY: each came from this list, and is given back once.
                entries.drain(..).for_each(|entry| unsafe { list.give(entry) });
            });
        });
        group.bench_function("oldest_first", |bencher| {
            bencher.iter(|| {
                entries.extend((0..held).map(|_| black_box(list.take_oldest().unwrap())));
                // SAFETY: each came from this list, and is given back once.
                entries.drain(..).for_each(|entry| unsafe { list.give(entry) });
            });
        });

        let mut boxes = Vec::with_capacity(held);
        group.bench_function("global_allocator", |bencher| {
            bencher.iter(|| {
                boxes.extend((0..held).map(|_| black_box(Box::<[u8; SHAPE.size]>::new_uninit())));
                boxes.clear();
            });
        });
    }
    criterion.final_summary();
}
