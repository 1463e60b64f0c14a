//! The simulator beside a real server. Its other tests are in `crates/sim/tests`.

mod conformance;
