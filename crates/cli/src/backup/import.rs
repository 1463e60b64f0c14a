//! `zkr import`, which checks its input, compares it with what is stored, and only then writes the differences.
//!
//! Nodes that are the same already are left alone, so an import that was cut off can be run again.

use std::io::{self, Write as _};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::json;
use zk_recipes::recipe::unless;
use zk_recipes::transport::Host;
use zk_recipes::{
    Acl, AuthId, Bytes, Client, ClientOptions, CreateMode, ErrorKind, Permission, path,
};

use super::batch::{Batch, Write, create_size};
use super::plan::{Change, Plan, SAME, Target};
use super::records::{Input, Record};
use crate::args::Import;
use crate::listing::{Progress, nodes};
use crate::output::{Output, json_line, line};
use crate::stat::IN_FLIGHT;
use crate::stderr::complain_and_wait;
use crate::{connect, input};

const REFUSED: &str = "nothing was imported";

pub async fn import(connection: &ClientOptions, options: &Import, output: Output) -> Result<()> {
    path::validate(&options.path)?;
    let largest_request = connection.max_request_size;
    let input =
        Input::read(input::open(&options.file)?, options, largest_request).context(REFUSED)?;
    let has_credentials = !connection.credentials.is_empty() || connection.tls_cert.is_some();
    let (client, root) = open(connection, options).await?;
    let is_new_chroot = options.path == "/" && root != "/";
    let target =
        Target { client: &client, root: &root, largest_request, has_credentials, is_new_chroot };
    let outcome = run(&target, input, options, output).await;
    connect::close(&client).await;
    outcome
}

/// A chroot that is missing is made like any other parent, by a client that has none.
async fn open(connection: &ClientOptions, options: &Import) -> Result<(Client, String)> {
    let builder = connect::builder(connection)?;
    if options.dry_run {
        return Ok((connect::open(builder, false).await?, options.path.clone()));
    }
    match builder.clone().require_namespace().connect().await {
        Err(chroot) if chroot.kind() == ErrorKind::NoNode => {
            let hosts = Vec::from_iter(Host::list(&connection.hosts)?.iter().map(Host::to_string));
            let root = format!("{}{}", chroot.path(), options.path.trim_end_matches('/'));
            Ok((builder.hosts(hosts.join(",")).connect().await?, root))
        }
        client => Ok((client?, options.path.clone())),
    }
}

async fn run(
    target: &Target<'_>,
    mut input: Input,
    options: &Import,
    output: Output,
) -> Result<()> {
    let plan = target.plan(&mut input, options.counters).await.context(REFUSED)?;
    let steps = || input.records.iter().zip(&plan.steps);
    let count = |change| steps().filter(|(it, step)| it.has_line && step.change == change).count();
    let mut updates = steps().filter(|(_, step)| ![Change::Create, SAME].contains(&step.change));
    let (created, updated, unchanged) =
        (count(Change::Create), updates.clone().count(), count(SAME));
    let counters = steps().filter(|(_, step)| step.gap > 0).count();
    let counted = |verb| match counters {
        0 => String::new(),
        _ => format!(", the counters of {} {verb}", nodes(counters)),
    };
    let outcome = plan.hidden.first().map_or(Ok(()), |first| {
        let (count, first) =
            (nodes(plan.hidden.len()), input.records[*first].path_under(target.root));
        Err(anyhow!(
            "{count} may not be read and could not be compared, such as {first}; all the rest could"
        ))
    });
    if options.dry_run {
        show(target.root, &input, &plan, output)?;
        let sums = format!("{created} to create, {updated} to update, {unchanged} unchanged");
        complain_and_wait(format_args!("{sums}{}; nothing was written", counted("to advance")));
        return outcome;
    }
    if let Some((first, _)) = updates.next().filter(|_| !options.overwrite) {
        bail!(
            "{REFUSED}, since it would change {}, such as {}; \
             --dry-run shows how, and --overwrite allows it",
            nodes(updated),
            first.path_under(target.root)
        );
    }
    write(target, input, &plan).await.context("the import is unfinished, and can be run again")?;
    output.show(
        json!({ "created": created, "updated": updated, "unchanged": unchanged, "counters": counters }),
        [format!("{created} created, {updated} updated, {unchanged} unchanged{}", counted("advanced"))],
    )?;
    outcome
}

fn show(root: &str, input: &Input, plan: &Plan, output: Output) -> Result<()> {
    let rows = input.records.iter().zip(&plan.steps).flat_map(|(record, step)| {
        let change = match step.change {
            SAME => None,
            Change::Create => Some("create"),
            Change::Update { acl: None, .. } => Some("data"),
            Change::Update { data: None, .. } => Some("acl"),
            Change::Update { .. } => Some("data+acl"),
        };
        let changes = change.into_iter().chain((step.gap > 0).then_some("counter"));
        changes.map(|change| (change, record.path_under(root)))
    });
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    write!(stdout, "{}", if output.json { "[" } else { "" })?;
    for (index, (change, node)) in rows.enumerate() {
        if output.json {
            let row = json_line(&json!({ "path": node, "change": change }));
            write!(stdout, "{}{row}", if index > 0 { "," } else { "" })?;
        } else {
            writeln!(stdout, "{change:8}  {}", line(node))?;
        }
    }
    write!(stdout, "{}", if output.json { "]\n" } else { "" })?;
    Ok(stdout.flush()?)
}

async fn write(
    target: &Target<'_>,
    Input { records, mut data, .. }: Input,
    plan: &Plan,
) -> Result<()> {
    let Target { client, root, largest_request, .. } = *target;
    let (mut batch, steps) =
        (Batch::new(client, largest_request), || records.iter().zip(&plan.steps));
    for parent in &plan.parents.0 {
        let (path, acl) = (parent.clone(), Some(plan.parents.1.clone()));
        batch
            .push(Write::Create { path, data: Bytes::new(), acl, mode: CreateMode::Persistent })
            .await?;
    }
    let changed = || steps().filter(|(_, step)| step.change != SAME);
    let mut progress = Progress::new("importing", Some(changed().count()));
    // A queue's note on an item's failures counts only if it is no older than the item.
    let is_note = |(record, _): &(&Record, _)| record.path.contains("/failures/");
    for (record, step) in changed().filter(|it| !is_note(it)).chain(changed().filter(is_note)) {
        let path = record.path_under(root);
        let data = Bytes::from(record.data.map_or(Ok(Vec::new()), |span| data.get(span))?);
        match step.change {
            Change::Create => {
                let own = step.is_shut(record).then(|| Acl::new(Permission::ALL, AuthId::authed()));
                let acl = record.acl.as_ref().map(|acl| acl.iter().cloned().chain(own).collect());
                // A set has no ACL in it, and so has room for the largest data.
                let fits = create_size(client, &path, data.len(), record.acl.as_deref())
                    <= largest_request;
                let first = if fits { data.clone() } else { Bytes::new() };
                batch
                    .push(Write::Create { path: path.clone(), data: first, acl, mode: record.mode })
                    .await?;
                if !fits {
                    batch.push(Write::Set { path, data, version: 0 }).await?;
                }
            }
            Change::Update { data: Some(version), .. } => {
                batch.push(Write::Set { path, data, version }).await?
            }
            Change::Update { data: None, .. } => {}
        }
        progress.add(1);
    }
    progress = Progress::new("counting", Some(steps().map(|(_, step)| step.gap as usize).sum()));
    for (record, _) in steps().flat_map(|it| std::iter::repeat_n(it, it.1.gap as usize)) {
        batch.push(Write::Count(record.path_under(root))).await?;
        progress.add(1);
    }
    batch.flush().await?;
    // Children first, so that a node whose ACL is final has nothing unfinished below it.
    let acls = steps().rev().filter_map(|(record, step)| {
        let version = match step.change {
            Change::Create => step.is_shut(record).then_some(0),
            Change::Update { acl, .. } => acl,
        };
        let (acl, version) = (record.acl.as_ref()?, version?);
        // A container or a TTL node may have gone again.
        let set = client.set_acl(record.path_under(root), acl, Some(version));
        Some(set.map(|set| unless(ErrorKind::NoNode, set)))
    });
    Ok(stream::iter(acls).buffered(IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
}
