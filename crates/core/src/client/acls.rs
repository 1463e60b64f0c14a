//! The calls about access: a node's ACL, and whom the servers take the client for.

use futures_util::TryStreamExt;

use super::config::check_version;
use super::{Attempts, Client, Scope, SubtreeNode};
use crate::session::Connection;
use crate::transport::Request;
use crate::types::{Acl, AuthId, ErrorKind, Node, Result, Stat, path, unless};

const SET: &str = "set the ACL of";
const IN_FLIGHT: usize = 256;

/// # Access
impl<S: Scope> Client<S> {
    /// A node's ACL. Its version is the `aversion` of the stat.
    pub async fn get_acl(&self, path: impl AsRef<str>) -> Result<Node<Vec<Acl>>> {
        let path = path.as_ref();
        let full = &self.config().resolve("get the ACL of", path)?;
        let request = |connection: Connection| async move { connection.get_acl(full).await };
        self.read("get the ACL of", path, request).await
    }

    /// Replaces a node's ACL. If a `version` is given, the node's `aversion` must match it.
    ///
    /// # Errors
    ///
    /// [`InvalidAcl`](ErrorKind::InvalidAcl), and those of [`set`](Self::set).
    pub async fn set_acl(
        &self,
        path: impl AsRef<str>,
        acl: &[Acl],
        version: Option<i32>,
    ) -> Result<Stat> {
        self.write_acl(path.as_ref(), acl, version, false).await
    }

    /// Replaces the ACL of a node and of all below it but the servers' own, and gives how many that were. It is not atomic,
    /// and may miss a node that is created meanwhile. It is safe to call again.
    ///
    /// # Errors
    ///
    /// Those of [`set_acl`](Self::set_acl), for the first node that may not be read or changed.
    pub async fn set_acl_recursive(&self, path: impl AsRef<str>, acl: &[Acl]) -> Result<usize> {
        // A node comes only once its children have been listed, so its new ACL cannot hide them.
        let set = |SubtreeNode { path, .. }| async move {
            if path::depth_below("/zookeeper", &self.absolute(&path)).is_some() {
                return Ok(0);
            }
            let set = unless(ErrorKind::NoNode, self.write_acl(&path, acl, None, true).await)?;
            Ok(usize::from(set.is_some()))
        };
        let counts = self.subtree(path).nodes().map_ok(set).try_buffer_unordered(IN_FLIGHT);
        counts.try_fold(0, async |all, count| Ok(all + count)).await
    }

    /// The identities that the servers give to a new connection of this client, such as `digest` and a user's name.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) before ZooKeeper 3.7.
    #[doc(alias = "whoAmI")]
    pub async fn who_am_i(&self) -> Result<Vec<AuthId>> {
        let request = |connection: Connection| async move { connection.who_am_i().await };
        Attempts::new(self, "ask who this client is", "").read(request).await
    }

    async fn write_acl(
        &self,
        path: &str,
        acl: &[Acl],
        version: Option<i32>,
        may_repeat: bool,
    ) -> Result<Stat> {
        let request = &Request::SetAcl(self.config().resolve(SET, path)?, acl.to_vec(), version);
        check_version(SET, path, version)?;
        self.config().check_size(SET, path, request.size())?;
        let request = |connection: Connection| async move { connection.set(request.clone()).await };
        Attempts::new(self, SET, path).write(may_repeat, request).await
    }
}
