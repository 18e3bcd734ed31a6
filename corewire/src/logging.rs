//! `COREWIRE_LOG`: prints the library's log records on standard error.
//!
//! The records go through the `log` crate. A Rust host that has a logger of its own gets them there, and
//! nothing here is used.

use std::{io::Write, process};

use corewire_btl::params::Config;
use log::{LevelFilter, Log, Metadata, Record};

use crate::params;

struct StandardError;

impl Log for StandardError {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("corewire")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let level = record.level().as_str().to_ascii_lowercase();
            let line = format!("corewire[{}]: {level}: {}\n", process::id(), record.args());
            // One write, so that the lines of different ranks do not mix.
            let _ = std::io::stderr().write_all(line.as_bytes());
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
