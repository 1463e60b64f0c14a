//! The client's record of one connection's watches. A server sends one event for a path however many
//! watches want it, and this finds them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use zk_recipes_core::transport::{EventKind, Request, WatchId};

use super::tree::ancestors;
use super::watches::WatchKind;

#[derive(Default)]
pub(super) struct Watchers {
    by_path: FxHashMap<Arc<str>, Vec<Watcher>>,
    paths: FxHashMap<WatchId, Arc<str>>,
}

struct Watcher {
    id: WatchId,
    kind: WatchKind,
    /// Until its request is answered, events are about earlier watches.
    is_set: bool,
}

impl Watchers {
    /// Notes the watch that a request will set, if any.
    pub(super) fn expect(&mut self, request: &Request) {
        let (Some(id), Some((path, kind))) = (request.watch(), WatchKind::of(request)) else {
            return;
        };
        let path = Arc::<str>::from(path);
        self.paths.insert(id, Arc::clone(&path));
        self.by_path.entry(path).or_default().push(Watcher { id, kind, is_set: false });
    }

    /// Takes the answer to the request that sets a watch.
    pub(super) fn settle(&mut self, id: WatchId, is_set: bool) {
        if !is_set {
            self.remove(id);
        } else if let Some(watchers) =
            self.paths.get(&id).and_then(|path| self.by_path.get_mut(path))
        {
            watchers
                .iter_mut()
                .filter(|watcher| watcher.id == id)
                .for_each(|found| found.is_set = true);
        }
    }

    /// Forgets a watch, and says what to remove from the server: one kind on a path, or all.
    pub(super) fn remove(&mut self, id: WatchId) -> Option<(Arc<str>, Option<WatchKind>)> {
        let path = self.paths.remove(&id)?;
        let watchers = self.by_path.get_mut(&path)?;
        let kind = watchers.remove(watchers.iter().position(|watcher| watcher.id == id)?).kind;
        if watchers.is_empty() {
            self.by_path.remove(&path);
            return Some((path, None));
        }
        watchers.iter().all(|other| other.kind != kind).then_some((path, Some(kind)))
    }

    pub(super) fn fire(&mut self, event: EventKind, path: &str, mut tell: impl FnMut(WatchId)) {
        if let Some(watchers) = self.by_path.get_mut(path) {
            watchers.retain(|watcher| {
                let fires = watcher.is_set && watcher.kind.wants(event);
                let is_spent = fires && watcher.kind.is_one_shot();
                if fires {
                    tell(watcher.id);
                }
                if is_spent {
                    self.paths.remove(&watcher.id);
                }
                !is_spent
            });
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
        }
        if WatchKind::Recursive.wants(event) {
            let above = ancestors(path).filter_map(|path| self.by_path.get(path)).flatten();
            above
                .filter(|watcher| watcher.is_set && watcher.kind == WatchKind::Recursive)
                .for_each(|watcher| tell(watcher.id));
        }
    }
}
