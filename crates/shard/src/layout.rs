//! The names of a fleet's nodes, which the crate's front page lists.

use std::time::Duration;

use zk_recipes_core::path;

/// The length of the `_c_<uuid>-` before a unique node's name.
const UNIQUE_PREFIX: usize = 40;

/// The paths under one fleet's root.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) root: String,
}

impl Layout {
    pub(crate) fn count(&self) -> String {
        path::join(&self.root, "count")
    }

    pub(crate) fn ids(&self) -> String {
        path::join(&self.root, "ids")
    }

    pub(crate) fn members(&self) -> String {
        path::join(&self.root, "members")
    }

    pub(crate) fn planner(&self) -> String {
        path::join(&self.root, "planner")
    }

    pub(crate) fn plans(&self) -> String {
        path::join(&self.root, "plans")
    }

    pub(crate) fn plan(&self, id: &str) -> String {
        path::join(&self.plans(), id)
    }

    pub(crate) fn owners(&self) -> String {
        path::join(&self.root, "owners")
    }

    pub(crate) fn shard(&self, index: u32) -> String {
        path::join(&self.owners(), &index.to_string())
    }

    /// A path as long as that of any owner's node.
    pub(crate) fn longest_owner(&self, count: u32) -> String {
        path::join(&self.shard(count), &format!("{:UNIQUE_PREFIX$}lock-{:010}", "", 0))
    }
}

/// What a member says in the name of its node, so that one listing tells the planner everything.
#[derive(Debug)]
pub(crate) struct Presence<'a> {
    pub(crate) count: u32,
    pub(crate) grace: Duration,
    pub(crate) id: &'a str,
}

impl<'a> Presence<'a> {
    /// The name to give to `create_unique`.
    pub(crate) fn name(&self) -> String {
        format!("{}-{}-{}", self.count, millis(self.grace), self.id)
    }

    /// `None` for a node that is no member's.
    pub(crate) fn parse(node: &'a str) -> Option<Self> {
        let (count, rest) = given_name(node)?.split_once('-')?;
        let (grace, id) = rest.split_once('-')?;
        path::child("/", id).ok()?;
        Some(Self {
            count: count.parse().ok()?,
            grace: Duration::from_millis(grace.parse().ok()?),
            id,
        })
    }
}

/// The name that was given to `create_unique` for this node.
pub(crate) fn given_name(node: &str) -> Option<&str> {
    node.get(UNIQUE_PREFIX..).filter(|_| node.starts_with("_c_"))
}

/// Whole milliseconds, or the most that can be read back.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
