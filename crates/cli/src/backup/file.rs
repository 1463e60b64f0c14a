//! The format of an export: a JSON object for each node, with its path below the exported root.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;
use zk_recipes::{Acl, Bytes, Client, SubtreeNode, path};

use crate::output::{json_line, with_data};
use crate::{acl, input};

/// A node to import.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// Where it goes.
    pub path: String,
    pub data: Bytes,
    /// `None` leaves the ACL as it is, or gives a new node the client's.
    pub acl: Option<Vec<Acl>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a path, as `zkr export` writes")]
struct Fields {
    path: String,
    data: Option<String>,
    data_base64: Option<String>,
    acl: Option<Vec<String>>,
}

/// Whether the servers keep this node for themselves. It is neither exported nor imported.
pub fn is_reserved(client: &Client, node: &str) -> bool {
    let on_server = format!("{}{node}", client.namespace().trim_end_matches('/'));
    path::depth_below("/zookeeper", &on_server).is_some()
}

pub fn line(root: &str, node: &SubtreeNode) -> String {
    let below = node.path.strip_prefix(root.trim_end_matches('/')).filter(|rest| !rest.is_empty());
    let mut object = with_data(json!({ "path": below.unwrap_or("/") }), &node.data);
    if !node.acl.is_empty() {
        object["acl"] = node.acl.iter().map(acl::format).collect();
    }
    json_line(&object)
}

/// Reads and checks a whole file. Its records come in the order of their paths, so parents come first.
pub fn read(file: &Path, root: &str, with_acls: bool) -> Result<Vec<Record>> {
    path::validate(root)?;
    parse(&input::read_file(file, u64::MAX)?, root, with_acls).context("nothing was imported")
}

fn parse(bytes: &[u8], root: &str, with_acls: bool) -> Result<Vec<Record>> {
    // This honours a byte order mark, including that of the UTF-16 which PowerShell writes.
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let line_at = |offset: usize| text[..offset].matches('\n').count() + 1;
    if is_damaged {
        let line = line_at(text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        bail!("line {line} is not {}; save the file as UTF-8", encoding.name());
    }
    ensure!(
        !text.trim_start().starts_with('['),
        "the input is an array; give one object after another, as `zkr export` writes them"
    );
    let mut objects = serde_json::Deserializer::from_str(&text).into_iter::<Fields>();
    let mut records = Vec::new();
    while let Some(fields) = objects.next() {
        let record = check(fields?, root, with_acls);
        records.push(record.with_context(|| format!("line {}", line_at(objects.byte_offset())))?);
    }
    ensure!(!records.is_empty(), "the input is empty");
    records.sort_by(|one, other| one.path.cmp(&other.path));
    match records.windows(2).find(|pair| pair[0].path == pair[1].path) {
        Some(pair) => Err(anyhow!("the input has {} twice", pair[0].path)),
        None => Ok(records),
    }
}

fn check(fields: Fields, root: &str, with_acls: bool) -> Result<Record> {
    path::validate(&fields.path)?;
    let data = match (fields.data, fields.data_base64) {
        (text, None) => text.unwrap_or_default().into_bytes(),
        (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).context("data_base64")?,
        _ => bail!("it has both data and data_base64"),
    };
    let parse = |entries: Vec<String>| {
        ensure!(!entries.is_empty(), "its acl is empty; leave it out to get the default");
        entries.iter().map(|entry| acl::parse(entry)).collect()
    };
    let acl = fields.acl.filter(|_| with_acls).map(parse).transpose()?;
    let path =
        if fields.path == "/" { root.to_owned() } else { path::join(root, &fields.path[1..]) };
    Ok(Record { path, data: data.into(), acl })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "{\"path\":\"/\",\"data\":\"größe\\r\\n\"}\n\
                        {\"path\":\"/a\",\"data_base64\":\"/wA=\",\"acl\":[\"world:anyone:r\"]}\n";

    #[test]
    fn a_file_that_was_saved_again_means_the_same() {
        let expected = parse(FILE.as_bytes(), "/to", true).unwrap();
        assert_eq!((&*expected[0].path, &*expected[0].data), ("/to", "größe\r\n".as_bytes()));
        assert_eq!((&*expected[1].path, &*expected[1].data), ("/to/a", &[0xff, 0][..]));
        let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        for bytes in [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
            FILE.trim_end().into(),
            FILE.replace('\n', "  \n\n").into(),
            FILE.replace(",\"", ",\n  \"").into(),
            FILE.lines().rev().collect::<Vec<_>>().join("\n").into(),
        ] {
            assert_eq!(parse(&bytes, "/to", true).unwrap(), expected, "{bytes:?}");
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (third, words) in [
            (&br#"{"path":"/b","dat":"x"}"#[..], "line 3"),
            (br#"{"path":"/b","data":"x"#, "line 3"),
            (b"{\"path\":\"/b\",\"data\":\"\xf6\"}", "line 3 is not UTF-8"),
            (br#"{"path":"/../b"}"#, "line 3: use the path"),
            (br#"{"path":"/b\u001b"}"#, "U+001B"),
            (br#"{"path":"/b","data":"","data_base64":""}"#, "line 3: it has both"),
            (br#"{"path":"/b","acl":["digest:me:x:r"]}"#, "line 3: a digest"),
            (br#"{"path":"/b","acl":[]}"#, "line 3: its acl is empty"),
            (br#"{"path":"/a"}"#, "/to/a twice"),
        ] {
            let error = parse(&[FILE.as_bytes(), third].concat(), "/to", true).unwrap_err();
            assert!(format!("{error:#}").contains(words), "{error:#}");
        }
    }
}
