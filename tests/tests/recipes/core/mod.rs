//! The client: its connection, nodes, watches and errors.

mod compression;
mod connection;
mod errors;
mod java;
mod lost_replies;
mod merging;
mod nodes;
mod options;
mod slow_link;
mod subtree;
mod token;
mod watches;
