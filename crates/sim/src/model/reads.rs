//! Answers a read from one server's tree, as ZooKeeper's `FinalRequestProcessor` does.

use zk_recipes_core::transport::{ErrorCode, Read, Request, Response};
use zk_recipes_core::{AuthId, Node, Permission, path};

use super::acl;
use super::tree::Tree;
use crate::Version;

pub(super) struct Reader<'a> {
    pub(super) tree: &'a Tree,
    pub(super) session: i64,
    pub(super) identities: &'a [AuthId],
    pub(super) version: Version,
    pub(super) rng: &'a mut fastrand::Rng,
}

impl Reader<'_> {
    pub(super) fn answer(&mut self, request: &Request) -> Result<Response, ErrorCode> {
        match request {
            Request::Get(path, _) => self.read(Read::Data, path),
            Request::Children(path, _) => self.read(Read::Children, path),
            Request::MultiRead(read, paths) => {
                Ok(Response::Reads(paths.iter().map(|path| self.read(*read, path)).collect()))
            }
            Request::Exists(path, _) => {
                let Ok(entry) = self.tree.entry(path) else { return Ok(Response::Stat(None)) };
                if self.version >= Version::V3_9 {
                    acl::check(&entry.acl, Permission::READ, self.identities)?;
                }
                Ok(Response::Stat(Some(entry.stat())))
            }
            Request::GetAcl(path) => {
                let entry = self.tree.entry(path)?;
                let may = |wanted| acl::check(&entry.acl, wanted, self.identities);
                let value = if may(Permission::ADMIN).is_ok() {
                    entry.acl.to_vec()
                } else {
                    may(Permission::READ)?;
                    entry.acl.iter().map(acl::without_hash).collect()
                };
                Ok(Response::Acl(Node { value, stat: entry.stat() }))
            }
            Request::CountDescendants(path) => {
                acl::check(&self.tree.entry(path)?.acl, Permission::READ, self.identities)?;
                let (mut unlisted, mut count) = (vec![path.clone()], 0);
                while let Some(parent) = unlisted.pop() {
                    let names = self.tree.entry(&parent)?.names();
                    count += names.len();
                    unlisted.extend(names.iter().map(|name| path::join(&parent, name)));
                }
                Ok(Response::Count(count))
            }
            Request::WhoAmI => {
                let user = |id: &AuthId| {
                    AuthId::new(id.scheme(), id.id().split(':').next().unwrap_or_default())
                };
                Ok(Response::Identities(self.identities.iter().map(user).collect()))
            }
            Request::Ephemerals => {
                let session = self.tree.data.sessions.get(&self.session);
                let paths = session.into_iter().flat_map(|session| &session.ephemerals);
                Ok(self.in_any_order(paths.map(|path| path.to_string()).collect()))
            }
            _ => Ok(Response::Done),
        }
    }

    fn read(&mut self, read: Read, path: &str) -> Result<Response, ErrorCode> {
        let entry = self.tree.entry(path)?;
        acl::check(&entry.acl, Permission::READ, self.identities)?;
        Ok(match read {
            Read::Data => Response::Node(entry.node()),
            Read::Children => self.in_any_order(entry.names()),
        })
    }

    /// A real server lists names in the order of a hash table, so nothing may count on theirs.
    fn in_any_order(&mut self, mut names: Vec<String>) -> Response {
        self.rng.shuffle(&mut names);
        Response::Names(names)
    }
}
