//! What the servers do for a bare connection. The real client's heartbeats and checks would hide it.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use zk_recipes_core::transport::{
    ConnectError, ConnectOptions, Endpoint, ErrorCode, EventKind, Host, Incoming, Request,
    Response, ServerVersion, SessionGrant, WatchId, Write,
};
use zk_recipes_core::{Acl, AuthId, CreateMode, Permission};

use super::*;
use crate::SimulationBuilder;

const TIMEOUT: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_millis(5);
/// The first election goes to the highest id.
const LEADER: usize = 2;
const DONE: Incoming = Incoming::Reply(Ok(Response::Done));

fn world(version: Version) -> World {
    World::new(SimulationBuilder::default().version(version).0)
}

fn create(path: &str) -> Request {
    let acl = vec![Acl::new(Permission::ALL, AuthId::anyone())];
    let (path, data, mode) = (path.into(), "".into(), CreateMode::Persistent);
    Request::Write(Write::Create { path, data, mode, acl })
}

impl World {
    fn wait(&mut self, time: Duration) {
        self.run_until(self.now + time);
    }

    fn connect(&mut self, server: usize, id: Option<i64>) -> Result<(SocketId, i64), ConnectError> {
        let host = Host { name: server_name(server), port: 2181 };
        let grant =
            id.map(|id| SessionGrant { id: id.into(), timeout: TIMEOUT, secret: Arc::new(()) });
        let options = ConnectOptions {
            endpoint: &Endpoint { host, address: None },
            session: grant.as_ref(),
            session_timeout: TIMEOUT,
            silence_limit: TIMEOUT / 4,
            credentials: &[],
            version: ServerVersion::V3_4,
        };
        let process = self.add_process("bare".into());
        let socket = self.dial(process, server, &options);
        self.wait(MOMENT);
        match self.poll_grant(socket, &Context::from_waker(Waker::noop())) {
            Poll::Ready(grant) => grant.map(|(id, _)| (socket, id)),
            Poll::Pending => Err(ConnectError::Failed),
        }
    }

    /// What has come in after a moment.
    fn receive(&mut self, socket: SocketId) -> Vec<Incoming> {
        self.wait(MOMENT);
        let next = || match self.poll_incoming(socket, &Context::from_waker(Waker::noop())) {
            Poll::Ready(next) => next,
            Poll::Pending => None,
        };
        std::iter::from_fn(next).collect()
    }

    fn ask(&mut self, socket: SocketId, request: Request) -> Vec<Incoming> {
        self.send_request(socket, request);
        self.receive(socket)
    }

    fn has_ended(&mut self, socket: SocketId) -> bool {
        self.poll_incoming(socket, &Context::from_waker(Waker::noop())) == Poll::Ready(None)
    }

    fn between(&mut self, from: usize, to: usize, fault: LinkFault) {
        self.strike(&[(Address::Server(from), Address::Server(to))], fault);
    }
}

/// A lease of half the timeout after the last acknowledged write would outlast this session.
#[test]
fn a_forwarded_write_does_not_extend_its_session() {
    let mut world = world(Version::V3_9);
    let (socket, session) = world.connect(0, None).unwrap();
    world.wait(Duration::from_secs(2));
    world.between(LEADER, 0, LinkFault::Stall);
    world.wait(Duration::from_secs(8));

    let sent = world.now;
    assert_eq!(world.ask(socket, create("/lock")), []);
    world.between(0, LEADER, LinkFault::Stall);
    world.between(LEADER, 0, LinkFault::Release);
    assert!(matches!(world.receive(socket)[..], [Incoming::Reply(Ok(_))]));
    world.between(LEADER, 0, LinkFault::Stall);

    world.run_until(sent + Duration::from_millis(4_100));
    assert!(!world.committed.tree.data.sessions.contains_key(&session));
    assert!(!world.has_ended(socket), "the client has no way to know");
}

#[test]
fn a_deposed_leader_answers_a_sync_and_an_isolated_follower_does_not() {
    let mut world = world(Version::V3_9);
    let [(leader, _), (follower, _)] =
        [LEADER, 0].map(|server| world.connect(server, None).unwrap());
    world.between(0, LEADER, LinkFault::Stall);
    world.between(1, LEADER, LinkFault::Stall);
    assert_eq!(world.ask(follower, Request::Sync), []);

    world.desert(LEADER);
    world.wait(Duration::from_secs(1));
    assert_eq!(world.leader(), Some(1));
    assert_eq!(world.ask(leader, Request::Sync), [DONE]);
    assert_eq!(world.ask(leader, create("/absent/child")), []);
}

#[test]
fn a_session_that_has_moved_cannot_write_on_its_old_connection() {
    let mut world = world(Version::V3_9);
    let (old, session) = world.connect(0, None).unwrap();
    let (new, _) = world.connect(1, Some(session)).unwrap();
    assert_eq!(world.ask(old, Request::Sync), [DONE]);
    assert_eq!(world.ask(old, create("/late")), []);
    assert!(world.has_ended(old) && world.committed.tree.get("/late").is_none());

    assert_eq!(world.ask(new, Request::CloseSession), [DONE]);
    assert_eq!(world.connect(0, Some(session)), Err(ConnectError::SessionExpired));
}

#[test]
fn before_3_9_a_one_shot_watch_replaces_a_recursive_one() {
    for (version, is_kept) in [(Version::V3_8, false), (Version::V3_9, true)] {
        let mut world = world(version);
        let (socket, _) = world.connect(0, None).unwrap();
        world.ask(
            socket,
            Request::AddWatch { path: "/".into(), recursive: true, watch: WatchId(1) },
        );
        world.ask(socket, Request::Exists("/".into(), Some(WatchId(2))));
        let event = Incoming::Event(WatchId(1), EventKind::Created, "/new".into());
        assert_eq!(world.ask(socket, create("/new")).contains(&event), is_kept);
    }
}

#[test]
fn an_old_server_hangs_up_at_a_request_that_it_lacks() {
    let mut world = world(Version::V3_4);
    let (socket, _) = world.connect(0, None).unwrap();
    let refusal = Incoming::Reply(Err(ErrorCode::UNIMPLEMENTED.into()));
    assert_eq!(world.ask(socket, Request::Ephemerals), [refusal]);
    assert!(world.has_ended(socket));
}
