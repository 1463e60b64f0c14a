//! Claims an item: creates `<lock path>/<item's name>` as Curator does, which keeps other consumers out. It
//! does not write to the item.
//!
//! The next holder's claim has the same path, so a claim alone cannot fence an ack. Its transaction does more:
//!
//! - It raises the claim to version 1. One that Java or an earlier release makes stays at 0.
//! - It *opens* the item's note, and so raises that node's version, as every later claim of ours will.
//! - It checks the folder's [`Stamp`], under which the item's name means the item that is read.
//!
//! The hold's commits check all three. A note goes only with its item. A failure closes it and a release restores it, so
//! one that is open when the next consumer comes shows a delivery that got no answer.

use std::error::Error as _;

use futures_util::future::join;
use zk_recipes_core::internal::{Stamp, Unexpanded};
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
    pub(crate) async fn make(
        session: Session,
        mut pick: Pick,
        stamp: Stamp,
    ) -> Result<Option<Self>> {
        let (client, [item, claim, note]) = (session.client(), &pick.paths());
        let read = || read_item(client, item, pick.engine.settings.layout);
        // Most items are new, at version 0 and with no note. The first try assumes that, and travels with the read.
        let (mut made, mut contents) = join(create(&session, &pick, &stamp, 0, None), read()).await;
        let mut old_note = None;
        if let (Err(error), Ok(Some(contents))) = (&made, &mut contents)
            && matches!(error.kind(), ErrorKind::BadVersion | ErrorKind::NodeExists)
        {
            old_note = match read_note(client, note, contents).await {
                Ok(note) => note,
                Err(error) => return pick.note_refusal(&stamp, item, Some(error)),
            };
            let now = wall_millis(client);
            if let Some(due) =
                contents.due(now, pick.engine.settings.longest_pause).filter(|due| *due > now)
            {
                pick.state = ItemState::FreeAt(due);
                return Ok(None);
            }
            let open = old_note.as_ref().map(|old| (old.stat.version, contents.open_note()));
            made = create(&session, &pick, &stamp, contents.node.stat.version, open).await;
        }
        let mut node = match made {
            Ok(Some(node)) => node,
            refused => return pick.note_refusal(&stamp, item, contents.and(refused).err()),
        };
        if let Ok(None) = contents {
            // After a lost reply the read may have come before the claim, and from a server that lagged.
            contents = read().await;
        }

        let version = old_note.as_ref().map_or(0, |old| old.stat.version.wrapping_add(1));
        let before = old_note.filter(|old| matches!(&contents, Ok(Some(it)) if it.owns(old)));
        let before = before.map_or_else(Note::blank, |old| old.value.into());
        let undo = stamp
            .check()
            .check_version(claim, 1)
            .set_if_version(note, before, version)
            .idempotent();
        let options =
            stamp.fence(HoldOptions::new("queue")).fenced_by(claim, 1).fenced_by(note, version);
        match node.prepare_hold().await.and(contents) {
            Ok(Some(contents)) => {
                let (guard, since) = (Guard::confirm([node], options).await?, recipe::now(client));
                pick.claimed_on = Some(session.clone());
                Ok(Some(Self { guard, pick, contents, since, undo }))
            }
            failed => {
                // A consumer that cannot hold items must not use up their tries.
                _ = client.commit(undo).await;
                pick.note_refusal(&stamp, item, failed.err())
            }
        }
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

impl Pick {
    /// With no `error`, a rival has the item.
    fn note_refusal<T>(
        mut self,
        stamp: &Stamp,
        item: &str,
        error: Option<Error>,
    ) -> Result<Option<T>> {
        use ErrorKind::{
            BadVersion, Conflict, NoNode, NodeExists, NotAuthorized, OutcomeUnknown, TooLarge,
        };
        self.state = match error.as_ref().map(|it| (it.kind(), it.path() == item)) {
            None | Some((Conflict, _)) => ItemState::Taken,
            Some((NoNode, true)) => ItemState::Missing,
            Some((BadVersion, true) | (NodeExists, _)) => ItemState::Free,
            Some((BadVersion | NoNode | OutcomeUnknown, _)) => {
                stamp.outdate();
                ItemState::Free
            }
            Some((kind, _)) => {
                if matches!(kind, TooLarge | NotAuthorized) {
                    self.state =
                        ItemState::FreeAt(wall_millis(&self.engine.client) + PASS_OVER_MILLIS);
                }
                return error.map_or(Ok(None), Err);
            }
        };
        Ok(None)
    }
}

/// Claims the item at `version`. If it has a note, `open` has that node's version and the data to open it with.
async fn create(
    session: &Session,
    pick: &Pick,
    stamp: &Stamp,
    version: i32,
    open: Option<(i32, Vec<u8>)>,
) -> Result<Option<OwnedNode>> {
    let (client, [item, claim, note]) = (session.client(), &pick.paths());
    let send = async |identity: &str| {
        let steps = stamp.check().check_version(item, version).set(claim, identity);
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
) -> Result<Option<Contents>> {
    match unless(ErrorKind::NoNode, client.get(path).await) {
        Ok(node) => Ok(node.map(|node| Contents::of(node, layout))),
        Err(error) => match error.source().and_then(|source| source.downcast_ref()) {
            Some(Unexpanded(node)) => {
                Ok(Some(Contents::flawed(node.clone(), "its gzip is damaged")))
            }
            None => Err(error),
        },
    }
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
