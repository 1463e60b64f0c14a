//! Load with no fault: a busy client slows down, and breaks nothing. Each test asserts counts.

mod locks;
mod reading;
mod round_trips;
mod updates;
