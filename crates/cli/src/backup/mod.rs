//! `zkr export` and `zkr import`, and the file that goes from one to the other.

mod export;
mod file;
mod import;

pub use export::export;
pub use file::{Record, read};
pub use import::import;
use zk_recipes::{Client, path};

/// Whether the servers keep this node for themselves. It is neither exported nor imported.
pub fn is_reserved(client: &Client, node: &str) -> bool {
    let on_server = format!("{}{node}", client.namespace().trim_end_matches('/'));
    path::depth_below("/zookeeper", &on_server).is_some()
}
