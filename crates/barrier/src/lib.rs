//! Barriers on ZooKeeper, which share their paths with Java's Curator.
//!
//! | Need | Use |
//! |---|---|
//! | To hold processes back until one of them says go | [`Barrier`] |
//! | To make a number of processes start together and end together | [`DoubleBarrier`] |

// This crate's tests are in the repository's tests/tests/recipes/barrier.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod delete;
mod double;
mod entered;
mod member;
mod round;
mod single;

pub use double::{DoubleBarrier, Entrant};
pub use entered::Entered;
pub use single::Barrier;
