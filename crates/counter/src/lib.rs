//! Counters and shared values on ZooKeeper, which share their paths with Java's Curator.
//!
//! | Need | Use |
//! |---|---|
//! | A number that many processes add to | [`AtomicCounter`] |
//! | Unique numbers, with few requests | [`CachedCounter`] |
//! | A number that many read and few change | [`SharedCount`] |
//! | Any other such value | [`SharedValue`] |

// This crate's tests are in the repository's tests/tests/recipes/counter.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod atomic;
mod cached;
mod count;
mod shared;

pub use atomic::AtomicCounter;
pub use cached::CachedCounter;
pub use count::{Count, Integer};
pub use shared::{SharedCount, SharedValue};
