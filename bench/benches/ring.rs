//! The instructions that a fastbox record costs. Writer and reader share one thread, so no cache line moves:
//! `corewire-bench` measures that.

use std::{alloc::Layout, hint::black_box};

use corewire_btl::Envelope;
use corewire_shm::internals::{self, Header, Kind, Mpool, Reader, Writer};
use criterion::{BenchmarkId, Criterion, Throughput};

const RING_SIZE: usize = 64 << 10;

struct Ring {
    writer: Writer,
    reader: Reader,
    /// Keeps the ring mapped.
    _pool: Mpool,
}

impl Ring {
    fn new() -> Self {
        // SAFETY: the ring keeps it, and stays on this thread.
        let pool = unsafe { internals::mpool(1 << 20) }.unwrap();
        let take = |size| pool.take(Layout::from_size_align(size, 128).unwrap()).unwrap();
        let (ring, cursor) = (take(RING_SIZE), take(8).word(0));
        Self { writer: Writer::new(ring, cursor), reader: Reader::new(ring, cursor), _pool: pool }
    }

    #[inline(always)]
    fn write(&mut self, payload: &[u8]) {
        let envelope = Envelope { tag: 0, header_len: 0, len: payload.len() as u32 };
        while !self.writer.push(Header::message(Kind::Inline, envelope), &[], payload) {
            assert!(self.writer.make_room(payload.len()), "the ring is full");
        }
    }

    /// Returns the first word of the next record.
    #[inline(always)]
    fn read(&mut self) -> [u8; 8] {
        if self.reader.peek().kind() == Kind::Wrap {
            self.reader.wrap();
        }
        let header = self.reader.peek();
        let word = self.reader.take(header, header.size()).unwrap().read();
        if self.reader.owes_cursor() {
            self.reader.publish();
        }
        word
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, burst) in [("ring/one_at_a_time", 1), ("ring/burst_of_16", 16)] {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(burst));
        for size in [8, 64, 256, 2048] {
            let (mut ring, payload) = (Ring::new(), vec![7; size]);
            group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
                bencher.iter(|| {
                    (0..burst).for_each(|_| ring.write(black_box(&payload)));
                    (0..burst).for_each(|_| assert_eq!(ring.read(), [7; 8]));
                });
            });
        }
    }
    criterion.final_summary();
}
