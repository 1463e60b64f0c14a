//! Turns a write into the next tree, or refuses it. The checks come in the order of ZooKeeper's
//! `PrepRequestProcessor`, as that decides which error a write with two faults gets.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdSet;
use zk_recipes_core::transport::{ErrorCode, EventKind, Refusal, Request, Response, Write};
use zk_recipes_core::{Acl, AuthId, Bytes, CreateMode, Outcome, Permission, Stat};

use super::message::Answer;
use super::tree::{BUILT_IN, Change, Data, Entry, Session, Tree, ancestors};
use super::{ProcessId, acl};
use crate::Version;

const LONGEST_TTL: u128 = (1 << 40) - 1;

/// A transaction in the making.
pub(super) struct Draft {
    pub(super) tree: Tree,
    pub(super) changes: Vec<Change>,
    session: i64,
    time: i64,
    version: Version,
}

impl Draft {
    pub(super) fn after(last: &Tree, session: i64, time: i64, version: Version) -> Self {
        let tree = Tree { zxid: last.zxid + 1, data: Arc::clone(&last.data) };
        Self { tree, changes: Vec::new(), session, time, version }
    }

    pub(super) fn open_session(&mut self, process: ProcessId, timeout: Duration) {
        let id = self.session;
        self.data().sessions.insert(id, Session { process, timeout, ephemerals: OrdSet::new() });
    }

    /// Gives the size of the list of paths that went with it.
    pub(super) fn close_session(&mut self) -> usize {
        let id = self.session;
        let Some(session) = self.data().sessions.remove(&id) else { return 0 };
        session.ephemerals.iter().for_each(|path| self.remove(path));
        session.ephemerals.iter().map(|path| 4 + path.len()).sum()
    }

    /// A refused request leaves the tree as it was.
    pub(super) fn request(&mut self, request: &Request, identities: &[AuthId]) -> Answer {
        match request {
            Request::Write(write) => Ok(match self.write(write, identities)? {
                Outcome::Created(path) => {
                    let stat = self.tree.entry(&path)?.stat();
                    Response::Created(path, Some(stat))
                }
                Outcome::Set(stat) => Response::Stat(Some(stat)),
                _ => Response::Done,
            }),
            Request::Multi(writes) => self.transaction(writes, identities),
            Request::SetAcl(path, list, version) => {
                let list = acl::resolve(list, identities, self.version)?;
                let entry = self.tree.entry(path)?;
                acl::check(&entry.acl, Permission::ADMIN, identities)?;
                check_version(entry.stored.aversion, *version)?;
                let entry = self.edit(path)?;
                entry.acl = list;
                entry.stored.aversion = entry.stored.aversion.wrapping_add(1);
                Ok(Response::Stat(Some(entry.stat())))
            }
            _ => Err(ErrorCode::UNIMPLEMENTED.into()),
        }
    }

    /// Removes a container or TTL node, unless a write has come between.
    pub(super) fn reap(&mut self, path: &str) {
        if self.tree.data.reapable.contains(path)
            && self.tree.entry(path).is_ok_and(|entry| entry.children.is_empty())
        {
            self.remove(path);
        }
    }

    fn transaction(&mut self, writes: &[Write], identities: &[AuthId]) -> Answer {
        if self.version == Version::V3_4 && writes.iter().any(needs_3_5) {
            return Err(ErrorCode::MARSHALLING_ERROR.into());
        }
        let before = self.tree.clone();
        let outcomes = writes.iter().enumerate().map(|(step, write)| {
            self.write(write, identities).map_err(|code| Refusal { code, step: Some(step) })
        });
        outcomes.collect::<Result<_, _>>().map(Response::Outcomes).inspect_err(|_| {
            self.tree = before;
            self.changes.clear();
        })
    }

    fn write(&mut self, write: &Write, identities: &[AuthId]) -> Result<Outcome, ErrorCode> {
        match write {
            Write::Check { path, version } => {
                let entry = self.tree.entry(path)?;
                acl::check(&entry.acl, Permission::READ, identities)?;
                check_version(entry.stored.version, *version).map(|()| Outcome::Checked)
            }
            Write::Create { path, data, mode, acl } => {
                self.create(path, data, *mode, acl, identities).map(Outcome::Created)
            }
            Write::Set { path, data, version } => {
                let entry = self.tree.entry(path)?;
                acl::check(&entry.acl, Permission::WRITE, identities)?;
                check_version(entry.stored.version, *version)?;
                let (mzxid, mtime) = (self.tree.zxid, self.time);
                let entry = self.edit(path)?;
                let version = entry.stored.version.wrapping_add(1);
                entry.data = data.clone();
                entry.stored = Stat { mzxid, mtime, version, ..entry.stored };
                let stat = entry.stat();
                self.announce(EventKind::Changed, path);
                Ok(Outcome::Set(stat))
            }
            Write::Delete { path, version } => {
                let parent = ancestors(path).next().filter(|_| !BUILT_IN.contains(&path.as_str()));
                let parent = self.tree.entry(parent.ok_or(ErrorCode::BAD_ARGUMENTS)?)?;
                if self.version == Version::V3_4 {
                    self.tree.entry(path)?;
                }
                acl::check(&parent.acl, Permission::DELETE, identities)?;
                let entry = self.tree.entry(path)?;
                check_version(entry.stored.version, *version)?;
                if !entry.children.is_empty() {
                    return Err(ErrorCode::NOT_EMPTY);
                }
                self.remove(path);
                Ok(Outcome::Deleted)
            }
        }
    }

    fn create(
        &mut self,
        path: &str,
        data: &Bytes,
        mode: CreateMode,
        list: &[Acl],
        identities: &[AuthId],
    ) -> Result<String, ErrorCode> {
        if mode.ttl().is_some_and(|ttl| !(1..=LONGEST_TTL).contains(&ttl.as_millis())) {
            return Err(ErrorCode::BAD_ARGUMENTS);
        }
        let parent_path = &path[..path.rfind('/').ok_or(ErrorCode::BAD_ARGUMENTS)?.max(1)];
        let list = acl::resolve(list, identities, self.version)?;
        let parent = self.tree.entry(parent_path)?;
        acl::check(&parent.acl, Permission::CREATE, identities)?;
        let number = parent.stored.cversion;
        let path =
            if mode.is_sequential() { format!("{path}{number:010}") } else { path.to_owned() };
        if self.tree.entry(&path).is_ok() {
            return Err(ErrorCode::NODE_EXISTS);
        }
        if parent.mode.is_ephemeral() {
            return Err(ErrorCode::NO_CHILDREN_FOR_EPHEMERALS);
        }

        let (key, zxid, time) = (Arc::<str>::from(path.as_str()), self.tree.zxid, self.time);
        let owner = if mode.is_ephemeral() { self.session } else { 0 };
        let parent = self.edit(parent_path)?;
        parent.children.insert(Arc::clone(&key));
        parent.stored = Stat { cversion: number.wrapping_add(1), pzxid: zxid, ..parent.stored };
        let stored = Stat {
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time,
            mtime: time,
            ephemeral_owner: owner,
            ..Stat::default()
        };
        let entry = Entry { data: data.clone(), acl: list, mode, stored, children: OrdSet::new() };
        let all = self.data();
        all.nodes.insert(Arc::clone(&key), Arc::new(entry));
        if mode == CreateMode::Container || mode.ttl().is_some() {
            all.reapable.insert(key);
        } else if mode.is_ephemeral()
            && let Some(session) = all.sessions.get_mut(&owner)
        {
            session.ephemerals.insert(key);
        }
        self.announce(EventKind::Created, &path);
        self.announce(EventKind::ChildrenChanged, parent_path);
        Ok(path)
    }

    fn remove(&mut self, path: &str) {
        self.announce(EventKind::Deleted, path);
        let (zxid, all) = (self.tree.zxid, self.data());
        let (Some(entry), Some(parent_path)) = (all.nodes.remove(path), ancestors(path).next())
        else {
            return;
        };
        if !entry.mode.is_ephemeral() {
            all.reapable.remove(path);
        } else if let Some(session) = all.sessions.get_mut(&entry.stored.ephemeral_owner) {
            session.ephemerals.remove(path);
        }
        if let Ok(parent) = self.edit(parent_path) {
            parent.children.remove(path);
            parent.stored.pzxid = zxid;
        }
        self.announce(EventKind::ChildrenChanged, parent_path);
    }

    fn announce(&mut self, kind: EventKind, path: &str) {
        if let Some((path, entry)) = self.tree.data.nodes.get_key_value(path) {
            self.changes.push(Change { kind, path: Arc::clone(path), acl: Arc::clone(&entry.acl) });
        }
    }

    fn data(&mut self) -> &mut Data {
        Arc::make_mut(&mut self.tree.data)
    }

    fn edit(&mut self, path: &str) -> Result<&mut Entry, ErrorCode> {
        self.data().nodes.get_mut(path).map(Arc::make_mut).ok_or(ErrorCode::NO_NODE)
    }
}

/// The containers that have had children and have none, and the TTL nodes that are empty and too old.
pub(super) fn due_for_reaping(tree: &Tree, time: i64) -> Vec<Arc<str>> {
    let is_due = |entry: &Entry| {
        let age = i128::from(time - entry.stored.mtime);
        entry.children.is_empty()
            && entry
                .mode
                .ttl()
                .map_or(entry.stored.cversion > 0, |ttl| age > ttl.as_millis() as i128)
    };
    tree.data.reapable.iter().filter(|path| tree.entry(path).is_ok_and(is_due)).cloned().collect()
}

/// Whether it creates a kind of node that ZooKeeper 3.4 lacks.
pub(super) fn needs_3_5(write: &Write) -> bool {
    matches!(write, Write::Create { mode, .. } if *mode == CreateMode::Container || mode.ttl().is_some())
}

fn check_version(actual: i32, expected: Option<i32>) -> Result<(), ErrorCode> {
    let matches = expected.is_none_or(|expected| expected == -1 || expected == actual);
    if matches { Ok(()) } else { Err(ErrorCode::BAD_VERSION) }
}
