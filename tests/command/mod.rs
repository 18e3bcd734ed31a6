//! The `corewire` command.

mod check;
mod info;
mod run;
