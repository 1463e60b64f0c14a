//! Says which requests depend on which, so that [merging](super::merging) can reorder the others.
//!
//! A request depends on the earlier ones of its [origin](Origin), and on writes to a node that it touches or to that node's
//! list of children. A create or a delete also depends on writes to its parent, and a contender for a lock on other contenders,
//! whose numbers are their order. Any others are concurrent, and could have come in either order.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::connection::Job;
use super::origin::Origin;
use crate::transport::{Request, Write};
use crate::types::{CreateMode, path};

/// What a key says about the node of its path.
#[derive(Clone, Copy, Hash)]
enum Aspect {
    Itself,
    Children,
    Contenders,
    EphemeralChild,
    PersistentChild,
}

/// What some requests have touched, as hashes. A collision only makes a request wait.
#[derive(Default)]
pub(super) struct Footprint(FxHashSet<u64>);

impl Footprint {
    pub(super) fn add(&mut self, job: &Job) {
        self.add_origin(job.origin);
        self.0.extend(path_of(&job.request).map(|path| key(Aspect::Itself, path)));
        for write in job.request.writes() {
            self.0.insert(key(Aspect::Itself, write.path()));
            self.0.extend(parent_of(write).map(|parent| key(Aspect::Children, parent)));
            self.0.extend(line_of(write).map(|line| key(Aspect::Contenders, line)));
        }
    }

    pub(super) fn add_origin(&mut self, origin: Origin) {
        self.0.insert(hash(origin));
    }

    /// Whether `job` depends on those requests. One that is about no node, such as a sync, depends on everything.
    pub(super) fn holds_back(&self, job: &Job) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let (writes, path) = (job.request.writes(), path_of(&job.request));
        let has = |aspect, path| self.0.contains(&key(aspect, path));
        let has_node = |path| has(Aspect::Itself, path) || has(Aspect::Children, path);
        let has_parent = |write| {
            parent_of(write).is_some_and(|parent| has(Aspect::Itself, parent))
                || line_of(write).is_some_and(|line| has(Aspect::Contenders, line))
        };
        (path.is_none() && writes.iter().all(|it| matches!(it, Write::Check { .. })))
            || self.0.contains(&hash(job.origin))
            || path.is_some_and(has_node)
            || writes.iter().any(|write| has_node(write.path()) || has_parent(write))
    }
}

/// The writes of one transaction, which share a zxid. Recipes order nodes by theirs, so it never has two writes to one
/// node, two contenders for one lock, or an ephemeral and a persistent sibling, such as a barrier's member and its flag.
#[derive(Default)]
pub(super) struct SharedZxid {
    excluded: FxHashSet<u64>,
}

impl SharedZxid {
    pub(super) fn add(&mut self, request: &Request) {
        self.excluded.extend(marks(request).map(|(_, excluded)| excluded));
    }

    pub(super) fn allows(&self, request: &Request) -> bool {
        self.excluded.is_empty() || marks(request).all(|(own, _)| !self.excluded.contains(&own))
    }
}

/// Each mark that its steps have, with the one that may then not share their zxid.
fn marks(request: &Request) -> impl Iterator<Item = (u64, u64)> {
    use Aspect::{Contenders, EphemeralChild, Itself, PersistentChild};
    let of_step = |write: &Write| {
        let (node, parent) = (key(Itself, write.path()), path::split(write.path()).0);
        let in_parent = |own, excluded| Some((key(own, parent), key(excluded, parent)));
        match write {
            Write::Check { .. } | Write::Create { mode: CreateMode::PersistentSequential, .. } => {
                [None, None]
            }
            Write::Create { mode: CreateMode::EphemeralSequential, .. } => {
                [None, in_parent(Contenders, Contenders)]
            }
            Write::Create { mode: CreateMode::Ephemeral, .. } => {
                [Some((node, node)), in_parent(EphemeralChild, PersistentChild)]
            }
            Write::Create { .. } => {
                [Some((node, node)), in_parent(PersistentChild, EphemeralChild)]
            }
            Write::Set { .. } | Write::Delete { .. } => [Some((node, node)), None],
        }
    };
    request.writes().iter().flat_map(of_step).flatten()
}

/// The node of a request that is about one, and is no write.
pub(super) fn path_of(request: &Request) -> Option<&str> {
    match request {
        Request::Get(path, _) | Request::Exists(path, _) | Request::Children(path, _) => Some(path),
        Request::GetAcl(path) | Request::SetAcl(path, ..) => Some(path),
        _ => None,
    }
}

/// The node whose children it changes.
fn parent_of(write: &Write) -> Option<&str> {
    matches!(write, Write::Create { .. } | Write::Delete { .. })
        .then(|| path::split(write.path()).0)
}

/// The lock that it creates a contender for.
fn line_of(write: &Write) -> Option<&str> {
    matches!(write, Write::Create { mode: CreateMode::EphemeralSequential, .. })
        .then(|| path::split(write.path()).0)
}

fn key(aspect: Aspect, path: &str) -> u64 {
    hash((aspect, path))
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
