//! The calls that need no claim: looking at the first item, and removing items that nobody holds.

use zk_recipes_core::internal::ensure;
use zk_recipes_core::recipe::{Session, unless, unless_unreachable};
use zk_recipes_core::{Decode, Error, ErrorKind, Result, Transaction};

use crate::claim::{read_item, read_note};
use crate::delivery::Item;
use crate::engine::Engine;
use crate::frame::Contents;
use crate::layout::{Key, stored_id, wall_millis};

impl Engine {
    async fn keys(&self) -> Result<Vec<Key>> {
        self.checked.clone()?;
        let names = unless(ErrorKind::NoNode, self.client.children(&self.settings.path).await)?;
        let mut keys: Vec<_> =
            names.iter().flatten().filter_map(|n| self.settings.layout.key(n)).collect();
        keys.sort_unstable();
        Ok(keys)
    }

    async fn read<T: Decode>(&self, name: &str) -> Result<Option<(Item<T>, Contents)>> {
        let Self { client, settings, .. } = self;
        let read = read_item(client, &settings.item(name), settings.layout).await;
        let Some(mut contents) = unless(ErrorKind::NoNode, read)? else { return Ok(None) };
        read_note(client, &settings.note(name), &mut contents).await?;
        Ok(Item::decode(settings, name, &contents)?.map(|item| (item, contents)))
    }

    pub(crate) async fn peek<T: Decode>(&self) -> Result<Option<Item<T>>> {
        for key in self.keys().await? {
            if let Some((item, _)) = self.read(&key.name).await? {
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    /// Removes the first value that is due and not held, when a quota has no room for a claim. Nobody else can
    /// make one then either.
    pub(crate) async fn pop_without_claim<T: Decode>(&self) -> Result<Option<T>> {
        let Self { client, settings, .. } = self;
        let now = wall_millis(client);
        client.finish_releases().await;
        let keys = self.keys().await?;
        for Key { name, .. } in keys.iter().take(if settings.is_strict { 1 } else { usize::MAX }) {
            if settings.layout.due(name) <= Some(now)
                && client.exists(settings.claim(name)).await?.is_none()
                && let Some((item, contents)) =
                    unless(ErrorKind::BadData, self.read(name).await)?.flatten()
                && contents.due(now, settings.longest_pause) <= Some(now)
            {
                let steps = contents.remove_first(Transaction::new(), &settings.item(name));
                let removed = unless(ErrorKind::BadVersion, client.commit(steps).await);
                if let Some(Some(_)) = unless(ErrorKind::NoNode, removed)? {
                    return Ok(Some(item.value));
                }
            }
        }
        Ok(None)
    }

    pub(crate) async fn remove(&self, id: &str) -> Result<usize> {
        let Self { client, settings, .. } = self;
        if stored_id(id) != id {
            return Err(Error::new(ErrorKind::InvalidInput, "remove from", &settings.path).because(format!(
                "the id {id:?} is stored as {:?}, like others that differ from it; pass that to remove them all",
                stored_id(id)
            )));
        }
        let mut keys = self.keys().await?;
        keys.retain(|key| settings.layout.id(&key.name) == Some(id));
        let mut removed = 0;
        for Key { name, .. } in keys {
            ensure(client, &settings.lock_path).await?;
            let (item, claim) = (&settings.item(&name), &settings.claim(&name));
            let attempt = |session: Session| async move {
                let Some(claim) = session.try_claim(claim, "").await? else { return Ok(false) };
                let deleted = unless(ErrorKind::NoNode, session.client().delete(item).await)?;
                claim.remove().await.map(|()| deleted.is_some())
            };
            let removing = client.on_live_session("remove", item, attempt);
            removed += usize::from(unless_unreachable(client, "remove", item, removing).await?);
        }
        Ok(removed)
    }
}
