//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    address::Address,
    cm::{frame, handshake, name::Name},
    start::directory::card::Card,
};

pub mod wire {
    pub use crate::{
        endpoint::wire::{Ask, Cutoff, Grant, Hold, Label, Leave, Piece, Record, parse},
        proto::{
            am::wire::Whole,
            coll::wire::{Breach, Chunk, Fault, Greeting, Refund},
            job::{Abort, Endings, Joined, Round},
            matching::wire::{Credit, Envelope as Matched},
            rendezvous::wire::{
                Claim, Data, Eager, Finish, Inquiry, Neglect, Offer, Pull, Release, Revoke, Written,
            },
            rma::wire::{Answer, Get, Modify, Put, Run, Runs, ScatteredGet, ScatteredPut, Signal},
        },
    };
}
