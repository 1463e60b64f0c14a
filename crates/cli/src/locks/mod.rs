//! `zkr locks`, which shows all that is held below a path, and `revoke` and `evict`, which end a hold.

mod recipes;
mod stuck;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};
pub use stuck::{evict, revoke};
use zk_recipes::Client;

use self::recipes::{Holder, Recipe};
use crate::listing::Listing;
use crate::output::{Output, line, table};
use crate::stat::age;
use crate::stderr::complain_and_wait;

/// How many holders one row names.
const MOST_NAMED: usize = 3;

pub async fn list(client: &Client, root: &str, output: Output) -> Result<()> {
    let mut listing = Listing::new(client.subtree(root), output);
    let recipes = recipes::find(client, root, &mut listing).await?;
    let now = SystemTime::now();
    if recipes.is_empty() {
        complain_and_wait(format_args!("found no holders, waiters or queued items in {root}"));
    } else if output.json {
        recipes.iter().try_for_each(|recipe| listing.row(|| describe(recipe), String::new))?;
    } else {
        let header = ["PATH", "KIND", "AGE", "WAITING", "HELD BY"].map(String::from);
        let rows = [header].into_iter().chain(recipes.iter().map(|recipe| row(recipe, now)));
        table(rows.collect()).try_for_each(|row| listing.line(&row))?;
    }
    listing.finish()
}

fn describe(recipe: &Recipe) -> Value {
    let holders: Vec<_> = recipe.holders.iter().map(Holder::describe).collect();
    let Recipe { path, kind, waiting, .. } = recipe;
    let mut json =
        json!({ "path": path, "kind": kind.name(), "holders": holders, "waiting": waiting });
    if let Some(shards) = recipe.shards {
        json["shards"] = shards.into();
    }
    json
}

fn row(recipe: &Recipe, now: SystemTime) -> [String; 5] {
    let mut counts = BTreeMap::<_, usize>::new();
    recipe.holders.iter().for_each(|holder| *counts.entry(holder.name()).or_default() += 1);
    let name = |(name, count): (&String, &usize)| match count {
        1 => name.clone(),
        _ => format!("{name} ({count})"),
    };
    let mut names: Vec<_> = counts.iter().take(MOST_NAMED).map(name).collect();
    if counts.len() > MOST_NAMED {
        names.push(format!("{} more", counts.len() - MOST_NAMED));
    }
    let unowned = recipe.shards.unwrap_or(0).saturating_sub(recipe.holders.len());
    if unowned > 0 {
        names.push(format!("nobody ({unowned})"));
    }
    let oldest = recipe.holders.iter().map(|holder| holder.stat.ctime).min();
    [
        line(&recipe.path),
        recipe.kind.name().to_owned(),
        oldest.map_or("-".to_owned(), |joined| roughly(age(joined, now))),
        recipe.waiting.to_string(),
        if names.is_empty() { "-".to_owned() } else { names.join(", ") },
    ]
}

/// In its two largest units.
fn roughly(age: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    text.split(' ').take(2).collect()
}
