//! The part of the tree that a cache follows: a root, a depth and a filter. The kinds of cache
//! differ only in this.

use std::sync::Arc;

use zk_recipes_core::path;

pub(crate) type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Which nodes a cache holds.
pub(crate) struct Scope {
    /// The label in metrics.
    pub(crate) kind: &'static str,
    pub(crate) root: String,
    pub(crate) holds_root: bool,
    /// Without it, only the root is ever read.
    pub(crate) holds_data: bool,
    pub(crate) depth: usize,
    pub(crate) filter: Option<Filter>,
}

impl Scope {
    /// Whether the filter accepts `path` itself. Its ancestors are not checked.
    pub(crate) fn admits(&self, path: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter(path))
    }

    /// Whether the children of `path` are within the depth.
    pub(crate) fn covers_children_of(&self, path: &str) -> bool {
        path::depth_below(&self.root, path).is_some_and(|depth| depth < self.depth)
    }

    /// `path` and its ancestors below the root, each with its parent.
    pub(crate) fn lineage<'a>(
        &self,
        path: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let depth = path::depth_below(&self.root, path).unwrap_or(0);
        let paths = std::iter::successors(Some(path), |path| Some(path::split(path).0));
        paths.take(depth).map(|path| (path, path::split(path).0))
    }
}
