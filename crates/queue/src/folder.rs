//! Makes a queue's folders, and counts their children without listing them.

use zk_recipes_core::recipe::Scope;
use zk_recipes_core::{Client, ErrorKind, Result, Stat};

/// The stat of the folder at `path`, once it exists. It is made persistent, as Curator
/// creates it only at its start and fails for good if it goes.
pub(crate) async fn ensure(client: &Client<impl Scope>, path: &str) -> Result<Stat> {
    loop {
        if let Some(stat) = client.exists(path).await? {
            return Ok(stat);
        }
        match client.create(path, "").with_parents().await {
            Err(e) if matches!(e.kind(), ErrorKind::NodeExists | ErrorKind::OutcomeUnknown) => {}
            made => return made.map(|_| Stat::default()),
        }
    }
}

pub(crate) fn length(folder: Stat) -> usize {
    folder.num_children.try_into().unwrap_or(0)
}

/// How many children a folder has ever had, which is the number of the next. Its `cversion` counts their
/// deletions too.
pub(crate) fn created(folder: Stat) -> u32 {
    folder.cversion.wrapping_add(folder.num_children).cast_unsigned() / 2
}
