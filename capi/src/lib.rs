//! The C interface of corewire: handles, status codes and the panic boundary. It has no protocol logic.
//!
//! The comments on public items become `corewire.h`, which is the contract. Every function is unsafe in
//! the same way: its pointers must be null, which is refused, or valid as that header says.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod completion;
mod structs;

// The header has the modules' order, which is the order to read them in. rustfmt would sort them without the gaps.
mod context;
mod options;
mod peers;

mod layout;
mod send;

mod receive;
mod reserve;

mod matching;

mod service;

mod progress;
mod region;
mod transfer;

mod atomic;
mod remote;

mod collective;
mod window;

mod status;

pub use self::{
    atomic::*, collective::*, completion::*, context::*, layout::*, matching::*, options::*, peers::*,
    progress::*, receive::*, region::*, remote::*, reserve::*, send::*, service::*, status::*, transfer::*,
    window::*,
};
