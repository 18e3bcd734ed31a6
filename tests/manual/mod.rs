//! The README, `CONTRIBUTING.md` and `docs/`. `CONTRIBUTING.md` has the words that a code block may be marked with.

mod page;
mod references;
mod snippets;

pub use page::Page;
