//! Rank 0 reads a file in pieces of mixed sizes, sends each around the ring of ranks, and writes what returns.
//!
//!     cargo build --release --bins --examples
//!     target/release/corewire run -n 4 target/release/examples/pass_file INPUT OUTPUT

use std::{
    cell::Cell,
    env,
    error::Error,
    fs::File,
    io::{Read, Write},
    path::Path,
    process,
    rc::Rc,
};

use corewire::{Body, Context, Peer, Tag};

const PIECE: Tag = Tag(0);
const SIZES: [u64; 8] = [1, 100, 4 << 10, 32 << 10, (32 << 10) + 1, 300_000, 1 << 20, 4 << 20];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Ring {
    context: Context,
    /// One piece goes around at a time, so one place is enough.
    arrived: Rc<Cell<Option<corewire::Result<Vec<u8>>>>>,
}

impl Ring {
    fn join() -> Result<Self> {
        let ring = Self { context: Context::join()?, arrived: Rc::default() };
        let arrived = ring.arrived.clone();
        ring.context.on(PIECE, move |context, message| match message.body {
            // A small payload is only lent to the handler.
            Body::Data(data) => arrived.set(Some(Ok(data.to_vec()))),
            // A large one is still with its sender, and goes straight to the buffer that is named for it.
            Body::Offer(offer) => {
                let (arrived, buffer) = (arrived.clone(), vec![0; offer.size()]);
                context
                    .accept(offer, buffer, move |_, piece, result| arrived.set(Some(result.map(|()| piece))));
            }
        })?;
        Ok(ring)
    }

    fn send(&self, piece: &[u8]) -> Result<()> {
        let next = Peer((self.context.rank().0 + 1) % self.context.size());
        Ok(self.context.send_and_wait(next, PIECE, &[], piece)?)
    }

    fn receive(&self) -> Result<Vec<u8>> {
        loop {
            match self.arrived.take() {
                Some(piece) => return Ok(piece?),
                None => self.context.wait(None)?,
            };
        }
    }
}

/// Rank 0's part. An empty piece marks the end.
fn copy(ring: &Ring, input: &Path, output: &Path) -> Result<()> {
    let input = File::open(input).map_err(|cause| format!("{}: {cause}", input.display()))?;
    let mut output = File::create(output).map_err(|cause| format!("{}: {cause}", output.display()))?;
    let mut piece = Vec::new();
    for &size in SIZES.iter().cycle() {
        piece.clear();
        (&input).take(size).read_to_end(&mut piece)?;
        ring.send(&piece)?;
        output.write_all(&ring.receive()?)?;
        if piece.is_empty() {
            break;
        }
    }
    Ok(())
}

/// The part of every other rank.
fn forward(ring: &Ring) -> Result<()> {
    loop {
        let piece = ring.receive()?;
        ring.send(&piece)?;
        if piece.is_empty() {
            return Ok(());
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [input, output] = &arguments[..] else { return Err("usage: pass_file INPUT OUTPUT".into()) };
    let ring = Ring::join()?;
    let passed = match ring.context.rank() {
        Peer(0) => copy(&ring, input.as_ref(), output.as_ref()),
        _ => forward(&ring),
    };
    if let Err(error) = passed {
        // The reason comes before the close, which fails the other ranks, and so may have the launcher end this one.
        eprintln!("{error}");
        process::exit(1);
    }
    Ok(ring.context.close()?)
}
