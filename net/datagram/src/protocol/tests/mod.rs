//! The protocol on a simulated network, with a simulated clock.

mod acknowledgements;
mod endings;
mod reliability;
mod strangers;
mod world;
