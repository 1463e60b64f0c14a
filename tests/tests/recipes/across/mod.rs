//! What several recipes must all do.

mod blocking;
mod java;
mod leftovers;
mod outage;
mod overflow;
mod paths;
mod send;
mod upgrade;
mod views;
mod work;
