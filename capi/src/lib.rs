//! The C interface of corewire: handles, status codes and the panic boundary. It has no protocol logic.
//!
//! The comments on public items become `corewire.h`, which is the contract. Every function is unsafe in
//! the same way: its pointers must be null, which is refused, or valid as that header says.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod atomic;
mod collective;
mod completion;
mod context;
mod options;
mod peers;
mod progress;
mod receive;
mod region;
mod reserve;
mod send;
mod status;
mod transfer;

pub use self::{
    atomic::*, collective::*, completion::*, context::*, options::*, peers::*, progress::*, receive::*,
    region::*, reserve::*, send::*, status::*, transfer::*,
};
