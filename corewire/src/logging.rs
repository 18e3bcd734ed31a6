//! Printing on standard error, where `COREWIRE_LOG` sends the library's log records.
//!
//! The records go through the `log` crate. A Rust host that has a logger of its own gets them there instead.

use std::{fmt, fs::File, io::Write, mem::ManuallyDrop, os::fd::FromRawFd, process};

use corewire_btl::params::Config;
use log::{LevelFilter, Log, Metadata, Record};

use crate::params;

/// Prints with one write, so that the lines of different ranks do not mix. It leaves the stream's lock alone, which a
/// thread that waits for the context may hold.
pub fn print_line(line: impl fmt::Display) {
    // SAFETY: the file is never closed.
    let mut stream = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stream.write_all(format!("{line}\n").as_bytes());
}

/// A warning that the user must see, since nothing else would tell them: it is printed even if the log is off.
pub fn announce(warning: fmt::Arguments<'_>) {
    match log::log_enabled!(log::Level::Warn) {
        true => log::warn!("{warning}"),
        false => print_line(format_args!("corewire[{}]: warn: {warning}", process::id())),
    }
}

struct StandardError;

impl Log for StandardError {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("corewire")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let level = record.level().as_str().to_ascii_lowercase();
            print_line(format_args!("corewire[{}]: {level}: {}", process::id(), record.args()));
        }
    }

    fn flush(&self) {}
}

/// The first context that asks for a log sets the level for the process.
pub fn start(config: &Config) {
    let level = config.text(&params::LOG).parse().unwrap_or(LevelFilter::Off);
    if level != LevelFilter::Off && log::set_logger(&StandardError).is_ok() {
        log::set_max_level(level);
    }
}
