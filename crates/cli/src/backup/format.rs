//! The format of an export: a line with its version, a JSON object for each node, and a line with their count.

use std::borrow::Cow;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use zk_recipes::{Client, Stat, SubtreeNode, path};

use crate::output::escape_json;

/// Files of version 2 have only the lines for nodes.
pub const VERSION: u32 = 3;

/// What the library's recipes store in a persistent node where ZooKeeper 3.4 has no containers.
pub const STAND_IN: &str = "zk-recipes:container";

/// Any line. The first has `zkr_export`, the last `nodes`, and the others `path`.
#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "an object with a path, as `zkr export` writes")]
pub struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zkr_export: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acl: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_sequence: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<String>,
}

impl<'a> Line<'a> {
    pub fn first(is_live: bool) -> Self {
        Self { zkr_export: Some(VERSION), live: is_live.then_some(true), ..Self::default() }
    }

    pub fn last(nodes: usize) -> Self {
        Self { nodes: Some(nodes), ..Self::default() }
    }

    pub fn node(root: &str, node: &'a SubtreeNode) -> Self {
        let text = str::from_utf8(&node.data).ok();
        let is_container = text == Some(STAND_IN);
        Self {
            path: Some(below(root, &node.path).into()),
            data: text.filter(|_| !is_container).map(Cow::from),
            data_base64: text.is_none().then(|| BASE64_STANDARD.encode(&node.data)),
            acl: (!node.acl.is_empty()).then(|| node.acl.iter().map(ToString::to_string).collect()),
            next_sequence: Some(next_sequence(&node.stat)).filter(|next| *next > 0),
            container: is_container.then_some(true),
            ..Self::default()
        }
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(escape_json(serde_json::to_string(self)?))
    }
}

/// The number that a node's next sequential child gets, which is how many children it has ever had. The server keeps
/// that count, and shows it only as a `cversion` that counts the deletions too.
pub fn next_sequence(stat: &Stat) -> u32 {
    stat.cversion.wrapping_add(stat.num_children).cast_unsigned() / 2
}

/// A node's path as a file has it.
pub fn below<'a>(root: &str, node: &'a str) -> &'a str {
    node.strip_prefix(root.trim_end_matches('/')).filter(|rest| !rest.is_empty()).unwrap_or("/")
}

/// Whether the servers keep this node for themselves. It is neither exported nor imported.
pub fn is_reserved(client: &Client, node: &str) -> bool {
    let on_server = format!("{}{node}", client.namespace().trim_end_matches('/'));
    path::depth_below("/zookeeper", &on_server).is_some()
}
