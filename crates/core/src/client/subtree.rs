//! Reads a whole subtree as a stream, in the order that a person would list it.
//!
//! The nodes still to be given wait in one line, in that order. Each step reads the front of the line in
//! bulk, and puts the children that it finds right behind their parents. So the requests are as large as
//! in a walk by levels, and only the front of the line is ever in memory with its data.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable};
use futures_util::stream;

use super::{AnySession, Attempts, Client, Scope, read_all};
use crate::session::{Answer, Connection, Fault, PendingReply, Priority};
use crate::transport::{Read, Request, Response};
use crate::types::{Acl, Error, ErrorKind, Result, Stat, Updates, path};

const OPERATION: &str = "read";
const MOST_NODES_A_STEP: usize = 16_384;
const MOST_BYTES_A_STEP: usize = 16 << 20;

impl<S: Scope> Client<S> {
    /// Reads a node and all below it, in few requests and without delaying the client's locks.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// client.create("/config/colour", "red").with_parents().await?;
    ///
    /// let (mut nodes, mut bytes) = (client.subtree("/config").nodes(), 0);
    /// while let Some(node) = nodes.next().await {
    ///     bytes += node?.data.len();
    /// }
    /// assert_eq!(bytes, 3);
    /// # Ok(()) }
    /// ```
    pub fn subtree(&self, path: impl AsRef<str>) -> Subtree<S> {
        Subtree {
            client: self.clone(),
            root: path.as_ref().to_owned(),
            max_depth: usize::MAX,
            with_acls: false,
            settle_limit: Duration::from_secs(30),
        }
    }
}

/// A call of [`Client::subtree`]. Add options, and take its [`nodes`](Self::nodes) or a [`snapshot`](Self::snapshot).
#[derive(Clone, Debug)]
#[must_use = "nothing is read until its nodes are"]
#[doc(alias = "walk", alias = "visitSubTreeDFS", alias = "listSubTreeBFS")]
pub struct Subtree<S = AnySession> {
    pub(crate) client: Client<S>,
    pub(crate) root: String,
    pub(crate) max_depth: usize,
    with_acls: bool,
    pub(crate) settle_limit: Duration,
}

/// One node of a [`Subtree`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubtreeNode {
    /// Its whole path.
    pub path: String,
    /// Its data.
    pub data: Bytes,
    /// Its metadata, from the same read.
    pub stat: Stat,
    /// Its ACL, which is empty without [`Subtree::with_acls`].
    pub acl: Vec<Acl>,
}

impl<S: Scope> Subtree<S> {
    /// Goes only this many levels down. With 0 it reads just the root.
    pub fn max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    /// Reads each node's ACL too. That is slower, since ZooKeeper takes one request for each.
    pub fn with_acls(self) -> Self {
        Self { with_acls: true, ..self }
    }

    /// The nodes, depth first: each comes right before its children, and those in the order of their names.
    ///
    /// It reads only a little ahead of its caller, and after a reconnect goes on where it was. It sees all
    /// that any client had written before it began, but is no [snapshot](Self::snapshot): a node that is created or deleted
    /// meanwhile may or may not come.
    ///
    /// # Errors
    ///
    /// A node that may not be read comes as [`NotAuthorized`](ErrorKind::NotAuthorized) with its
    /// [path](Error::path), and the stream goes on without its children. Any other error is the last item,
    /// such as [`NoNode`](ErrorKind::NoNode) if there is no root.
    pub fn nodes(self) -> Updates<Result<SubtreeNode>> {
        let next = |mut walk: Walk<S>| async { Some((walk.next().await?, walk)) };
        match Walk::new(self) {
            Ok(walk) => Updates::new(stream::unfold(walk, next)),
            Err(error) => Updates::new(stream::iter([Err(error)])),
        }
    }
}

pub(crate) struct Walk<S> {
    options: Subtree<S>,
    line: VecDeque<Waiting>,
    /// How much of the line the next step reads.
    step_size: usize,
    connection: Option<Connection>,
}

struct Waiting {
    /// As the server knows it.
    path: String,
    depth: usize,
    state: State,
}

/// The node is boxed since a line can be a million names long.
enum State {
    Unread,
    Read { node: Box<SubtreeNode>, needs_acl: bool, needs_listing: bool },
    Refused(Error),
}

impl<S: Scope> Walk<S> {
    pub(crate) fn new(options: Subtree<S>) -> Result<Self> {
        let path = options.client.config().resolve(OPERATION, &options.root)?;
        let line = [Waiting { path, depth: 0, state: State::Unread }].into();
        Ok(Self { options, line, step_size: MOST_NODES_A_STEP, connection: None })
    }

    /// For a walk that has ended: goes on with just these nodes, and none below them.
    pub(crate) fn revisit<'a>(&mut self, paths: impl Iterator<Item = &'a str>) {
        let Subtree { client, root, max_depth, .. } = &mut self.options;
        *max_depth = 0;
        self.line.extend(paths.map(|path| Waiting {
            path: client.config().absolute(path),
            depth: usize::from(path != root),
            state: State::Unread,
        }));
    }

    pub(crate) async fn next(&mut self) -> Option<Result<SubtreeNode>> {
        loop {
            let first = self.line.pop_front()?;
            let relative = self.options.client.config().relative(&first.path);
            let error = match first.state {
                State::Read { mut node, needs_acl: false, needs_listing: false } => {
                    node.path = relative.to_owned();
                    return Some(Ok(*node));
                }
                State::Refused(gone) if gone.kind() == ErrorKind::NoNode && first.depth > 0 => {
                    continue;
                }
                State::Refused(error) => {
                    let error = error.during(OPERATION, relative);
                    if error.kind() == ErrorKind::NotAuthorized {
                        return Some(Err(error));
                    }
                    error
                }
                _ => {
                    self.line.push_front(first);
                    let Err(error) = Box::pin(self.step()).await else { continue };
                    error
                }
            };
            self.line.clear();
            return Some(Err(error));
        }
    }

    /// What a failed try has read is kept, so that a bad link still makes headway.
    async fn step(&mut self) -> Result<()> {
        let (client, root) = (self.options.client.clone(), self.options.root.clone());
        let mut attempts = Attempts::new(&client, OPERATION, &root);
        loop {
            // This fails once the client has closed, or the one session that it may use has ended.
            attempts.connection().await?;
            let answer = self.try_step().await;
            client.watch_session().note_delivery();
            match answer {
                Ok(()) => return Ok(()),
                Err(fault) => attempts.absorb(fault).await?,
            }
        }
    }

    async fn try_step(&mut self) -> Answer<()> {
        let connection = match self.connection.take().filter(|connection| connection.is_up()) {
            Some(connection) => connection,
            None => self.options.client.bulk_connection().await?,
        };
        let count = self.step_size.min(self.line.len());
        let acls = self.ask_for_acls(&connection, count);
        self.read_data(&connection, count).await?;
        self.take_acls(acls).await?;
        self.list(&connection, count).await?;
        self.connection = Some(connection);
        Ok(())
    }

    async fn read_data(&mut self, connection: &Connection, count: usize) -> Answer<()> {
        let unread = self.line.iter().take(count).filter(|it| matches!(it.state, State::Unread));
        let paths: Vec<_> = unread.map(|it| it.path.clone()).collect();
        let (mut replies, mut bytes) = (HashMap::with_capacity(paths.len()), 0);
        // Sizes are unknown until read, so a step that turns out too large is cut short.
        let (stop, stopped) = AbortHandle::new_pair();
        let note = |path, reply: Result<Response>| {
            bytes += reply.as_ref().map_or(0, Response::size);
            replies.insert(path, reply);
            if bytes > MOST_BYTES_A_STEP {
                stop.abort();
            }
        };
        let reading = read_all(self.options.client.config(), connection, Read::Data, paths, note);
        let answer = Abortable::new(reading, stopped).await.unwrap_or(Ok(()));
        if let Some(fitting) = (MOST_BYTES_A_STEP / 2 * replies.len()).checked_div(bytes) {
            self.step_size = fitting.clamp(1, MOST_NODES_A_STEP);
        }
        for waiting in self.line.iter_mut().take(count) {
            waiting.state = match replies.remove(&waiting.path) {
                None => continue,
                Some(Ok(Response::Node(node))) => State::Read {
                    needs_acl: self.options.with_acls,
                    needs_listing: node.stat.num_children > 0
                        && waiting.depth < self.options.max_depth,
                    node: Box::new(SubtreeNode {
                        path: String::new(),
                        data: node.value,
                        stat: node.stat,
                        acl: Vec::new(),
                    }),
                },
                Some(other) => refused(other),
            };
        }
        answer
    }

    /// The requests travel with those for the data. Each comes with its node's place in the line.
    fn ask_for_acls(&self, connection: &Connection, count: usize) -> Vec<(usize, PendingReply)> {
        let needs_acl = |state: &State| match state {
            State::Unread => self.options.with_acls,
            State::Read { needs_acl, .. } => *needs_acl,
            State::Refused(_) => false,
        };
        let ask = |path: &String| connection.send(Priority::Normal, Request::GetAcl(path.clone()));
        let front = self.line.iter().take(count).enumerate();
        front.filter(|(_, it)| needs_acl(&it.state)).map(|(at, it)| (at, ask(&it.path))).collect()
    }

    async fn take_acls(&mut self, asked: Vec<(usize, PendingReply)>) -> Answer<()> {
        for (at, reply) in asked {
            match (reply.await, &mut self.line[at].state) {
                (_, State::Unread | State::Refused(_)) => {}
                (Ok(Response::Acl(acl)), State::Read { node, needs_acl, .. }) => {
                    (node.acl, *needs_acl) = (acl.value, false);
                }
                (Ok(other), state) => *state = refused(Ok(other)),
                (Err(Fault::Refused(error)), state) => *state = refused(Err(error)),
                (Err(fault), _) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Lists only the parents whose children the next step can reach.
    async fn list(&mut self, connection: &Connection, count: usize) -> Answer<()> {
        let (mut parents, mut reach) = (Vec::new(), 0);
        for waiting in self.line.iter().take(count) {
            if let State::Read { node, needs_listing: true, .. } = &waiting.state {
                parents.push(waiting.path.clone());
                reach += node.stat.num_children.unsigned_abs() as usize;
            }
            reach += 1;
            if reach >= self.step_size {
                break;
            }
        }
        if parents.is_empty() {
            return Ok(());
        }
        let (config, mut replies) = (self.options.client.config(), HashMap::new());
        let note = |path, reply| drop(replies.insert(path, reply));
        let answer = read_all(config, connection, Read::Children, parents, note).await;
        for mut waiting in self.line.drain(..count).rev().collect::<Vec<_>>() {
            match (replies.remove(&waiting.path), &mut waiting.state) {
                (None, _) => {}
                (Some(Ok(Response::Names(names))), State::Read { needs_listing, .. }) => {
                    *needs_listing = false;
                    for name in names.into_iter().rev() {
                        let (path, depth) = (path::join(&waiting.path, &name), waiting.depth + 1);
                        self.line.push_front(Waiting { path, depth, state: State::Unread });
                    }
                }
                (Some(other), state) => *state = refused(other),
            }
            self.line.push_front(waiting);
        }
        answer
    }
}

fn refused(reply: Result<Response>) -> State {
    State::Refused(reply.err().unwrap_or_else(|| {
        Error::new(ErrorKind::Refused, "", "").because("its reply does not fit the request")
    }))
}
