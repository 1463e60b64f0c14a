//! `zkr export` and `zkr import`, and the file that goes from one to the other.

mod batch;
mod counters;
mod export;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod import;
mod objects;
mod plan;
mod records;
mod spool;

pub use export::export;
pub use format::is_reserved;
pub use import::import;
