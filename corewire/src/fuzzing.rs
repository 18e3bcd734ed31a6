//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{address::Address, start::directory::card::Card};

pub mod wire {
    pub use crate::{
        endpoint::wire::{Ask, Cutoff, Grant, Hold, Label, Piece, Record, parse},
        proto::{
            am::wire::Whole,
            coll::{
                job::{Abort, Joined},
                wire::{Breach, Chunk, Fault, Greeting, Refund},
            },
            matching::wire::{Credit, Envelope as Matched},
            rendezvous::wire::{Data, Eager, Finish, Inquiry, Neglect, Offer, Pull, Written},
            rma::wire::{Answer, Get, Modify, Put, Run, Runs, ScatteredGet, ScatteredPut, Signal},
        },
    };
}
