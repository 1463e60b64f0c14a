//! Makes one node, and finds out what became of a create whose reply was lost. Every create goes through here.
//!
//! A create is *unsent*, then *in flight*, and then *made*, or unsent again if it is refused. If its connection
//! ends under it, it is *in doubt*. A new connection starts with a write, behind which the leader has applied or
//! refused all of the old one's. So one look on it ends the doubt, provided that the node has a [`Mark`] by
//! which it can be told from others. The exception is a request that [may yet arrive], which its owner has to
//! look out for, and which leaves any other caller with an unknown outcome.
//!
//! All of that state is in a [`Creation`], and none in its futures. So when a future is dropped, whoever has the
//! `Creation` can still [settle](Creation::settle) it, and remove the node.
//!
//! [may yet arrive]: crate::session::SessionState::may_have_late_writes

use bytes::Bytes;
use futures_util::future::join_all;

use super::new_node::is_below_namespace;
use super::{Attempts, Config, NewNode, Parents, reap_stand_ins};
use crate::session::{Answer, Connection, Fault, PendingReply, Priority};
use crate::transport::{Request, Response, ServerVersion, Write};
use crate::types::{CreateMode, Error, ErrorKind, Node, Outcome, Result, SessionId, Stat, path};

/// How often a parent may vanish again before the create gives up.
const PARENT_ROUNDS: usize = 100;

/// How a node can be told from those that others have made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mark {
    /// It cannot, so its create is never sent twice.
    None,
    /// By a UUID at the start of its name.
    Name,
    /// By its session. The caller keeps that session's other tasks away from the path.
    Owner,
    /// By its session, its data and the start of its numbered name, and by having no claim on it yet. The caller keeps
    /// that session's other tasks from making such a node meanwhile.
    Unclaimed,
    /// By its data, which the caller has said is enough.
    Data,
}

enum State {
    Unsent,
    InFlight(PendingReply, SessionId),
    InDoubt(SessionId),
    Made(Made),
}

#[derive(Clone, Debug)]
pub(crate) struct Made {
    pub(crate) path: String,
    /// Unless the server has not said.
    pub(crate) czxid: Option<i64>,
}

/// What has been done for the node's parent.
#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Untouched,
    Sent,
    Made,
}

pub(crate) struct Creation {
    /// As the caller gave it, without a UUID.
    plain: NewNode,
    node: NewNode,
    mark: Mark,
    /// The whole transaction, if the create is the first step of one.
    steps: Vec<Write>,
    state: State,
    parent: Parent,
    /// The node's first stat, if it went alone and the server has given that.
    pub(super) stat: Option<Box<Stat>>,
    /// A create that is merged with others gives no stat.
    pub(super) goes_alone: bool,
}

impl Creation {
    pub(crate) fn new(config: &Config, plain: NewNode, mark: Mark) -> Result<Self> {
        if mark == Mark::Name
            && !is_below_namespace(config, &plain.path)
            && !plain.mode.is_sequential()
        {
            let cause = "the root cannot be given another name";
            return Err(Error::new(ErrorKind::InvalidInput, "create", "/").because(cause));
        }
        let node = if mark == Mark::Name { plain.protected(config) } else { plain.clone() };
        node.check_size(config)?;
        Ok(Self {
            plain,
            node,
            mark,
            steps: Vec::new(),
            state: State::Unsent,
            parent: Parent::Untouched,
            stat: None,
            goes_alone: false,
        })
    }

    /// Sends these `steps` in place of the create, which must be the first of them.
    pub(crate) fn in_transaction(self, steps: Vec<Write>) -> Self {
        Self { steps, ..self }
    }

    pub(crate) fn node(&self) -> &NewNode {
        &self.node
    }

    pub(crate) fn mark(&self) -> Mark {
        self.mark
    }

    /// Tries until the node is made, or gives `None` if another is in the way.
    ///
    /// The node's `owner`, if it has one, is told of each create that may yet arrive. With an
    /// owner no outcome is unknown, since it removes whatever is made.
    pub(crate) async fn run(
        &mut self,
        config: &Config,
        attempts: &mut Attempts<'_>,
        owner: Option<&(dyn Fn(&NewNode) + Sync)>,
    ) -> Result<Option<Made>> {
        let mut has_doubted = false;
        loop {
            let connection = attempts.connection().await?.merging(!self.goes_alone);
            let answer = match self.state {
                State::InDoubt(session) => match self.settle(&connection).await {
                    Ok(None) => {
                        has_doubted = true;
                        self.prepare_repeat(config, attempts, &connection, session, owner)?;
                        continue;
                    }
                    found => found,
                },
                _ => match self.send(config, &connection).await {
                    // What is in the way may be the first try, which has arrived since.
                    Ok(None) if has_doubted => {
                        self.state = State::InDoubt(connection.session.id);
                        self.settle(&connection).await
                    }
                    made => made,
                },
            };
            match answer {
                Ok(made) => return Ok(made),
                Err(fault) if owner.is_some() => attempts.absorb(fault).await?,
                Err(fault) => attempts.absorb_write(fault, self.mark != Mark::None).await?,
            }
        }
    }

    /// For a create that was sent on `session`, and has made nothing so far.
    fn prepare_repeat(
        &mut self,
        config: &Config,
        attempts: &mut Attempts<'_>,
        connection: &Connection,
        session: SessionId,
        owner: Option<&(dyn Fn(&NewNode) + Sync)>,
    ) -> Result<()> {
        let (is_same_session, may_be_late) =
            (session == connection.session.id, connection.session.may_have_late_writes());
        owner.filter(|_| may_be_late).inspect(|tell| tell(&self.node));
        if self.mark == Mark::Name {
            // Two nodes could come of it, which is harmless only if the first is sure to be removed.
            let is_removed = owner.is_some() || (!is_same_session && self.node.mode.is_ephemeral());
            if !is_removed && !is_same_session {
                return Err(attempts.unknown("its session was lost"));
            } else if !is_removed && may_be_late {
                return Err(attempts.unknown("it may still be on its way from an observer"));
            }
            (self.node, attempts.in_doubt) = (self.plain.protected(config), false);
        }
        Ok(())
    }

    /// Keeps a create that has not left yet from being sent.
    pub(crate) fn withdraw(&self) {
        if let State::InFlight(reply, _) = &self.state {
            reply.withdraw();
        }
    }

    /// Waits for the reply to a create that is in flight, and says whether it is in doubt then.
    pub(crate) async fn land(&mut self) -> bool {
        let _ = self.reply().await;
        matches!(self.state, State::InDoubt(_))
    }

    /// The node, if one has been made. `connection` must be newer than that of a create which is in doubt.
    pub(crate) async fn settle(&mut self, connection: &Connection) -> Answer<Option<Made>> {
        if let State::InDoubt(session) = self.state {
            // An ephemeral node of an earlier session goes with it, and must not be taken for this one's.
            let is_void = self.node.mode.is_ephemeral() && session != connection.session.id;
            let found =
                if is_void { None } else { find(connection, &self.node, self.mark).await? };
            self.state = found.map_or(State::Unsent, State::Made);
        }
        Ok(if let State::Made(made) = &self.state { Some(made.clone()) } else { None })
    }

    /// Makes one try, with any parents that are missing. It gives `None` if another node is in the way.
    pub(crate) async fn send(
        &mut self,
        config: &Config,
        connection: &Connection,
    ) -> Answer<Option<Made>> {
        connection.check_mode(self.node.mode)?;
        connection.check_steps(&self.steps)?;
        let parent = &path::split(&self.node.path).0.to_owned();
        let is_container =
            self.node.parents == Parents::Containers && is_below_namespace(config, parent);
        let (request, seen) = (self.request(), &connection.session.seen_parents);
        let is_likely_absent =
            is_container && self.node.mode.is_ephemeral() && !seen.contains(parent);
        // Both are sent or neither, since a container that never gets a child is never removed.
        let first = is_likely_absent
            .then(|| connection.send_withdrawable(self.node.parent(config, connection, parent)));
        let reply = match &first {
            Some(first) => connection.send_after(first, request),
            None => connection.send_withdrawable(request),
        };
        self.state = State::InFlight(reply, connection.session.id);
        self.await_parents(Vec::from_iter(first)).await;
        let mut answer = self.reply().await;

        // Usually only the parent is missing, so the nodes above it are tried only if that is not enough.
        let mut levels = if is_container && !is_likely_absent { 1 } else { usize::MAX };
        for _ in 0..if self.node.parents == Parents::Required { 0 } else { PARENT_ROUNDS } {
            if !lacks_parent(&answer) {
                break;
            }
            // All of these are sent whatever the caller does, so that no container is left without a child.
            let send = |request| connection.send(Priority::Cleanup, request);
            let nearest = Vec::from_iter(path::ancestors(&self.node.path).rev().take(levels));
            let parents =
                nearest.into_iter().rev().map(|it| send(self.node.parent(config, connection, it)));
            let parents = parents.collect();
            self.state = State::InFlight(send(self.request()), connection.session.id);
            let refusal = self.await_parents(parents).await;
            answer = self.reply().await;
            answer = refusal.filter(|_| lacks_parent(&answer)).map_or(answer, Err);
            levels = usize::MAX;
        }
        if is_container && answer.is_ok() {
            seen.insert(parent);
        }
        answer
    }

    fn request(&self) -> Request {
        if self.steps.is_empty() { self.node.request() } else { Request::Multi(self.steps.clone()) }
    }

    /// Gives the refusal of an ancestor that is missing, which none is above one that exists.
    async fn await_parents(&mut self, replies: Vec<PendingReply>) -> Option<Fault> {
        if !replies.is_empty() && self.parent == Parent::Untouched {
            self.parent = Parent::Sent;
        }
        let answers = join_all(replies).await;
        if answers.last().is_some_and(Result::is_ok) {
            self.parent = Parent::Made;
        }
        let refusals = answers.into_iter().rev().map_while(Result::err);
        refusals
            .take_while(|fault| !fault.is(ErrorKind::NodeExists))
            .find(|fault| !fault.is(ErrorKind::NoNode))
    }

    async fn reply(&mut self) -> Answer<Option<Made>> {
        let State::InFlight(reply, session) = &mut self.state else { return Ok(None) };
        let (answer, session) = (reply.await, *session);
        let made = match answer {
            Ok(Response::Created(path, stat)) => {
                self.stat = stat.filter(|_| self.goes_alone).map(Box::new);
                Made { path, czxid: stat.map(|it| it.czxid) }
            }
            Ok(response) => Made { path: self.node.path.clone(), czxid: zxid_of(&response) },
            Err(fault) => {
                self.state = if matches!(fault, Fault::Interrupted) {
                    State::InDoubt(session)
                } else {
                    State::Unsent
                };
                let is_in_the_way = matches!(&fault, Fault::Refused(error)
                    if error.kind() == ErrorKind::NodeExists && error.failed_step().unwrap_or(0) == 0);
                return if is_in_the_way { Ok(None) } else { Err(fault) };
            }
        };
        self.state = State::Made(made.clone());
        Ok(Some(made))
    }

    /// Whether [`remove_unused_parent`](Self::remove_unused_parent) has anything to do.
    pub(crate) fn may_leave_parent(&self) -> bool {
        self.node.parents == Parents::Containers
            && self.parent != Parent::Untouched
            && !matches!(self.state, State::Made(_))
    }

    /// Sees to it that the containers go which were made for a node that was not, since a server removes only
    /// those that have had a child. If it is not known who made the parent, it may be somebody's empty node. It is
    /// then given a child for an instant, which harms neither kind.
    pub(crate) async fn remove_unused_parent(
        &self,
        config: &Config,
        connection: &Connection,
    ) -> Answer<()> {
        if !self.may_leave_parent() {
            return Ok(());
        } else if connection.version == ServerVersion::V3_4 {
            return reap_stand_ins(connection, &self.node.path).await;
        }
        for parent in
            path::ancestors(&self.node.path).rev().take_while(|it| is_below_namespace(config, it))
        {
            let Some(stat) = connection.exists(parent).await? else { continue };
            if stat.cversion != 0 {
                break;
            } else if self.parent == Parent::Made {
                return connection.delete(parent, None).await;
            }
            let path = path::join(parent, &config.runtime().uuid().to_string());
            let (data, mode, acl) = (Bytes::new(), CreateMode::Persistent, (config.acl)(&path));
            let create = Write::Create { path: path.clone(), data, mode, acl };
            return connection
                .commit(&[create, Write::Delete { path, version: None }])
                .await
                .map(drop);
        }
        Ok(())
    }
}

/// What a create of `node` has made, as far as `mark` tells.
pub(crate) async fn find(
    connection: &Connection,
    node: &NewNode,
    mark: Mark,
) -> Answer<Option<Made>> {
    let (parent, prefix) = path::split(&node.path);
    let candidates = match mark {
        Mark::None => return Ok(None),
        Mark::Owner => return find_own(connection, &node.path).await,
        Mark::Data => vec![node.path.clone()],
        Mark::Name | Mark::Unclaimed => {
            let mut names = connection.children(parent).await.or_else(Fault::unless_absent)?;
            names.retain(|name| name.starts_with(prefix));
            names.sort();
            names.iter().rev().map(|name| path::join(parent, name)).collect()
        }
    };
    let owner = if node.mode.is_ephemeral() { connection.session.id.0 } else { 0 };
    for path in candidates {
        if mark == Mark::Name {
            return Ok(Some(Made { path, czxid: None }));
        } else if mark == Mark::Unclaimed
            && (path.len() != node.path.len() + path::SEQUENCE_DIGITS
                || connection.session.claims.enter_if_vacant(&path).is_none())
        {
            continue;
        }
        match connection.get(&path).await {
            Ok(Node { value, stat })
                if value == node.data && (stat.version, stat.ephemeral_owner) == (0, owner) =>
            {
                return Ok(Some(Made { path, czxid: Some(stat.czxid) }));
            }
            // A neighbour that may not be read is somebody else's.
            Err(fault) if mark == Mark::Unclaimed && fault.is(ErrorKind::NotAuthorized) => {}
            other => other.map(drop).or_else(Fault::unless_absent)?,
        }
    }
    Ok(None)
}

/// The node at `path`, if it is this session's.
pub(crate) async fn find_own(connection: &Connection, path: &str) -> Answer<Option<Made>> {
    let ours =
        connection.exists(path).await?.filter(|it| it.ephemeral_owner == connection.session.id.0);
    Ok(ours.map(|stat| Made { path: path.to_owned(), czxid: Some(stat.czxid) }))
}

/// A create in a transaction gives no stat, but all of its steps have one zxid.
fn zxid_of(response: &Response) -> Option<i64> {
    let Response::Outcomes(outcomes) = response else { return None };
    outcomes.iter().find_map(|it| if let Outcome::Set(stat) = it { Some(stat.mzxid) } else { None })
}

fn lacks_parent<T>(answer: &Answer<T>) -> bool {
    answer.as_ref().is_err_and(|fault| fault.is(ErrorKind::NoNode))
}
