//! Tests of what a user gets: the header, the two libraries, the command and the examples.

mod c_api;
mod command;
mod examples;
mod faults;
mod harness;
mod header;
mod launch;
mod linking;
mod lossy_network;
mod manual;
mod optimised;
mod shipping;
mod survival;
