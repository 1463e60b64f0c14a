//! Every recipe against one real server, whichever version the testkit finds.

mod barrier;
mod cache;
mod cache_blind_spots;
mod cache_credentials;
mod cache_model;
mod conformance;
mod connection;
mod counter;
mod discovery;
mod java;
mod java_discovery;
mod kazoo;
mod leader;
mod leftovers;
mod lock_family;
mod lost_replies;
mod mixed_java;
mod mutex;
mod nodes;
mod overflow;
mod persistent_node;
mod send;
mod shard;
mod slow_link;
mod watches;
mod worker_id;
