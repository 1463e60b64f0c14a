//! Every recipe against one real server, whichever version the testkit finds. Each crate has a folder.
//! Tests that need Curator are in its `java` module, and those that need kazoo in its `kazoo` module.

mod across;
mod barrier;
mod cache;
mod core;
mod counter;
mod curator;
mod discovery;
mod leader;
mod lock;
mod manual;
mod queue;
mod schedule;
mod shard;
mod sim;
