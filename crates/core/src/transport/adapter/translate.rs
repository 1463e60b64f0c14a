//! Turns each request into the library's call for it, and the library's values into ours.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use zookeeper_client as zk;

use crate::transport::{ErrorCode, EventKind, Read, Refusal, Request, Response, WatchId, Write};
use crate::types::{Acl, AuthId, CreateMode, Node, Outcome, Permission, Stat};

pub(super) type Events = BoxStream<'static, (WatchId, EventKind, String)>;

/// A response with the events of the watch that its request set, or a refusal, or `Err(None)` if the
/// connection ended first.
pub(super) type Reply = Result<(Response, Option<Events>), Option<Refusal>>;

const PERMISSIONS: [(Permission, zk::Permission); 5] = [
    (Permission::READ, zk::Permission::READ),
    (Permission::WRITE, zk::Permission::WRITE),
    (Permission::CREATE, zk::Permission::CREATE),
    (Permission::DELETE, zk::Permission::DELETE),
    (Permission::ADMIN, zk::Permission::ADMIN),
];

pub(super) fn send(client: Arc<zk::Client>, request: Request) -> BoxFuture<'static, Reply> {
    // Each call is boxed by itself, since one future for all of them would be as large as the largest.
    macro_rules! call {
        ($body:expr) => {
            async move { Ok($body) }
                .map(|reply: Result<_, zk::Error>| reply.map_err(refusal))
                .boxed()
        };
    }
    match request {
        Request::Get(path, None) => call!({
            let (data, found) = client.get_data(&path).await?;
            (node(data, found), None)
        }),
        Request::Get(path, Some(id)) => call!({
            let (data, found, watcher) = client.get_and_watch_data(&path).await?;
            (node(data, found), Some(one_event(id, watcher)))
        }),
        Request::Exists(path, None) => {
            call!((Response::Stat(client.check_stat(&path).await?.map(stat)), None))
        }
        Request::Exists(path, Some(id)) => call!({
            let (found, watcher) = client.check_and_watch_stat(&path).await?;
            (Response::Stat(found.map(stat)), Some(one_event(id, watcher)))
        }),
        Request::Children(path, None) => {
            call!((Response::Names(client.list_children(&path).await?), None))
        }
        Request::Children(path, Some(id)) => call!({
            let (names, watcher) = client.list_and_watch_children(&path).await?;
            (Response::Names(names), Some(one_event(id, watcher)))
        }),
        Request::GetAcl(path) => call!({
            let (acl, found) = client.get_acl(&path).await?;
            (
                Response::Acl(Node { value: acl.iter().map(our_acl).collect(), stat: stat(found) }),
                None,
            )
        }),
        Request::CountDescendants(path) => {
            call!((Response::Count(client.count_descendants_number(&path).await?), None))
        }
        Request::WhoAmI => call!({
            let users = client.list_auth_users().await?;
            let identity = |user: &zk::AuthUser| AuthId::new(user.scheme(), user.user());
            (Response::Identities(users.iter().map(identity).collect()), None)
        }),
        Request::MultiRead(read, paths) => call!((multi_read(&client, read, &paths).await?, None)),
        Request::Ephemerals => call!((Response::Names(client.list_ephemerals("/").await?), None)),
        Request::AddWatch { path, recursive, watch } => call!({
            let mode = match recursive {
                true => zk::AddWatchMode::PersistentRecursive,
                false => zk::AddWatchMode::Persistent,
            };
            (Response::Done, Some(all_events(watch, client.watch(&path, mode).await?)))
        }),
        Request::Sync => call!((client.sync("/").await.map(|()| Response::Done)?, None)),
        Request::Write(Write::Create { path, data, mode, acl }) => call!({
            let acl = their_acl(&acl);
            let (made, number) = client.create(&path, &data, &create_options(mode, &acl)).await?;
            let path = if mode.is_sequential() { format!("{path}{number}") } else { path };
            (Response::Created(path, (!made.is_invalid()).then(|| stat(made))), None)
        }),
        Request::Write(Write::Set { path, data, version }) => {
            call!((Response::Stat(Some(stat(client.set_data(&path, &data, version).await?))), None))
        }
        Request::Write(Write::Delete { path, version }) => {
            call!((client.delete(&path, version).await.map(|()| Response::Done)?, None))
        }
        Request::SetAcl(path, acl, version) => call!({
            let changed = client.set_acl(&path, &their_acl(&acl), version).await?;
            (Response::Stat(Some(stat(changed))), None)
        }),
        Request::Multi(writes) => async move { Ok((multi(&client, &writes).await?, None)) }.boxed(),
        // A check exists only inside a transaction, and the connection itself closes the session.
        Request::Write(Write::Check { .. }) | Request::CloseSession => {
            std::future::ready(Err(Some(ErrorCode::BAD_ARGUMENTS.into()))).boxed()
        }
    }
}

async fn multi_read(
    client: &zk::Client,
    read: Read,
    paths: &[String],
) -> Result<Response, zk::Error> {
    let mut request = client.new_multi_reader();
    paths.iter().try_for_each(|path| match read {
        Read::Data => request.add_get_data(path),
        Read::Children => request.add_get_children(path),
    })?;
    let answer = |result| match result {
        zk::MultiReadResult::Data { data, stat } => Ok(node(data, stat)),
        zk::MultiReadResult::Children { children } => Ok(Response::Names(children)),
        zk::MultiReadResult::Error { err } => Err(code(&err).unwrap_or(ErrorCode::CONNECTION_LOSS)),
        _ => Err(ErrorCode::MARSHALLING_ERROR),
    };
    Ok(Response::Reads(request.commit().await?.into_iter().map(answer).collect()))
}

async fn multi(client: &zk::Client, writes: &[Write]) -> Result<Response, Option<Refusal>> {
    let at_step =
        |step, error| refusal(error).map(|refusal| Refusal { step: Some(step), ..refusal });
    let mut request = client.new_multi_writer();
    for (step, write) in writes.iter().enumerate() {
        let added = match write {
            Write::Check { path, version } => {
                request.add_check_version(path, version.unwrap_or(-1))
            }
            Write::Set { path, data, version } => request.add_set_data(path, data, *version),
            Write::Delete { path, version } => request.add_delete(path, *version),
            Write::Create { path, data, mode, acl } => {
                request.add_create(path, data, &create_options(*mode, &their_acl(acl)))
            }
        };
        added.map_err(|error| at_step(step, error))?;
    }
    let results = request.commit().await.map_err(|error| match error {
        zk::MultiWriteError::RequestFailed { source } => refusal(source),
        zk::MultiWriteError::OperationFailed { index, source } => at_step(index, source),
    })?;
    let outcome = |result| match result {
        zk::MultiWriteResult::Create { path, .. } => Outcome::Created(path),
        zk::MultiWriteResult::SetData { stat: changed } => Outcome::Set(stat(changed)),
        zk::MultiWriteResult::Delete => Outcome::Deleted,
        _ => Outcome::Checked,
    };
    Ok(Response::Outcomes(results.into_iter().map(outcome).collect()))
}

fn one_event(id: WatchId, watcher: zk::OneshotWatcher) -> Events {
    let fired = watcher.changed().map(move |fired| event(id, fired));
    fired.into_stream().filter_map(std::future::ready).boxed()
}

/// It ends at the first event about the session, after which the watcher may not be polled.
fn all_events(id: WatchId, watcher: zk::PersistentWatcher) -> Events {
    let next = move |mut watcher: zk::PersistentWatcher| async move {
        Some((event(id, watcher.changed().await)?, watcher))
    };
    stream::unfold(watcher, next).boxed()
}

fn event(id: WatchId, event: zk::WatchedEvent) -> Option<(WatchId, EventKind, String)> {
    let kind = match event.event_type {
        zk::EventType::NodeCreated => EventKind::Created,
        zk::EventType::NodeDataChanged => EventKind::Changed,
        zk::EventType::NodeDeleted => EventKind::Deleted,
        zk::EventType::NodeChildrenChanged => EventKind::ChildrenChanged,
        zk::EventType::Session => return None,
    };
    Some((id, kind, event.path))
}

fn refusal(error: zk::Error) -> Option<Refusal> {
    code(&error).map(Refusal::from)
}

/// The code that the server sent, or `None` if the error is no answer from it.
fn code(error: &zk::Error) -> Option<ErrorCode> {
    Some(match error {
        zk::Error::MarshallingError => ErrorCode::MARSHALLING_ERROR,
        zk::Error::Unimplemented => ErrorCode::UNIMPLEMENTED,
        zk::Error::BadArguments(_) => ErrorCode::BAD_ARGUMENTS,
        zk::Error::NoNode => ErrorCode::NO_NODE,
        zk::Error::NoAuth => ErrorCode::NO_AUTH,
        zk::Error::BadVersion => ErrorCode::BAD_VERSION,
        zk::Error::NoChildrenForEphemerals => ErrorCode::NO_CHILDREN_FOR_EPHEMERALS,
        zk::Error::NodeExists => ErrorCode::NODE_EXISTS,
        zk::Error::NotEmpty => ErrorCode::NOT_EMPTY,
        zk::Error::InvalidAcl => ErrorCode::INVALID_ACL,
        zk::Error::NotReadOnly => ErrorCode::NOT_READ_ONLY,
        zk::Error::QuotaExceeded => ErrorCode::QUOTA_EXCEEDED,
        zk::Error::Throttled => ErrorCode::THROTTLED,
        zk::Error::UnexpectedErrorCode(code) => ErrorCode(*code),
        _ => return None,
    })
}

fn create_options(mode: CreateMode, acl: &[zk::Acl]) -> zk::CreateOptions<'_> {
    let options = match mode {
        CreateMode::Persistent | CreateMode::Ttl(_) => zk::CreateMode::Persistent,
        CreateMode::PersistentSequential | CreateMode::TtlSequential(_) => {
            zk::CreateMode::PersistentSequential
        }
        CreateMode::Ephemeral => zk::CreateMode::Ephemeral,
        CreateMode::EphemeralSequential => zk::CreateMode::EphemeralSequential,
        CreateMode::Container => zk::CreateMode::Container,
    }
    .with_acls(acl.into());
    mode.ttl().into_iter().fold(options, zk::CreateOptions::with_ttl)
}

fn their_acl(acl: &[Acl]) -> Vec<zk::Acl> {
    let entry = |entry: &Acl| {
        let held = PERMISSIONS.iter().filter(|(ours, _)| entry.permission().has(*ours));
        let permission = held.fold(zk::Permission::NONE, |all, (_, theirs)| all | *theirs);
        zk::Acl::new(permission, zk::AuthId::new(entry.scheme(), entry.id()))
    };
    acl.iter().map(entry).collect()
}

fn our_acl(entry: &zk::Acl) -> Acl {
    let held = PERMISSIONS.iter().filter(|(_, theirs)| entry.permission().has(*theirs));
    let permission = held.fold(Permission::NONE, |all, (ours, _)| all | *ours);
    Acl::new(permission, AuthId::new(entry.scheme(), entry.id()))
}

fn node(data: Vec<u8>, found: zk::Stat) -> Response {
    // The library's buffer also held the request and the stat, which a cache should not keep.
    Response::Node(Node { value: data.into_boxed_slice().into(), stat: stat(found) })
}

fn stat(stat: zk::Stat) -> Stat {
    Stat {
        czxid: stat.czxid,
        mzxid: stat.mzxid,
        pzxid: stat.pzxid,
        ctime: stat.ctime,
        mtime: stat.mtime,
        version: stat.version,
        cversion: stat.cversion,
        aversion: stat.aversion,
        ephemeral_owner: stat.ephemeral_owner,
        data_length: stat.data_length,
        num_children: stat.num_children,
    }
}
