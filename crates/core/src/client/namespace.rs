//! Makes sure of a client's namespace before its first call.

use bytes::Bytes;

use super::{Config, Creation, Mark, NewNode, Parents};
use crate::session::{Answer, Connection, Fault};
use crate::types::{CreateMode, ErrorKind};

/// What errors call this step.
pub(super) const OPERATION: &str = "use the namespace";

/// Creates the namespace if it is missing, or refuses if the client is not to create it.
pub(super) async fn ensure(config: &Config, connection: Connection) -> Answer<()> {
    if config.namespace.is_empty() {
        return Ok(());
    }
    // Looking first spares clients that may not write above their namespace.
    let answer = match connection.exists(&config.namespace).await {
        Ok(None) if config.creates_namespace => create(config, &connection).await,
        Ok(None) => {
            Err(Fault::explained(ErrorKind::NoNode, "the chroot or namespace does not exist"))
        }
        Err(fault) if fault.is(ErrorKind::NotAuthorized) => Ok(()),
        found => found.map(drop),
    };
    match answer {
        Err(Fault::Refused(error)) => {
            Err(Fault::Refused(error.during(OPERATION, &config.namespace)))
        }
        answer => answer,
    }
}

async fn create(config: &Config, connection: &Connection) -> Answer<()> {
    let node = NewNode::new(config, "/", Bytes::new(), CreateMode::Persistent, Parents::Persistent);
    let creation = node.and_then(|node| Creation::new(config, node, Mark::None));
    creation.map_err(Fault::Refused)?.send(config, connection).await.map(drop)
}
