//! `zkr import`, which compares a file with what is stored, and only then writes the differences.
//!
//! Nodes that are the same already are left alone, so an import that was cut off can be run again.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use zk_recipes::recipe::unless;
use zk_recipes::{Acl, AuthId, Client, ErrorKind, Permission, Transaction, path};

use super::{Record, is_reserved};
use crate::args::Import;
use crate::listing::{Progress, nodes};
use crate::output::{Output, line};
use crate::stat::IN_FLIGHT;
use crate::stderr::complain_and_wait;
use crate::{acl, connect};

/// Larger writes get a session of their own, which takes time to open.
const BYTES_PER_BATCH: usize = 60_000;
/// What servers take in one request by default.
const LARGEST_REQUEST: usize = 0xf_ffff;

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Create,
    /// Each part that differs has the version that was compared.
    Update {
        data: Option<i32>,
        acl: Option<i32>,
    },
}

const SAME: Change = Change::Update { data: None, acl: None };

struct Step {
    record: Record,
    change: Change,
    /// Whether its own ACL could keep the import from creating its children, and so is set last.
    is_shut: bool,
}

pub async fn import(
    client: &Client,
    records: Vec<Record>,
    options: &Import,
    output: Output,
) -> Result<()> {
    let (root, total) = (&options.path, records.len());
    let steps = plan(client, root, records).await.context("nothing was imported")?;
    let mut updates = steps.iter().filter(|step| step.change != Change::Create);
    let updated = updates.clone().count();
    warn_of_sequences(&steps);
    let (created, unchanged) = (steps.len() - updated, total - steps.len());
    if options.dry_run {
        show(&steps, output)?;
        let sums = format!("{created} to create, {updated} to update, {unchanged} unchanged");
        complain_and_wait(format_args!("{sums}; nothing was written"));
        return Ok(());
    }
    if let Some(first) = updates.next().filter(|_| !options.overwrite) {
        bail!(
            "nothing was imported, since it would change {}, such as {}; \
             --dry-run shows how, and --overwrite allows it",
            nodes(updated),
            first.record.path
        );
    }
    write(client, root, &steps).await.context("the import is unfinished, and can be run again")?;
    Ok(output.show(
        json!({ "created": created, "updated": updated, "unchanged": unchanged }),
        [format!("{created} created, {updated} updated, {unchanged} unchanged")],
    )?)
}

async fn plan(client: &Client, root: &str, records: Vec<Record>) -> Result<Vec<Step>> {
    let changes = compare(client, root, &records).await?;
    let created = records.iter().zip(&changes).filter(|(_, change)| **change == Change::Create);
    let parents: HashSet<_> = created.map(|(it, _)| path::split(&it.path).0.to_owned()).collect();
    let mut steps = Vec::new();
    for (record, change) in records.into_iter().zip(changes).filter(|(_, it)| *it != SAME) {
        let node = &record.path;
        ensure!(!is_reserved(client, node), "{node} is one of the servers' own nodes");
        ensure!(size(client, &record) <= LARGEST_REQUEST, "{node} is too large for a server");
        let is_open =
            |it: &Acl| *it.auth_id() == AuthId::anyone() && it.permission().has(Permission::CREATE);
        let is_shut = change == Change::Create
            && parents.contains(node)
            && record.acl.as_ref().is_some_and(|acl| !acl.iter().any(is_open));
        ensure!(
            !is_shut || connect::credentials().is_some(),
            "the ACL of {node} would keep its children from being created; \
             give credentials in ZK_AUTH (any will do), or add --no-acl"
        );
        steps.push(Step { record, change, is_shut });
    }
    check_acls(client, &steps).await?;
    Ok(steps)
}

/// Only the server knows its schemes and their ids. It checks the ACL of a create before anything else,
/// so a create of the root, which can never succeed, asks it without writing.
async fn check_acls(client: &Client, steps: &[Step]) -> Result<()> {
    let mut checked = HashSet::new();
    for Step { record, .. } in steps {
        for entry in record.acl.iter().flatten().filter(|entry| checked.insert(entry.auth_id())) {
            let probe = client.create("/", "").acl([entry.clone()]);
            let answer = probe.idempotent().await;
            ensure!(
                !answer.is_err_and(|error| error.kind() == ErrorKind::InvalidAcl),
                "these servers refuse the entry {} in the ACL of {}; change it, or add --no-acl",
                acl::format(entry),
                record.path
            );
        }
    }
    Ok(())
}

/// What each record would change.
async fn compare(client: &Client, root: &str, records: &[Record]) -> Result<Vec<Change>> {
    let places: HashMap<&str, usize> = records.iter().map(|it| &*it.path).zip(0..).collect();
    let mut missing_parents: HashSet<&str> = records
        .iter()
        .filter(|record| record.path != root)
        .map(|record| path::split(&record.path).0)
        .filter(|parent| *parent != root && !places.contains_key(parent))
        .collect();
    let deepest = records.iter().filter_map(|it| path::depth_below(root, &it.path)).max();
    let subtree = client.subtree(root).max_depth(deepest.unwrap_or(0));
    let has_acls = records.iter().any(|record| record.acl.is_some());
    let mut stored = if has_acls { subtree.with_acls() } else { subtree }.nodes();
    let mut changes = vec![Change::Create; records.len()];
    let mut progress = Progress::new("comparing", None);
    while let Some(node) = stored.next().await {
        progress.add(1);
        let node = match node {
            Ok(node) => node,
            Err(error) if error.kind() == ErrorKind::NoNode => break,
            Err(error) if error.kind() != ErrorKind::NotAuthorized => return Err(error.into()),
            Err(error) => {
                let below = path::join(error.path(), "");
                let next = records.get(records.partition_point(|record| record.path < below));
                let is_needed = next.is_some_and(|record| record.path.starts_with(&below));
                ensure!(!is_needed && !places.contains_key(error.path()), error);
                continue;
            }
        };
        let place = places.get(&*node.path);
        let is_needed = missing_parents.remove(&*node.path) || place.is_some();
        ensure!(!is_needed || node.stat.ephemeral_owner == 0, "{} is an ephemeral node", node.path);
        let Some(&place) = place else { continue };
        let Record { data, acl, .. } = &records[place];
        let differs = |acl: &Vec<Acl>| HashSet::<&Acl>::from_iter(acl) != node.acl.iter().collect();
        changes[place] = Change::Update {
            data: (*data != node.data).then_some(node.stat.version),
            acl: acl.as_ref().is_some_and(differs).then_some(node.stat.aversion),
        };
    }
    match missing_parents.iter().min() {
        Some(parent) => bail!("the input has children of {parent}, but there is no such node"),
        None => Ok(changes),
    }
}

/// No less than a transaction takes that only creates this node.
fn size(client: &Client, record: &Record) -> usize {
    let entries = record.acl.iter().flatten().map(|it| 12 + it.scheme().len() + it.id().len());
    let acl = entries.sum::<usize>().max(23);
    42 + client.namespace().len() + record.path.len() + record.data.len() + acl
}

/// A parent's counter cannot be set. It starts again from the number of children that are created.
fn warn_of_sequences(steps: &[Step]) {
    let mut counters = HashMap::<&str, (u64, Option<u64>)>::new();
    for step in steps.iter().filter(|step| step.change == Change::Create) {
        let (parent, name) = path::split(&step.record.path);
        if step.record.path != "/" {
            let digits = name.get(name.len().wrapping_sub(10)..).filter(|it| it.starts_with('0'));
            let (count, highest) = counters.entry(parent).or_default();
            (*count, *highest) = (*count + 1, digits.and_then(|it| it.parse().ok()).max(*highest));
        }
    }
    let behind = counters.iter().filter(|(_, (count, highest))| *highest >= Some(*count));
    if let Some(parent) = behind.map(|(parent, _)| parent).min() {
        complain_and_wait(format_args!(
            "{parent} has numbered children, and its counter cannot be restored: \
             new sequential nodes there may sort before them, or clash with them"
        ));
    }
}

fn show(steps: &[Step], output: Output) -> Result<()> {
    let rows = steps.iter().map(|step| {
        let change = match step.change {
            Change::Create => "create",
            Change::Update { acl: None, .. } => "data",
            Change::Update { data: None, .. } => "acl",
            Change::Update { .. } => "data+acl",
        };
        (change, &step.record.path)
    });
    let json = rows.clone().filter(|_| output.json);
    let json = json.map(|(change, node)| json!({ "path": node, "change": change })).collect();
    Ok(output.show(json, rows.map(|(change, node)| format!("{change:8}  {}", line(node))))?)
}

async fn write(client: &Client, root: &str, steps: &[Step]) -> Result<()> {
    let has_root = steps.first().is_some_and(|step| step.record.path == root);
    let base = if has_root { path::split(root).0 } else { root };
    if base != "/" && unless(ErrorKind::NotAuthorized, client.exists(base).await)? == Some(None) {
        client.create(base, "").with_parents().await?;
    }
    let mut progress = Progress::new("importing", Some(steps.len()));
    let mut rest = steps;
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|step| {
            bytes += size(client, &step.record);
            bytes <= BYTES_PER_BATCH
        });
        let batch;
        (batch, rest) = rest.split_at(fitting.count().max(1));
        let together = client.commit(batch.iter().fold(Transaction::new(), add)).await;
        if unless(ErrorKind::Unsupported, together)?.is_none() {
            let singly = stream::iter(batch).map(|step| write_alone(client, step));
            singly.buffered(IN_FLIGHT).try_collect::<()>().await?;
        }
        progress.add(batch.len());
    }
    let acls = steps.iter().filter_map(|Step { record, change, is_shut }| {
        let version = match change {
            Change::Create => is_shut.then_some(0),
            Change::Update { acl, .. } => *acl,
        };
        Some(client.set_acl(&record.path, record.acl.as_ref()?, Some(version?)))
    });
    let set = stream::iter(acls).buffered(IN_FLIGHT);
    Ok(set.try_for_each(async |_| Ok(())).await?)
}

fn add(batch: Transaction, step: &Step) -> Transaction {
    let (node, data) = (&step.record.path, step.record.data.clone());
    match (step.change, first_acl(step)) {
        (Change::Create, None) => batch.create(node, data),
        (Change::Create, Some(acl)) => batch.create_with_acl(node, data, acl),
        (Change::Update { data: Some(version), .. }, _) => {
            batch.set_if_version(node, data, version)
        }
        (Change::Update { data: None, .. }, _) => batch,
    }
}

/// For ZooKeeper 3.4, which cannot create a node in a transaction.
async fn write_alone(client: &Client, step: &Step) -> zk_recipes::Result<()> {
    if step.change != Change::Create {
        return client.commit(add(Transaction::new(), step)).await.map(drop);
    }
    let create = client.create(&step.record.path, step.record.data.clone());
    if let Some(acl) = first_acl(step) { create.acl(acl) } else { create }.await.map(drop)
}

fn first_acl(step: &Step) -> Option<Vec<Acl>> {
    let own = step.is_shut.then(|| Acl::new(Permission::ALL, AuthId::authed()));
    Some(step.record.acl.as_ref()?.iter().cloned().chain(own).collect())
}
