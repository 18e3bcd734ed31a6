//! A server and its client, on tokio. A call is a vector of numbers, and its answer is their running sums. Either side also
//! works with that of `rpc.c`.
//!
//!     cargo build --release --example rpc
//!     target/release/examples/rpc serve /tmp/rpc.socket &
//!     target/release/examples/rpc call /tmp/rpc.socket
//!
//! For `HOST:PORT`, give both sides the same `COREWIRE_SECRET`.

use std::{env, process::ExitCode, time::Duration};

use corewire::{
    ErrorKind, Options, Tag,
    aio::{AsyncContext, Connection, Driver},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: rpc serve|call ADDRESS [SECONDS]
  ADDRESS  HOST:PORT, or a Unix socket's path
  SECONDS  the deadline for a call, from 1 to 86400; 10 by default";
const SUMS: Tag = Tag(0);
const LONGEST: usize = 16 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let words: Option<Vec<_>> = arguments.iter().map(|argument| argument.to_str()).collect();
    let (verb, address, seconds) = match words.as_deref() {
        Some(&[verb, address]) => (verb, address, 10),
        Some(&[verb, address, seconds]) => (verb, address, seconds.parse().unwrap_or(0)),
        _ => ("", "", 0),
    };
    let outcome = match (verb, seconds) {
        ("serve", 1..=86_400) => serve(address, Duration::from_secs(seconds)).await,
        ("call", 1..=86_400) => {
            let answered = timeout(Duration::from_secs(seconds), call(address)).await;
            answered.unwrap_or_else(|_| Err("the deadline has passed".into()))
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|error| eprintln!("rpc: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(address: &str, deadline: Duration) -> Result<()> {
    // Each client takes a descriptor or two.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let context = AsyncContext::open(Options::new()?, Driver::Tokio)?;
    context.set_message_limit(LONGEST);
    println!("listening at {}", context.listen(address).await?);
    loop {
        let client = context.accept().await?;
        tokio::spawn(attend(client, deadline));
    }
}

async fn attend(client: Connection, deadline: Duration) {
    let reason = loop {
        match timeout(deadline, answer(&client)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.kind() == ErrorKind::PeerClosed => return,
            Ok(Err(error)) => break error.to_string(),
            Err(_) => break "the deadline has passed".to_owned(),
        }
    };
    eprintln!("rpc: {}: {reason}", client.peer());
    client.disconnect(&reason);
}

async fn answer(client: &Connection) -> corewire::Result<()> {
    let mut numbers = Vec::<u64>::new();
    client.receive_into(&mut numbers).await?;
    for index in 1..numbers.len() {
        numbers[index] = numbers[index].wrapping_add(numbers[index - 1]);
    }
    client.send(SUMS, b"", numbers).await.map_err(|failure| failure.error)?;
    Ok(())
}

async fn call(address: &str) -> Result<()> {
    let context = AsyncContext::open(Options::new()?, Driver::Tokio)?;
    let server = context.connect(address).await?;

    let mut numbers = server.send(SUMS, b"", Vec::from_iter(1..=1u64 << 17)).await?;
    server.receive_into(&mut numbers).await?;
    if !numbers.iter().copied().eq((1..=1 << 17).map(|n| n * (n + 1) / 2)) {
        return Err("the answer is wrong".into());
    }
    println!("{} sums are right", numbers.len());
    Ok(context.close().await?)
}
