//! What several recipes must all do.

mod java;
mod leftovers;
mod outage;
mod overflow;
mod paths;
mod send;
mod work;
