//! `zkr export` and `zkr import`, and the file that goes from one to the other.

mod export;
mod file;
mod import;

pub use export::export;
pub use file::{Record, is_reserved, read};
pub use import::import;
