//! `zkr acl`, which shows and replaces a node's ACL.
//!
//! Entries are written as in zkCli's `setAcl`: `scheme:id:permissions`. A wrong ACL can lock everyone
//! out for good, so the two usual ways to do that are refused.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use zk_recipes::{Acl, AuthId, Client, ErrorKind, Permission};

use crate::args::AclOptions;
use crate::hints::Hint;
use crate::output::{Output, line};

const LETTERS: [(char, Permission); 5] = [
    ('c', Permission::CREATE),
    ('d', Permission::DELETE),
    ('r', Permission::READ),
    ('w', Permission::WRITE),
    ('a', Permission::ADMIN),
];
/// The length of a SHA-1 hash, the shortest that the digest scheme uses.
const SHORTEST_HASH: usize = 20;

pub async fn run(client: &Client, options: AclOptions, output: Output) -> Result<()> {
    let AclOptions { path, set, if_version, force } = options;
    if set.is_empty() {
        return show(client, &path, output).await;
    }
    let acl = set.iter().flat_map(|list| entries(list)).map(parse).collect::<Result<Vec<_>>>()?;
    ensure!(
        force || acl.iter().any(|entry| entry.permission().has(Permission::ADMIN)),
        "no entry has the permission a, so only a superuser could change this ACL again; \
         add --force if that is meant"
    );
    let hint = "check each scheme and id; auth:: needs credentials in ZK_AUTH";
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
        acl.value.iter().map(|it| line(format(it))),
    )?)
}

fn letters(entry: &Acl) -> String {
    LETTERS.iter().filter(|(_, bit)| entry.permission().has(*bit)).map(|(c, _)| c).collect()
}

pub fn format(entry: &Acl) -> String {
    format!("{}:{}:{}", entry.scheme(), entry.id(), letters(entry))
}

/// Servers put an x in place of a digest's hash, for clients that may not change the ACL.
pub fn is_masked(entry: &Acl) -> bool {
    entry.scheme() == "digest" && entry.id().ends_with(":x")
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

/// No error quotes the entry, in case a password was typed into it.
pub fn parse(entry: &str) -> Result<Acl> {
    let form = "write each entry as scheme:id:permissions, as in world:anyone:r or auth::cdrwa";
    let (scheme, rest) = entry.trim().split_once(':').context(form)?;
    let (id, letters) = rest.rsplit_once(':').context(form)?;
    let hash = id.split_once(':').and_then(|(_, hash)| BASE64_STANDARD.decode(hash).ok());
    ensure!(
        scheme != "digest" || hash.is_some_and(|hash| hash.len() >= SHORTEST_HASH),
        "a digest entry takes user:hash, not a password; \
         put the credentials in ZK_AUTH and write auth::cdrwa"
    );
    Ok(Acl::new(permission(&letters.to_lowercase())?, AuthId::new(scheme, id)))
}

fn permission(letters: &str) -> Result<Permission> {
    if letters == "all" {
        return Ok(Permission::ALL);
    }
    letters.chars().try_fold(Permission::NONE, |all, letter| {
        match LETTERS.iter().find(|(known, _)| *known == letter) {
            Some((_, bit)) => Ok(all | *bit),
            None => bail!(
                "permissions are `all`, or letters from cdrwa: create, delete, read, write, admin"
            ),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_may_hold_commas_and_colons() {
        let list = "x509:CN=a, O=b:rw, ip:::1:R,auth::all,";
        let acl: Vec<_> = entries(list).into_iter().map(|entry| parse(entry).unwrap()).collect();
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
            assert!(parse(entry).unwrap_err().to_string().contains(words), "{entry}");
        }
    }
}
