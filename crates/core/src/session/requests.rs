//! Single requests on a connection, typed, with the server's own paths and no retries. Each is queued
//! when its future is first polled, so requests that are joined keep their order.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};

use super::connection::Job;
use super::fault::TTL_HINT;
use super::listeners::Listener;
use super::trigger::{PersistentWatch, Removal};
use super::{Answer, Connection, Fault, PendingReply, Priority, Trigger, handshake, large_write};
use crate::transport::{ErrorCode, Read, Request, Response, ServerVersion, WatchId, Write};
use crate::types::{Acl, AuthId, CreateMode, ErrorKind, Node, Outcome, Permission, Stat};

/// The server keeps a TTL in five bytes.
const LONGEST_TTL_MILLIS: u128 = 0xFF_FFFF_FFFF;

const HASH_HINT: &str = "a digest entry takes user:hash, and with a password it would lock its owner out; use `Acl::digest`";

/// Takes the expected kind of response apart.
macro_rules! expect {
    ($response:expr, $pattern:pat => $value:expr) => {
        match $response {
            $pattern => Ok($value),
            _ => Err(Fault::explained(ErrorKind::Refused, "its reply does not fit the request")),
        }
    };
}

/// What each step of a transaction did.
fn committed(answer: Answer<Response>) -> Answer<Vec<Outcome>> {
    expect!(answer?, Response::Outcomes(outcomes) => outcomes)
}

impl Connection {
    /// Queues `request` now, not when the reply is first polled.
    pub(crate) fn send(&self, priority: Priority, request: Request) -> PendingReply {
        self.queue(Job::new(priority, request, None, None))
    }

    /// Like [`send`](Self::send), for a caller that may [withdraw](PendingReply::withdraw) the request.
    pub(crate) fn send_withdrawable(&self, request: Request) -> PendingReply {
        self.queue(Job::new(Priority::Normal, request, None, Some(Arc::default())))
    }

    /// Sends a create that can be withdrawn only together with that of its `parent`.
    pub(crate) fn send_after(&self, parent: &PendingReply, request: Request) -> PendingReply {
        let (job, reply) = Job::new(Priority::Normal, request, None, parent.is_withdrawn.clone());
        self.queue((Job { is_needed_by_parent: true, ..job }, reply))
    }

    /// Sends the request that `request` makes from a new watch's id.
    fn send_watching(
        &self,
        request: impl FnOnce(WatchId) -> Request,
        listener: Listener,
    ) -> (PendingReply, Removal) {
        let watch = WatchId(self.last_watch.fetch_add(1, SeqCst));
        let reply = self.queue(Job::new(Priority::Normal, request(watch), Some(listener), None));
        (reply, Removal { watch, task: self.task.downgrade() })
    }

    fn queue(&self, (job, reply): (Job, PendingReply)) -> PendingReply {
        let job = Job { goes_alone: !self.merges, ..job };
        if job.request.acls().any(Acl::lacks_hash) {
            job.fail(Fault::explained(ErrorKind::InvalidAcl, HASH_HINT));
        } else if large_write::is_large(self, &job.request) {
            self.session.runtime.spawn(large_write::run(self.clone(), job));
        } else {
            self.enqueue(job);
        }
        reply
    }

    async fn call(&self, request: Request) -> Answer<Response> {
        self.send(Priority::Normal, request).await
    }

    pub(crate) async fn get(&self, path: &str) -> Answer<Node> {
        expect!(self.call(Request::Get(path.to_owned(), None)).await?, Response::Node(node) => node)
    }

    pub(crate) async fn exists(&self, path: &str) -> Answer<Option<Stat>> {
        expect!(self.call(Request::Exists(path.to_owned(), None)).await?, Response::Stat(stat) => stat)
    }

    /// The stat of a node that was just made. It goes ahead of new work, and is a `get` where those can be merged.
    pub(crate) async fn stat_of_new(&self, path: &str) -> Answer<Option<Stat>> {
        let read =
            |request: fn(_, _) -> _| self.send(Priority::Cleanup, request(path.to_owned(), None));
        if self.version >= ServerVersion::V3_6 {
            match read(Request::Get).await {
                Err(Fault::Refused(_)) => {}
                answer => return expect!(answer?, Response::Node(node) => Some(node.stat)),
            }
        }
        expect!(read(Request::Exists).await?, Response::Stat(stat) => stat)
    }

    pub(crate) async fn children(&self, path: &str) -> Answer<Vec<String>> {
        let request = Request::Children(path.to_owned(), None);
        expect!(self.call(request).await?, Response::Names(names) => names)
    }

    pub(crate) async fn get_acl(&self, path: &str) -> Answer<Node<Vec<Acl>>> {
        expect!(self.call(Request::GetAcl(path.to_owned())).await?, Response::Acl(acl) => acl)
    }

    /// `None` if the server is too old to count.
    pub(crate) async fn count_descendants(&self, path: &str) -> Answer<Option<usize>> {
        if self.version < ServerVersion::V3_6 {
            return Ok(None);
        }
        let response = self.call(Request::CountDescendants(path.to_owned())).await?;
        expect!(response, Response::Count(count) => Some(count))
    }

    /// It asks on a session of its own, since ZooKeeper 3.6 hangs up at the question, and cannot be told from 3.7.
    pub(crate) async fn who_am_i(&self) -> Answer<Vec<AuthId>> {
        let too_old =
            || Fault::explained(ErrorKind::Unsupported, "it needs ZooKeeper 3.7 or later");
        if self.version < ServerVersion::V3_6 {
            return Err(too_old());
        }
        let mut aside = handshake::greet_aside(self).await.or(Err(Fault::Unsent))?;
        let reply = aside.ask(Request::WhoAmI).await.or(Err(Fault::Unsent))?;
        let _ = aside.ask(Request::CloseSession).await;
        match reply {
            Err(refusal) if refusal.code == ErrorCode::UNIMPLEMENTED => Err(too_old()),
            reply => expect!(reply?, Response::Identities(identities) => identities),
        }
    }

    /// Reads many nodes in one request, or where there is none for that, in one flight.
    ///
    /// A server keeps copies of its last 400 replies to plain reads. That helps when a fleet reads one
    /// node, but large nodes that are read one by one would fill its memory, and a multi-read is not kept.
    /// So only a read that `is_alone`, and no part of a larger job, is sent as a plain one.
    pub(crate) async fn read_many(
        &self,
        read: Read,
        paths: &[String],
        is_alone: bool,
    ) -> Answer<Vec<Answer<Response>>> {
        if self.version < ServerVersion::V3_6 || is_alone {
            let send = |path: &String| match read {
                Read::Data => self.send(Priority::Normal, Request::Get(path.clone(), None)),
                Read::Children => {
                    self.send(Priority::Normal, Request::Children(path.clone(), None))
                }
            };
            return Ok(join_all(paths.iter().map(send).collect::<Vec<_>>()).await);
        }
        let response = self.call(Request::MultiRead(read, paths.to_vec())).await?;
        let reads = expect!(response, Response::Reads(reads) => reads)?;
        Ok(reads.into_iter().map(|read| read.map_err(Fault::from)).collect())
    }

    pub(crate) async fn delete(&self, path: &str, version: Option<i32>) -> Answer<()> {
        self.call(Request::Write(Write::Delete { path: path.to_owned(), version })).await.map(drop)
    }

    /// Sends a set, an ACL's set or a transaction that starts with a set, and gives the node's new stat.
    pub(crate) async fn set(&self, request: Request) -> Answer<Stat> {
        match self.call(request).await? {
            Response::Outcomes(outcomes) => expect!(outcomes[..], [Outcome::Set(stat), ..] => stat),
            response => expect!(response, Response::Stat(Some(stat)) => stat),
        }
    }

    pub(crate) async fn commit(&self, writes: &[Write]) -> Answer<Vec<Outcome>> {
        self.check_steps(writes)?;
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        committed(self.call(Request::Multi(writes.to_vec())).await)
    }

    /// Commits `writes`, which delete the session's ephemeral node at `path`, only if the session still lives.
    ///
    /// A leader with local sessions takes a session that has ended for another server's local one, and accepts
    /// its writes, so a late delete would remove the node of the path's next owner. But no leader accepts an
    /// ephemeral create from such a session. So the transaction makes the node once more, and deletes it again.
    ///
    /// It goes without that check if the server refuses the create, or if it needs a session of its own.
    pub(crate) async fn commit_while_alive(
        &self,
        priority: Priority,
        writes: &[Write],
        path: &str,
    ) -> Answer<Vec<Outcome>> {
        self.check_steps(writes)?;
        // Servers that check ACLs for events tell nobody of a node that nobody may read.
        let (mode, acl) =
            (CreateMode::Ephemeral, vec![Acl::new(Permission::NONE, AuthId::anyone())]);
        let create = Write::Create { path: path.to_owned(), data: Bytes::new(), mode, acl };
        let checked =
            [writes, &[create, Write::Delete { path: path.to_owned(), version: None }]].concat();
        let plain = Request::Multi(writes.to_vec());
        // ZooKeeper 3.4 has no local sessions.
        if self.version > ServerVersion::V3_4
            && !large_write::is_large(self, &plain)
            && Request::multi_size(&checked) <= self.session.settings.max_request_size
        {
            match committed(self.send(priority, Request::Multi(checked)).await) {
                // A full quota or a new ACL forbids the create, and the node must not stay for that.
                Err(Fault::Refused(error)) if error.failed_step() >= Some(writes.len()) => {}
                answer => {
                    return answer
                        .map(|outcomes| outcomes.into_iter().take(writes.len()).collect());
                }
            }
        }
        committed(self.send(priority, plain).await)
    }

    /// Refuses a transaction that this server cannot read.
    pub(crate) fn check_steps(&self, writes: &[Write]) -> Answer<()> {
        for write in writes {
            match write {
                Write::Create { .. } if self.version == ServerVersion::V3_4 => {
                    let cause = "a create inside a transaction needs ZooKeeper 3.5 or later";
                    return Err(Fault::explained(ErrorKind::Unsupported, cause));
                }
                Write::Create { mode, .. } => self.check_mode(*mode)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses a mode that this server lacks, since it would close the connection over it.
    pub(crate) fn check_mode(&self, mode: CreateMode) -> Answer<()> {
        let (kind, cause) = match (mode.ttl(), self.version) {
            (Some(ttl), _) if !(1..=LONGEST_TTL_MILLIS).contains(&ttl.as_millis()) => {
                (ErrorKind::InvalidInput, "a TTL must be at least 1 ms, and at most 34 years")
            }
            (Some(_), ServerVersion::V3_4) => (ErrorKind::Unsupported, TTL_HINT),
            (_, ServerVersion::V3_4) if mode == CreateMode::Container => {
                (ErrorKind::Unsupported, "containers need ZooKeeper 3.5 or later")
            }
            _ => return Ok(()),
        };
        Err(Fault::explained(kind, cause))
    }

    pub(crate) async fn get_and_watch(&self, path: &str) -> Answer<(Node, Trigger)> {
        let (response, trigger) = self.read_and_watch(Request::Get, path).await?;
        expect!(response, Response::Node(node) => (node, trigger))
    }

    pub(crate) async fn exists_and_watch(&self, path: &str) -> Answer<(Option<Stat>, Trigger)> {
        let (response, trigger) = self.read_and_watch(Request::Exists, path).await?;
        expect!(response, Response::Stat(stat) => (stat, trigger))
    }

    pub(crate) async fn children_and_watch(&self, path: &str) -> Answer<(Vec<String>, Trigger)> {
        let (response, trigger) = self.read_and_watch(Request::Children, path).await?;
        expect!(response, Response::Names(names) => (names, trigger))
    }

    async fn read_and_watch(
        &self,
        request: fn(String, Option<WatchId>) -> Request,
        path: &str,
    ) -> Answer<(Response, Trigger)> {
        let (listener, event) = oneshot::channel();
        let request = |watch| request(path.to_owned(), Some(watch));
        let (reply, removal) = self.send_watching(request, Listener::Once(listener));
        let trigger = Trigger::new(event, removal);
        Ok((reply.await?, trigger))
    }

    /// Sets a persistent watch, whose events may cover more than was asked for. It gives `None` if the
    /// server has no such watches.
    pub(crate) async fn watch(
        &self,
        path: &str,
        recursive: bool,
    ) -> Answer<Option<PersistentWatch>> {
        if !self.has_persistent_watches() {
            return Ok(None);
        }
        // Before 3.9 a connection has one watch on a path, so a plain one would replace a recursive one.
        let _recursive = recursive.then(|| self.recursive_watches.enter(path));
        let (listener, events) = mpsc::unbounded_channel();
        let (reply, removal) = self.recursive_watches.with_vacancy(path, |vacant| {
            let request =
                |watch| Request::AddWatch { path: path.to_owned(), recursive: !vacant, watch };
            self.send_watching(request, Listener::Persistent(listener))
        });
        let watch = PersistentWatch { events, removal, _recursive };
        match reply.await {
            // A server that is set to use `WatchManagerOptimized` fails on them with an internal error.
            Err(fault) if fault.is(ErrorKind::Refused) => {
                self.has_persistent_watches.store(false, SeqCst);
                Ok(None)
            }
            answer => answer.map(|_| Some(watch)),
        }
    }
}
