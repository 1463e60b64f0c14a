//! A cache's working copy of its nodes, and the reads that bring it up to date.
//!
//! Only the engine sees it, so it may be half updated. Readers get a snapshot once a batch of reads is
//! complete, and during one that takes long. Every read goes through the watch's connection, so any later change comes as an event.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use zk_recipes_core::recipe::Reader;
use zk_recipes_core::{Client, Error, ErrorKind, Node, Result, Stat, path};

use crate::progress::Progress;
use crate::scope::Scope;
use crate::snapshot::{Nodes, below};
use crate::{Entry, Value};

pub(crate) struct Replica<T> {
    client: Client,
    scope: Scope,
    reader: Reader,
    pub(crate) progress: Arc<Progress<T>>,
    /// Changed in place, so that it shares all that is unchanged with earlier snapshots.
    pub(crate) nodes: Nodes<T>,
    /// Nodes that may not be read, and so cannot be listed either.
    pub(crate) denied: BTreeSet<String>,
    /// Why nothing below the root can be read. The nodes there are then the last that were known.
    pub(crate) refusal: Option<Error>,
}

impl<T: Value> Replica<T> {
    pub(crate) fn new(client: &Client, scope: Scope, reader: Reader) -> Self {
        Self {
            client: client.clone(),
            scope,
            reader,
            progress: Arc::default(),
            nodes: Nodes::new(),
            denied: BTreeSet::new(),
            refusal: None,
        }
    }

    pub(crate) fn root(&self) -> &str {
        &self.scope.root
    }

    /// Whether a write to the data at `path` changes nothing here.
    pub(crate) fn ignores_data_of(&self, path: &str) -> bool {
        !self.scope.holds_data && path != self.scope.root
    }

    /// Reads everything again.
    pub(crate) async fn reload(&mut self) -> Result<()> {
        let mut unseen: HashSet<Arc<str>> = self.nodes.keys().cloned().collect();
        self.denied.clear();
        self.load(self.scope.root.clone(), &mut unseen).await?;
        if self.refusal.is_some() {
            return Ok(());
        }
        for path in unseen {
            self.nodes.remove(&path);
        }
        Ok(())
    }

    /// Reads just these paths again, and shows `inspect` each node that could be read.
    pub(crate) async fn refresh(
        &mut self,
        mut paths: Vec<String>,
        mut inspect: impl FnMut(&str, &Node),
    ) -> Result<()> {
        let is_reachable =
            |(path, parent): (&str, &str)| self.scope.admits(path) && !self.denied.contains(parent);
        paths.retain(|path| self.scope.lineage(path).all(is_reachable));
        if paths.is_empty() {
            return Ok(());
        }
        let (reader, mut opened) = (self.reader.clone(), Vec::new());
        let names = Vec::from_iter(paths.extract_if(.., |path| self.ignores_data_of(path)));
        if !names.is_empty() {
            reader.exists_many(names, |path, is_there| self.store_name(&path, is_there)).await?;
        }
        let note = |path: String, read: Result<Node>| {
            if self.denied.remove(&path) && read.is_ok() {
                opened.push(path.clone());
            }
            match &read {
                Ok(node) => inspect(&path, node),
                Err(error) if self.hides_everything(&path, error) => {}
                Err(_) => self.forget_below(&path),
            }
            self.store(&path, read);
        };
        reader.get_many(paths, note).await?;
        // What lies below a node that may be read again is unknown.
        if opened.contains(&self.scope.root) && self.scope.depth > 0 {
            return self.reload().await;
        }
        for path in opened {
            self.load(path, &mut HashSet::new()).await?;
        }
        Ok(())
    }

    /// Reads these paths again, and loads any children that they have gained without an event. It gives
    /// the number of bytes of data and names that the server sent for them.
    pub(crate) async fn verify(&mut self, paths: Vec<String>) -> Result<usize> {
        let (mut bytes, mut parents, mut missed) = (0, Vec::new(), Vec::new());
        let inspect = |path: &str, node: &Node| {
            bytes += node.value.len();
            parents.extend((node.stat.num_children > 0).then(|| path.to_owned()));
        };
        self.refresh(paths, inspect).await?;
        parents.retain(|parent| self.scope.covers_children_of(parent));
        // A listing is refused only if the parent has just gone or been hidden, which a later read shows.
        let note = |parent: String, names: Result<Vec<String>>| {
            for name in names.unwrap_or_default() {
                bytes += name.len();
                let child = path::join(&parent, &name);
                if !self.nodes.contains_key(child.as_str()) && self.scope.admits(&child) {
                    missed.push(child);
                }
            }
        };
        self.reader.children_many(parents, note).await?;
        let mut subtrees = Vec::new();
        let inspect = |path: &str, node: &Node| {
            subtrees.extend((node.stat.num_children > 0).then(|| path.to_owned()));
        };
        self.refresh(missed, inspect).await?;
        for path in subtrees {
            self.load(path, &mut HashSet::new()).await?;
        }
        Ok(bytes)
    }

    /// Reads a subtree level by level, and lists only the nodes that have children. Each path that it
    /// reads is taken out of `unseen`.
    async fn load(&mut self, top: String, unseen: &mut HashSet<Arc<str>>) -> Result<()> {
        let reader = self.reader.clone();
        let mut depth = path::depth_below(&self.scope.root, &top).unwrap_or(0);
        let mut level = vec![top];
        while !level.is_empty() {
            let mut parents = Vec::new();
            let note = |path: String, read: Result<Node>| {
                let has_children = read.as_ref().is_ok_and(|node| node.stat.num_children > 0);
                unseen.remove(path.as_str());
                self.store(&path, read);
                if has_children && depth < self.scope.depth {
                    parents.push(path);
                }
            };
            reader.get_many(std::mem::take(&mut level), note).await?;
            let note = |parent: String, names: Result<Vec<String>>| match names {
                Ok(names) if !self.scope.holds_data => {
                    for child in names.iter().map(|name| path::join(&parent, name)) {
                        reader.note_seen(&child, &Stat::default());
                        unseen.remove(child.as_str());
                        self.store_name(&child, true);
                    }
                }
                Ok(names) => {
                    let children = names.iter().map(|name| path::join(&parent, name));
                    level.extend(children.filter(|path| self.scope.admits(path)));
                }
                Err(error) => self.store(&parent, Err(error)),
            };
            reader.children_many(parents, note).await?;
            depth += 1;
        }
        Ok(())
    }

    fn store(&mut self, path: &str, read: Result<Node>) {
        self.progress.offer(&self.nodes);
        if path == self.scope.root {
            self.note_refusal(read.as_ref().err().filter(|it| self.hides_everything(path, it)));
        }
        let is_in_scope = self.scope.holds_root || path != self.scope.root;
        let is_held = match &read {
            Ok(_) => is_in_scope,
            Err(error) if error.kind() == ErrorKind::NoNode => false,
            Err(_) => {
                self.denied.insert(path.to_owned());
                is_in_scope
            }
        };
        let decode = |data| self.client.decode(path, data);
        if !is_held {
            // Even a removal that finds nothing copies part of the map, and would count as a change.
            if self.nodes.contains_key(path) {
                self.nodes.remove(path);
            }
        } else if let Some(entry) = Entry::after(self.nodes.get(path), path, read, decode) {
            self.nodes.insert(entry.key(), entry);
        }
    }

    fn store_name(&mut self, path: &str, is_there: bool) {
        self.progress.offer(&self.nodes);
        match (is_there, self.nodes.contains_key(path)) {
            (true, false) => {
                let entry = Entry::name_only(path.into());
                self.nodes.insert(entry.key(), entry);
            }
            (false, true) => drop(self.nodes.remove(path)),
            _ => {}
        }
    }

    fn hides_everything(&self, path: &str, error: &Error) -> bool {
        path == self.scope.root && self.scope.depth > 0 && error.kind() != ErrorKind::NoNode
    }

    fn note_refusal(&mut self, refusal: Option<&Error>) {
        // A root that has an entry is logged as any other unusable node.
        if let Some(error) = refusal.filter(|_| self.refusal.is_none() && !self.scope.holds_root) {
            tracing::warn!(path = self.scope.root, "a cache cannot list its nodes: {error}");
        }
        self.refusal = refusal.cloned();
    }

    fn forget_below(&mut self, parent: &str) {
        for path in below(&self.nodes, parent).map(Entry::key).collect::<Vec<_>>() {
            self.nodes.remove(&path);
            self.denied.remove(&*path);
        }
    }
}
