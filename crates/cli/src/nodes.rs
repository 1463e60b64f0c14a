//! The commands that read and write plain nodes, whatever recipe they may belong to. Those with more to
//! them than a call or two have modules of their own.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use zk_recipes::cache::{Entry, TreeCache};
use zk_recipes::recipe::promptly;
use zk_recipes::{Client, Error, ErrorKind, path};

use crate::args::{Data, Nodes};
use crate::hints::Hint;
use crate::output::{Output, line, text, with_data};
use crate::{acl, remove, stat};

/// What servers take by default. Reading stops just past it.
const MOST_DATA: u64 = 1 << 20;
/// The bytes of each node's data that `tree` shows to people.
const PREVIEW: usize = 60;

pub async fn run(client: &Client, command: Nodes, output: Output) -> Result<()> {
    match command {
        Nodes::Get { path, raw: true } => {
            ensure!(
                !io::stdout().is_terminal() && !output.json,
                "--raw is for files and pipes, and not for JSON"
            );
            io::stdout().write_all(&client.get(&path).await?.value)?;
            io::stdout().flush()?;
        }
        Nodes::Get { path, raw: false } => {
            let node = client.get(&path).await?;
            let json =
                with_data(json!({ "path": path, "version": node.stat.version }), &node.value);
            output.show(json, [text(node.value.strip_suffix(b"\n").unwrap_or(&node.value))])?;
        }
        Nodes::Set { path, data, if_version } => {
            let set = client.set(&path, read(data)?);
            let stat = if let Some(version) = if_version { set.if_version(version) } else { set }
                .await
                .hint(ErrorKind::NoNode, "`zkr create` makes a new one")?;
            output.show(json!({ "path": path, "version": stat.version }), [])?;
        }
        Nodes::Ls { path, long } => {
            let mut names = client.children(&path).await?;
            names.sort();
            if long {
                stat::list(client, &path, &names, output).await?;
            } else {
                output.show(json!(names), names.iter().map(line))?;
            }
        }
        Nodes::Stat { path } => stat::show(client, &path, output).await?,
        Nodes::Acl(options) => acl::run(client, options, output).await?,
        Nodes::Tree { path } => tree(client, &path, output).await?,
        Nodes::Create { parents, path, data } => {
            let create = client.create(&path, read(data)?);
            let created = if parents { create.with_parents() } else { create }
                .await
                .hint(ErrorKind::NoNode, "add -p to create its parents too")
                .hint(ErrorKind::NodeExists, "`zkr set` replaces its data")?;
            output.show(json!({ "path": created }), [])?;
        }
        Nodes::Rm { recursive, force, path } => {
            remove::run(client, &path, recursive, force).await?;
            output.show(json!({ "path": path }), [])?;
        }
    }
    Ok(())
}

fn read(data: Data) -> Result<Vec<u8>> {
    let Some(file) = data.file else { return Ok(data.data.unwrap_or_default().into_vec()) };
    let name = || format!("cannot read {}", file.display());
    let source: Box<dyn Read> = if file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(std::fs::File::open(&file).with_context(name)?)
    };
    let mut bytes = Vec::new();
    source.take(MOST_DATA + 1).read_to_end(&mut bytes).with_context(name)?;
    ensure!(bytes.len() as u64 <= MOST_DATA, "the data is over the limit of {MOST_DATA} bytes");
    Ok(bytes)
}

async fn tree(client: &Client, root: &str, output: Output) -> Result<()> {
    let cache: TreeCache = TreeCache::new(client, root)?;
    // Loading may take any time, but connecting may not.
    promptly(client, "list", root, client.watch_node(root)?.reader().catch_up()).await?;
    cache.ready().await?;
    let snapshot = cache.snapshot();
    ensure!(!snapshot.is_empty(), Error::new(ErrorKind::NoNode, "list", root));
    let mut entries: Vec<_> = snapshot.iter().collect();
    entries.sort_by(|a, b| a.path().split('/').cmp(b.path().split('/')));
    let json =
        entries.iter().filter(|_| output.json).map(|entry| describe(json!({}), entry)).collect();
    let lines = entries.iter().map(|entry| {
        let depth = path::depth_below(root, entry.path()).unwrap_or(0);
        let name = if depth == 0 { root } else { entry.name() };
        format!("{}{}{}", "  ".repeat(depth), line(name), summary(entry, PREVIEW))
    });
    Ok(output.show(json, lines)?)
}

/// Adds a cached node's path, and its data or error, to a JSON object.
pub fn describe(mut object: Value, entry: &Entry) -> Value {
    object["path"] = entry.path().into();
    match entry.error() {
        Some(error) => object["error"] = error.to_string().into(),
        None => object = with_data(object, entry.value().map_or(&[], |data| data)),
    }
    object
}

/// What follows a cached node's name on its line, with at most `most` bytes of data.
pub fn summary(entry: &Entry, most: usize) -> String {
    match (entry.error(), entry.value().filter(|data| !data.is_empty())) {
        (Some(error), _) => format!(" ({})", error.kind()),
        (None, Some(data)) if data.len() > most => {
            format!(" = {}... ({} bytes)", line(&data[..most]), data.len())
        }
        (None, Some(data)) => format!(" = {}", line(data)),
        (None, None) => String::new(),
    }
}
