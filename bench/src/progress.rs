//! The progress line, on standard error if that is a terminal.
//!
//! It has no thread. It is drawn only before a warm-up slice, which is not counted, so the terminal has redrawn
//! by the time that the clock runs. A forked rank inherits the line, and draws over it.

use std::{fmt::Display, sync::OnceLock};

use indicatif::{ProgressBar, ProgressStyle};

static LINE: OnceLock<ProgressBar> = OnceLock::new();

/// The line is shown for as long as this lives.
pub struct Progress(&'static ProgressBar);

impl Progress {
    pub fn show(suites: usize) -> Self {
        let style =
            ProgressStyle::with_template("[{bar:20}] {prefix} {wide_msg}").expect("it is well formed");
        Self(LINE.get_or_init(|| ProgressBar::new(suites as u64).with_style(style.progress_chars("=> "))))
    }

    /// Says that `suite` starts, after `done` others.
    pub fn start_suite(&self, done: usize, suite: impl Display) {
        self.0.set_position(done as u64);
        self.0.set_prefix(format!("{}/{} {suite}", done + 1, self.0.length().unwrap_or_default()));
        self.0.force_draw();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Says what is about to be timed.
pub fn start_figure(name: &str) {
    if let Some(line) = LINE.get() {
        line.set_message(name.to_owned());
    }
}
