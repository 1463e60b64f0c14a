//! Servers as people run them: with their limits, their less common settings, and the networks in
//! front of them. Most of these tests start servers of their own.

mod ephemerals;
mod exit;
mod hosts;
mod java;
mod local_sessions;
mod lookups;
mod settings;
