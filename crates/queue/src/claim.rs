//! Claims an item: creates `<lock path>/<item's name>` as Curator does, which keeps other consumers out. It
//! does not write to the item.
//!
//! The next holder's claim has the same path, so a claim alone cannot fence an ack. Its transaction does more:
//!
//! - It raises the claim to version 1. One that Java or an earlier release makes stays at 0.
//! - It *opens* the item's note, and so raises that node's version, as every later claim of ours will.
//! - It checks the folder's [stamp](zk_recipes_core::internal::Stamp), under which the item's name means the item that is read.
//!
//! The hold's commits check all three. A note goes only with its item. A failure closes it and a release restores it, so
//! one that is open when the next consumer comes shows a delivery that got no answer.

use std::error::Error as _;

use futures_util::future::{OptionFuture, join};
use zk_recipes_core::internal::Unexpanded;
use zk_recipes_core::recipe::{self, HoldOptions, Instant, OwnedNode, Scope, Session, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Node, Result, Transaction};

use crate::backlog::ItemState;
use crate::engine::Pick;
use crate::frame::{Contents, Note};
use crate::layout::{Layout, wall_millis};

/// How long a handle passes over an item that it may not or cannot handle, so as to get to the others.
const PASS_OVER_MILLIS: i64 = 60_000;

/// An item that this process holds. Dropping it leaves the note open.
pub(crate) struct Claim {
    /// Before `pick`, so that the release has begun when the item is offered again.
    pub(crate) guard: Guard,
    pub(crate) pick: Pick,
    pub(crate) contents: Contents,
    pub(crate) since: Instant,
    /// Makes the note say what it did before.
    undo: Transaction,
}

impl Claim {
    /// Gives `None` if the item cannot be had now.
    pub(crate) async fn make(session: Session, mut pick: Pick) -> Result<Option<Self>> {
        let error = match claim(&session, &pick).await {
            Ok(Ok((guard, contents, undo))) => {
                pick.claimed_on = Some(session);
                let since = recipe::now(&pick.engine.client);
                return Ok(Some(Self { guard, pick, contents, since, undo }));
            }
            Ok(Err(state)) => {
                pick.state = state;
                return Ok(None);
            }
            Err(error) => error,
        };
        match (error.kind(), error.path() == pick.paths()[0]) {
            (ErrorKind::Conflict, _) => pick.state = ItemState::Taken,
            (ErrorKind::NoNode, true) => pick.state = ItemState::Missing,
            (ErrorKind::BadVersion, true) | (ErrorKind::NodeExists, _) => {}
            (ErrorKind::BadVersion | ErrorKind::NoNode | ErrorKind::OutcomeUnknown, _) => {
                pick.stamp.outdate()
            }
            (ErrorKind::TooLarge | ErrorKind::NotAuthorized, _) => {
                pick.state = ItemState::FreeAt(wall_millis(session.client()) + PASS_OVER_MILLIS);
                return Err(error);
            }
            _ => return Err(error),
        }
        Ok(None)
    }

    /// Gives the item back, without counting this delivery.
    pub(crate) async fn release(self) -> Result<()> {
        let Self { guard, mut pick, undo, .. } = self;
        if !guard.is_held() {
            // The claim may outlast the lease, and then the count can still be undone.
            _ = guard.session().client().commit(undo).await;
            return guard.release().await;
        }
        guard.commit_and_release(undo).await?;
        if let Some(session) = pick.claimed_on.take() {
            pick.engine.wake_java_consumers(&session).await;
        }
        Ok(())
    }
}

type Won = (Guard, Contents, Transaction);

async fn claim(session: &Session, pick: &Pick) -> Result<Result<Won, ItemState>> {
    let (client, settings, [item, claim, note]) =
        (session.client(), &pick.engine.settings, &pick.paths());
    // Most items are new, at version 0 and with no note. The first try assumes that, and travels with the read.
    let first = OptionFuture::from((!pick.has_note).then(|| create(session, pick, 0, None)));
    let (first, mut contents) = join(first, read_item(client, item, settings.layout)).await;
    let is_not_new =
        |it: &Error| matches!(it.kind(), ErrorKind::BadVersion | ErrorKind::NodeExists);
    let (mut version, mut before) = (0, Note::blank());
    let made = match first {
        Some(made) if !made.as_ref().is_err_and(is_not_new) => made?,
        _ => {
            let contents = contents.as_mut().map_err(|error| error.clone())?;
            let (old, now) = (read_note(client, note, contents).await?, wall_millis(client));
            if let Some(due) = contents.due(now, settings.longest_pause).filter(|it| *it > now) {
                return Ok(Err(ItemState::FreeAt(due)));
            }
            let open = old.as_ref().map(|old| (old.stat.version, contents.open_note()));
            version = open.as_ref().map_or(0, |(version, _)| version.wrapping_add(1));
            before = old.filter(|old| contents.owns(old)).map_or(before, |old| old.value.into());
            create(session, pick, contents.node.stat.version, open).await?
        }
    };
    let Some(mut node) = made else { return Ok(Err(ItemState::Taken)) };
    if contents.is_err() {
        // After a lost reply the read may have come before the claim, and from a server that lagged.
        contents = read_item(client, item, settings.layout).await;
    }
    let undo = pick.stamp.check().check_version(claim, 1).set_if_version(note, before, version);
    let contents = node.prepare_hold().await.and(contents);
    if contents.is_err() {
        // A consumer that cannot hold items must not use up their tries.
        _ = client.commit(undo.clone().idempotent()).await;
    }
    let options = HoldOptions::new("queue").fenced_by(claim, 1).fenced_by(note, version);
    let (contents, guard) = (contents?, Guard::confirm([node], pick.stamp.fence(options)).await?);
    Ok(Ok((guard, contents, undo.idempotent())))
}

/// Claims the item at `version`. If it has a note, `open` has that node's version and the data to open it with.
async fn create(
    session: &Session,
    pick: &Pick,
    version: i32,
    open: Option<(i32, Vec<u8>)>,
) -> Result<Option<OwnedNode>> {
    let (client, [item, claim, note]) = (session.client(), &pick.paths());
    let send = async |identity: &str| {
        let steps = pick.stamp.check().check_version(item, version).set(claim, identity);
        let steps = open
            .iter()
            .fold(steps, |steps, (version, data)| steps.set_if_version(note, data, *version));
        if session.can_create_in_transactions().await? {
            let steps = if open.is_none() { steps.create(note, "") } else { steps };
            return session.try_claim_with(claim, identity, steps).await;
        }
        let Some(node) = session.try_claim(claim, identity).await? else { return Ok(None) };
        client.commit(steps).await?;
        if open.is_none() {
            client.create(note, "").await?;
        }
        Ok(Some(node))
    };
    match send(client.identity()).await {
        // A full quota of bytes still has room for empty nodes.
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => send("").await,
        sent => sent,
    }
}

pub(crate) async fn read_item(
    client: &Client<impl Scope>,
    path: &str,
    layout: Layout,
) -> Result<Contents> {
    client.get(path).await.map(|node| Contents::of(node, layout)).or_else(|error| {
        let damaged = error.source().and_then(|source| source.downcast_ref::<Unexpanded>());
        damaged.map(|it| Contents::flawed(it.0.clone(), "its gzip is damaged")).ok_or(error)
    })
}

/// Gives the node of an item's note, and takes what it says into `contents`.
pub(crate) async fn read_note(
    client: &Client<impl Scope>,
    path: &str,
    contents: &mut Contents,
) -> Result<Option<Node>> {
    let node = unless(ErrorKind::NoNode, client.get(path).await)?;
    node.iter().for_each(|node| contents.add_note(node));
    Ok(node)
}
