//! `zkr acl`, which shows and replaces a node's ACL.
//!
//! Entries are written as in zkCli's `setAcl`: `scheme:id:permissions`. A wrong ACL can lock everyone
//! out for good, so the two usual ways to do that are refused.

use anyhow::{Result, ensure};
use serde_json::json;
use zk_recipes::{Acl, Client, ErrorKind, Permission};

use crate::args::AclOptions;
use crate::hints::Hint;
use crate::listing::nodes;
use crate::output::{Output, line};

pub async fn run(client: &Client, options: AclOptions, output: Output) -> Result<()> {
    let AclOptions { path, set, if_version, recursive, force } = options;
    if set.is_empty() {
        return show(client, &path, output).await;
    }
    let acl = set
        .iter()
        .flat_map(|list| entries(list))
        .map(str::parse)
        .collect::<Result<Vec<Acl>, _>>()?;
    ensure!(
        force || acl.iter().any(|entry| entry.permission().has(Permission::ADMIN)),
        "no entry has the permission a, so only a superuser could change this ACL again; \
         add --force if that is meant"
    );
    let hint = "check each scheme and id; auth:: needs credentials in ZK_AUTH";
    if recursive {
        let count =
            client.set_acl_recursive(&path, &acl).await.hint(ErrorKind::InvalidAcl, hint)?;
        return Ok(output
            .show(json!({ "path": path, "nodes": count }), [format!("{} set", nodes(count))])?);
    }
    let stat = client.set_acl(&path, &acl, if_version).await.hint(ErrorKind::InvalidAcl, hint)?;
    Ok(output.show(json!({ "path": path, "aversion": stat.aversion }), [])?)
}

async fn show(client: &Client, path: &str, output: Output) -> Result<()> {
    let hint = "give credentials in ZK_AUTH";
    let acl = client.get_acl(path).await.hint(ErrorKind::NotAuthorized, hint)?;
    let describe =
        |it: &Acl| json!({ "scheme": it.scheme(), "id": it.id(), "permissions": letters(it) });
    let entries: Vec<_> = acl.value.iter().map(describe).collect();
    Ok(output.show(
        json!({ "path": path, "aversion": acl.stat.aversion, "acl": entries }),
        acl.value.iter().map(|it| line(it.to_string())),
    )?)
}

fn letters(entry: &Acl) -> String {
    entry.to_string().rsplit(':').next().unwrap_or_default().to_owned()
}

/// Servers put an x in place of a digest's hash, for clients that may not change the ACL.
pub fn is_masked(entry: &Acl) -> bool {
    entry.scheme() == "digest" && entry.id().ends_with(":x")
}

/// Whether an entry as a server shows it, perhaps masked, could be `entry`.
pub fn may_be(shown: &Acl, entry: &Acl) -> bool {
    let outline = |it: &'_ Acl| {
        (it.permission(), it.scheme().to_owned(), it.id().split(':').next().map(str::to_owned))
    };
    shown == entry || is_masked(shown) && outline(shown) == outline(entry)
}

/// Splits a list at the commas that end an entry. An X.500 name has commas of its own.
fn entries(list: &str) -> Vec<&str> {
    let (mut entries, mut start) = (Vec::new(), 0);
    for (comma, _) in list.match_indices(',') {
        if list[start..comma].matches(':').count() >= 2 {
            entries.push(&list[start..comma]);
            start = comma + 1;
        }
    }
    entries.extend((start < list.len() || start == 0).then(|| &list[start..]));
    entries
}

#[cfg(test)]
mod tests {
    use zk_recipes::AuthId;

    use super::*;

    #[test]
    fn ids_may_hold_commas_and_colons() {
        let list = "x509:CN=a, O=b:rw, ip:::1:R,auth::all,";
        let acl: Vec<Acl> = entries(list).into_iter().map(|entry| entry.parse().unwrap()).collect();
        let expected = [
            Acl::new(Permission::READ | Permission::WRITE, AuthId::new("x509", "CN=a, O=b")),
            Acl::new(Permission::READ, AuthId::new("ip", "::1")),
            Acl::new(Permission::ALL, AuthId::authed()),
        ];
        assert_eq!(acl, expected);
    }

    #[test]
    fn unclear_entries_say_what_is_expected() {
        for (entry, words) in
            [("", "scheme:id"), ("world:anyone", "scheme:id"), ("world:anyone:read", "cdrwa")]
        {
            assert!(entry.parse::<Acl>().unwrap_err().to_string().contains(words), "{entry}");
        }
    }
}
