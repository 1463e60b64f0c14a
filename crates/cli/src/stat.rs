//! `zkr stat` and `zkr ls -l`, which show nodes' metadata under ZooKeeper's own names.
//!
//! Zxids and session ids are in hexadecimal, as in the servers' logs. In JSON they are strings, since
//! many readers would round a 64-bit number.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use zk_recipes::{Client, Error, ErrorKind, Stat, path};

use crate::output::{Output, line, table};

/// How many small requests are sent before their replies are waited for.
pub const IN_FLIGHT: usize = 256;

pub async fn show(client: &Client, path: &str, output: Output) -> Result<()> {
    let stat =
        client.exists(path).await?.ok_or_else(|| Error::new(ErrorKind::NoNode, "stat", path))?;
    let json = describe(path, &stat);
    let row = |(name, value): (&String, &Value)| match value {
        Value::String(text) => [name.clone(), line(text)],
        Value::Null => [name.clone(), "-".to_owned()],
        number => [name.clone(), number.to_string()],
    };
    let rows = json.as_object().into_iter().flatten().map(row).collect();
    Ok(output.show(json, table(rows))?)
}

pub async fn list(client: &Client, parent: &str, names: &[String], output: Output) -> Result<()> {
    let read = async |name| {
        let node = path::join(parent, name);
        match client.exists(&node).await {
            // Newer servers hide the metadata of a node that may not be read.
            Err(error) if error.kind() != ErrorKind::NotAuthorized => Err(error),
            stat => Ok((name, node, stat.transpose())),
        }
    };
    let mut reads = stream::iter(names).map(String::as_str).map(read).buffered(IN_FLIGHT);
    let header = ["OWNER", "CHILDREN", "BYTES", "VERSION", "MODIFIED", "NAME"];
    let (mut json, mut rows) = (Vec::new(), vec![header.map(String::from)]);
    while let Some((name, node, stat)) = reads.try_next().await? {
        match stat {
            None => {}
            Some(Ok(stat)) if output.json => json.push(describe(&node, &stat)),
            Some(Ok(stat)) => rows.push([
                owner(&stat).unwrap_or("-".to_owned()),
                stat.num_children.to_string(),
                stat.data_length.to_string(),
                stat.version.to_string(),
                time(stat.mtime),
                line(name),
            ]),
            Some(Err(error)) => {
                json.push(json!({ "path": node, "error": error.to_string() }));
                rows.push(["?", "?", "?", "?", "?", name].map(line));
            }
        }
    }
    Ok(output.show(json.into(), table(rows))?)
}

pub fn describe(path: &str, stat: &Stat) -> Value {
    let hex = |zxid: i64| format!("{zxid:#x}");
    json!({
        "path": path, "ephemeral_owner": owner(stat),
        "data_length": stat.data_length, "num_children": stat.num_children,
        "ctime": time(stat.ctime), "mtime": time(stat.mtime),
        "version": stat.version, "cversion": stat.cversion, "aversion": stat.aversion,
        "czxid": hex(stat.czxid), "mzxid": hex(stat.mzxid), "pzxid": hex(stat.pzxid),
    })
}

/// The session of an ephemeral node. Servers report none for containers and TTL nodes.
pub fn owner(stat: &Stat) -> Option<String> {
    (stat.ephemeral_owner != 0).then(|| format!("{:#x}", stat.ephemeral_owner))
}

/// How long before `now` one of a server's timestamps is.
pub fn age(millis: i64, now: SystemTime) -> Duration {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
    now.saturating_sub(Duration::from_millis(millis.max(0).unsigned_abs()))
}

/// One of a server's timestamps, in UTC.
pub fn time(millis: i64) -> String {
    // RFC 3339 ends with the year 9999, and humantime fails past it.
    const LATEST: i64 = 253_402_300_799_999;
    let since_epoch = Duration::from_millis(millis.clamp(0, LATEST).unsigned_abs());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string()
}
