//! The `corewire` command. Each subcommand is a module, with its own arguments.

mod check;
mod exec;
mod info;
mod mpirun;
mod plugin;
mod run;

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

/// A transport layer for parallel runtimes
#[derive(Parser)]
#[command(name = "corewire", version)]
enum Command {
    /// Show the transports, the limits and every parameter
    Info(info::Arguments),
    /// Start the ranks of a job on this host
    Run(run::Arguments),
    /// As one rank of a job, try every operation with every peer
    #[command(after_help = "Example: corewire run -n 4 corewire check")]
    Check(check::Arguments),
    /// Run Open MPI's mpirun, with corewire as the transport
    #[command(after_help = "Example: corewire mpirun -n 4 ./program")]
    Mpirun(mpirun::Arguments),
    /// Run a command, such as any MPI's launcher, with corewire as its libfabric provider
    #[command(after_help = "Example: corewire exec mpiexec -n 4 ./program")]
    Exec(exec::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Info(arguments) => info::main(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Run(arguments) => run::main(&arguments),
        Command::Check(arguments) => check::main(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Mpirun(arguments) => mpirun::main(&arguments).map(|never| match never {}),
        Command::Exec(arguments) => exec::main(&arguments).map(|never| match never {}),
    };
    outcome.unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Prints a line on standard error, in one write, so that the lines of different ranks do not mix.
fn complain(message: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("corewire: {message}\n").as_bytes());
}

/// Prints `text` on standard output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to standard output: {cause}")
        }
        _ => Ok(()),
    }
}
