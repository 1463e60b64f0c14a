//! The commands that read and write plain nodes, whatever recipe they may belong to. Those with more to
//! them than a call or two have modules of their own.

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use serde_json::json;
use zk_recipes::{Client, ErrorKind};

use crate::args::{Data, Nodes};
use crate::hints::Hint;
use crate::output::{Output, line, text, with_data};
use crate::{acl, backup, input, remove, stat, subtree};

pub async fn run(client: &Client, command: Nodes, most_data: usize, output: Output) -> Result<()> {
    let read = |data: Data| match data.file {
        Some(file) => input::read(&file, most_data),
        None => Ok(data.data.unwrap_or_default().into_vec()),
    };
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
        Nodes::Tree { path, depth } => subtree::tree(client, &path, depth, output).await?,
        Nodes::Du { path, depth } => subtree::du(client, &path, depth, output).await?,
        Nodes::Find(options) => subtree::find(client, options, output).await?,
        Nodes::Export(options) => backup::export(client, &options).await?,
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
