//! Tries a transport with a real message, since only an attempt finds what a host forbids.

use std::{
    cell::Cell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use corewire::{Context, Options, Peer, Tag};

pub const TRANSPORTS: &str = "COREWIRE_TRANSPORTS";

const ECHO: Tag = Tag(0);
const PATIENCE: Duration = Duration::from_secs(10);

/// How the transport `name` reached a test peer, or why it did not. `allowed` is the value of [`TRANSPORTS`].
pub fn probe(name: &str, allowed: &str) -> Result<String> {
    ensure!(allowed.split(',').any(|word| word == name), "{TRANSPORTS} leaves it out");
    let open =
        || Options::new()?.set(TRANSPORTS, name)?.set("stats", "off")?.set("close_timeout", "0")?.open();
    let (near, far): (Context, Context) = (open()?, open()?);
    let peer = match name {
        "self" => near.rank(),
        _ => near.connect(far.address()).context("it opens, but does not reach a second context")?,
    };
    echo(&near, &far, peer)?;
    let path = near.describe(peer)?;
    Ok(format!("reached a test peer: {}", path.split_once(": ").map_or(name, |(_, why)| why)))
}

/// Sends from `near` to `peer`, which is `far` or else `near` itself, and waits for the message to come back.
fn echo(near: &Context, far: &Context, peer: Peer) -> Result<()> {
    let (returned, started) = (Rc::new(Cell::new(false)), Instant::now());
    let seen = returned.clone();
    near.on(ECHO, move |_, _| seen.set(true))?;
    // Both queues are empty, so neither send is answered with retry.
    far.on(ECHO, |far, message| _ = far.send(message.peer, ECHO, &[], &[]))?;
    let _ = near.send(peer, ECHO, &[], &[])?;
    while !returned.get() {
        ensure!(started.elapsed() < PATIENCE, "it connects, but no message came back within {PATIENCE:?}");
        far.progress()?;
        near.progress()?;
    }
    Ok(())
}
