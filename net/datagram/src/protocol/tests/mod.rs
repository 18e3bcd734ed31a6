//! The protocol on a simulated network, with a simulated clock.

mod acknowledgements;
mod closing;
mod reliability;
mod simulation;
mod strangers;
