//! Sends an import's writes in their order, as many in a transaction as fit.

use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::recipe::{random, unless};
use zk_recipes::{Acl, Bytes, Client, CreateMode, ErrorKind, Result, Transaction, path};

use super::format::STAND_IN;
use crate::stat::IN_FLIGHT;

/// Larger writes get a session of their own, which takes time to open.
const BYTES_PER_BATCH: usize = 60_000;
/// What the client's own entry takes in an ACL, and that for anyone.
const OWN_ENTRY: usize = 23;

pub enum Write {
    /// With no `acl` it gets the client's.
    Create {
        path: String,
        data: Bytes,
        acl: Option<Vec<Acl>>,
        mode: CreateMode,
    },
    Set {
        path: String,
        data: Bytes,
        version: i32,
    },
    /// Creates a child of this node and deletes it, which advances the node's counter.
    Count(String),
}

pub struct Batch<'a> {
    client: &'a Client,
    writes: Vec<Write>,
    bytes: usize,
    most_bytes: usize,
    /// The name of the children that only count.
    name: String,
}

/// No less than a request takes that creates this node, with the import's own entry added to its ACL.
pub fn create_size(client: &Client, node: &str, data: usize, acl: Option<&[Acl]>) -> usize {
    let entries = acl.unwrap_or_default().iter().map(|it| 12 + it.scheme().len() + it.id().len());
    set_size(client, node, data) + 12 + OWN_ENTRY + entries.sum::<usize>()
}

pub fn set_size(client: &Client, node: &str, data: usize) -> usize {
    20 + client.namespace().trim_end_matches('/').len() + node.len() + data
}

impl<'a> Batch<'a> {
    pub fn new(client: &'a Client, largest_request: usize) -> Self {
        let (most_bytes, name) =
            (BYTES_PER_BATCH.min(largest_request / 2), format!("zkr-{:08x}", random(client) >> 32));
        Self { client, writes: Vec::new(), bytes: 0, most_bytes, name }
    }

    pub async fn push(&mut self, write: Write) -> Result<()> {
        let size = match &write {
            Write::Create { path, data, acl, mode: CreateMode::Persistent } => {
                create_size(self.client, path, data.len(), acl.as_deref())
            }
            // A transaction cannot give the other kinds an ACL.
            Write::Create { .. } => usize::MAX,
            Write::Set { path, data, .. } => set_size(self.client, path, data.len()) + 1,
            Write::Count(parent) => 2 * create_size(self.client, parent, 0, None),
        };
        if size > self.most_bytes - self.bytes {
            self.flush().await?;
        }
        if size > self.most_bytes {
            return self.send_alone(&write).await;
        }
        self.bytes += size;
        self.writes.push(write);
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let steps = self.writes.iter().fold(Transaction::new(), |steps, it| self.add(steps, it));
        // ZooKeeper 3.4 cannot create a node in a transaction.
        if unless(ErrorKind::Unsupported, self.client.commit(steps).await)?.is_none() {
            let singly = stream::iter(&self.writes).map(|write| self.send_alone(write));
            singly.buffered(IN_FLIGHT).try_collect::<()>().await?;
        }
        self.writes.clear();
        self.bytes = 0;
        Ok(())
    }

    fn add(&self, steps: Transaction, write: &Write) -> Transaction {
        match write {
            Write::Create { path, data, acl: None, .. } => steps.create(path, data),
            Write::Create { path, data, acl: Some(acl), .. } => {
                steps.create_with_acl(path, data, acl.clone())
            }
            Write::Set { path, data, version } => steps.set_if_version(path, data, *version),
            Write::Count(parent) => {
                let child = path::join(parent, &self.name);
                steps.create(&child, "").delete(&child)
            }
        }
    }

    async fn send_alone(&self, write: &Write) -> Result<()> {
        let client = self.client;
        match write {
            Write::Create { path, data, acl, mode } => {
                let create = |data: &[u8], mode| {
                    let create = client.create(path, data).mode(mode);
                    if let Some(acl) = acl { create.acl(acl.clone()) } else { create }
                };
                match create(data, *mode).await {
                    Err(error)
                        if error.kind() == ErrorKind::Unsupported
                            && *mode == CreateMode::Container =>
                    {
                        create(STAND_IN.as_bytes(), CreateMode::Persistent).await
                    }
                    created => created,
                }
                .map(drop)
            }
            Write::Set { path, data, version } => {
                client.set(path, data).if_version(*version).await.map(drop)
            }
            // It is ephemeral, so that it does not stay if the import is cut off.
            Write::Count(parent) => {
                let create = client.create(path::join(parent, &self.name), "");
                client.delete(create.mode(CreateMode::EphemeralSequential).await?).await
            }
        }
    }
}
