//! The nodes and sessions at one point of the log.
//!
//! The maps are persistent: a write makes a new tree that shares all else with the old one. Each server
//! can so lag by any amount, and a failed transaction or a lost proposal needs no undoing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use zk_recipes_core::transport::{ErrorCode, EventKind};
use zk_recipes_core::{Acl, AuthId, Bytes, CreateMode, Node, Permission, SessionId, Stat};

use super::{ProcessId, Settings, server_name};
use crate::Version;

pub(super) const CONFIG: &str = "/zookeeper/config";
/// The nodes that are there from the start, and cannot be deleted.
pub(super) const BUILT_IN: [&str; 4] = ["/", "/zookeeper", "/zookeeper/quota", CONFIG];

/// The nodes and sessions of the ensemble at one moment, read without regard to ACLs.
#[derive(Clone)]
pub struct Tree {
    pub(super) zxid: i64,
    pub(super) data: Arc<Data>,
}

#[derive(Clone, Default)]
pub(super) struct Data {
    pub(super) nodes: OrdMap<Arc<str>, Arc<Entry>>,
    pub(super) sessions: OrdMap<i64, Session>,
    /// The containers and TTL nodes.
    pub(super) reapable: OrdSet<Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) data: Bytes,
    pub(super) acl: Arc<[Acl]>,
    pub(super) mode: CreateMode,
    /// As the server stores it: `cversion` counts only creates, and the sizes are not filled in.
    pub(super) stored: Stat,
    /// Their whole paths.
    pub(super) children: OrdSet<Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Session {
    pub(super) process: ProcessId,
    pub(super) timeout: Duration,
    pub(super) ephemerals: OrdSet<Arc<str>>,
}

/// What a write gives watches to fire for, and the ACL that decides who may hear of it.
pub(super) struct Change {
    pub(super) kind: EventKind,
    pub(super) path: Arc<str>,
    pub(super) acl: Arc<[Acl]>,
}

impl Entry {
    pub(super) fn stat(&self) -> Stat {
        let num_children = self.children.len() as i32;
        Stat {
            cversion: self.stored.cversion.wrapping_mul(2).wrapping_sub(num_children),
            data_length: self.data.len() as i32,
            num_children,
            ..self.stored
        }
    }

    pub(super) fn node(&self) -> Node {
        Node { value: self.data.clone(), stat: self.stat() }
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.children.iter().filter_map(|path| path.rsplit('/').next()).map(str::to_owned).collect()
    }
}

impl Tree {
    pub(super) fn new(settings: &Settings) -> Self {
        let exists = |path: &&str| *path != CONFIG || settings.version > Version::V3_4;
        let paths = || BUILT_IN.into_iter().filter(exists);
        let members = (0..settings.servers()).map(|index| {
            let role = if index < settings.voters { "participant" } else { "observer" };
            format!("server.{}={}:2888:3888:{role}\n", index + 1, server_name(index))
        });
        let config = Bytes::from(members.collect::<String>() + "version=0");
        let entry = |path| {
            let (data, permission) = match path {
                CONFIG => (config.clone(), Permission::READ),
                _ => (Bytes::new(), Permission::ALL),
            };
            let children = paths().filter(|child| ancestors(child).next() == Some(path));
            Entry {
                data,
                acl: [Acl::new(permission, AuthId::anyone())].into(),
                mode: CreateMode::Persistent,
                stored: Stat::default(),
                children: children.map(Arc::<str>::from).collect(),
            }
        };
        let nodes = paths().map(|path| (Arc::<str>::from(path), Arc::new(entry(path)))).collect();
        Self { zxid: 0, data: Arc::new(Data { nodes, ..Data::default() }) }
    }

    /// The id of the last transaction. Every write raises it, refused or not, and so does an election.
    pub fn zxid(&self) -> i64 {
        self.zxid
    }

    /// A node's data and stat.
    pub fn get(&self, path: &str) -> Option<Node> {
        self.entry(path).ok().map(Entry::node)
    }

    /// The names of a node's children, sorted. An absent node has none.
    pub fn children(&self, path: &str) -> Vec<String> {
        self.entry(path).map(Entry::names).unwrap_or_default()
    }

    /// Whether there is a container at `path`, which a client cannot tell.
    pub fn is_container(&self, path: &str) -> bool {
        self.entry(path).is_ok_and(|entry| entry.mode == CreateMode::Container)
    }

    /// The path of every node, sorted, apart from those that ZooKeeper starts with.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.data.nodes.keys().map(|path| &**path).filter(|path| !BUILT_IN.contains(path))
    }

    /// The sessions that are open.
    pub fn sessions(&self) -> Vec<SessionId> {
        self.data.sessions.keys().map(|id| SessionId::from(*id)).collect()
    }

    pub(super) fn entry(&self, path: &str) -> Result<&Entry, ErrorCode> {
        self.data.nodes.get(path).map(|entry| &**entry).ok_or(ErrorCode::NO_NODE)
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.paths()).finish()
    }
}

/// A path's parent, its parent's parent, and so on up to the root.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| {
        path.rfind('/').filter(|_| path.len() > 1).map(|slash| &path[..slash.max(1)])
    })
    .skip(1)
}
