//! Two ranks bounce a counter between them, and rank 0 prints how long a round trip takes.
//!
//!     cargo build --release --bins --examples
//!     target/release/corewire run -n 2 target/release/examples/ping_pong

use std::{cell::Cell, error::Error, rc::Rc, time::Instant};

use corewire::{Context, Peer, Tag};

const BALL: Tag = Tag(0);
const ROUNDS: u32 = 10_000;

fn main() -> Result<(), Box<dyn Error>> {
    let context = Context::join()?;
    if context.size() != 2 {
        return Err("this needs two ranks: start it with `corewire run -n 2`".into());
    }
    let (Peer(rank), ball) = (context.rank(), Rc::new(Cell::new(0)));
    let seen = ball.clone();
    context.on(BALL, move |_, message| seen.set(message.header.try_into().map_or(0, u32::from_le_bytes)))?;

    // Rank 0 makes the odd strokes, and rank 1 the even ones.
    let started = Instant::now();
    for stroke in 1..=2 * ROUNDS {
        if stroke % 2 == rank {
            context.wait_until(|| ball.get() == stroke)?;
        } else {
            context.send_and_wait(Peer(1 - rank), BALL, &stroke.to_le_bytes(), &[])?;
        }
    }
    if rank == 0 {
        println!("{ROUNDS} round trips, {} ns each", (started.elapsed() / ROUNDS).as_nanos());
    }
    Ok(context.close()?)
}
