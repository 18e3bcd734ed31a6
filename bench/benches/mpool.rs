//! What it costs to take a range from the mpool and give it back, and to commit its pages the first time.

use std::{alloc::Layout, hint::black_box};

use corewire_shm::internals::{self, Mpool};
use criterion::{BatchSize, BenchmarkId, Criterion};

const SEGMENT_SIZE: usize = 32 << 20;

fn new_pool() -> Mpool {
    // SAFETY: no span is read or written.
    unsafe { internals::mpool(SEGMENT_SIZE) }.unwrap()
}

fn lines(size: usize) -> Layout {
    Layout::from_size_align(size, 128).unwrap()
}

/// The pool takes the lowest range that fits, so each hole that is too small is looked at first.
fn reuse(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mpool/take_and_give_past_holes");
    for holes in [0, 16, 256] {
        let pool = new_pool();
        let taken: Vec<_> = (0..2 * holes).map(|_| pool.take(lines(512)).unwrap()).collect();
        taken.into_iter().step_by(2).for_each(|span| pool.give(span));
        group.bench_function(BenchmarkId::from_parameter(holes), |bencher| {
            bencher.iter(|| pool.give(pool.take(black_box(lines(64 << 10))).unwrap()));
        });
    }
}

fn first_use(criterion: &mut Criterion) {
    criterion.bench_function("mpool/commit_64_KiB", |bencher| {
        bencher.iter_batched_ref(
            new_pool,
            |pool| pool.take(lines(64 << 10)).unwrap(),
            BatchSize::PerIteration,
        );
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    reuse(&mut criterion);
    first_use(&mut criterion);
    criterion.final_summary();
}
