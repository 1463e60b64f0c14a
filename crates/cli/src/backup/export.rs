//! `zkr export`, which writes each node as soon as it is read.

use anyhow::{Result, ensure};
use zk_recipes::Client;

use super::{file, is_reserved};
use crate::acl::is_masked;
use crate::listing::Listing;
use crate::output::Output;

pub async fn export(client: &Client, root: &str, with_acls: bool) -> Result<()> {
    ensure!(!is_reserved(client, root), "the servers' own nodes cannot be exported");
    let subtree = client.subtree(root);
    let subtree = if with_acls { subtree.with_acls() } else { subtree };
    // Its lines are JSON already, and make no array.
    let mut listing = Listing::new(subtree, Output { json: false });
    while let Some(node) = listing.next().await? {
        if node.stat.ephemeral_owner != 0 || is_reserved(client, &node.path) {
            ensure!(node.path != root, "{root} is an ephemeral node, and those are not exported");
            continue;
        }
        ensure!(
            !node.acl.iter().any(is_masked),
            "the server shows the whole ACL of {} only to its admins; \
             give their credentials in ZK_AUTH, or add --no-acl",
            node.path
        );
        listing.line(&file::line(root, &node))?;
    }
    listing.finish()
}
