//! Access control for the schemes `world`, `auth` and `digest`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zk_recipes_core::transport::ErrorCode;
use zk_recipes_core::{Acl, AuthId, Credentials, Permission};

use crate::Version;

/// The identities that credentials prove, or `None` if one is of a scheme that the model lacks.
pub(super) fn identities(credentials: &[Credentials]) -> Option<Arc<[AuthId]>> {
    let mut identities = Vec::new();
    for credentials in credentials {
        let ("digest", secret) = credentials.as_token()? else { return None };
        let user = secret.split(|byte| *byte == b':').next().unwrap_or_default();
        let hash = STANDARD.encode(sha1_smol::Sha1::from(secret).digest().bytes());
        let id = AuthId::new("digest", &format!("{}:{hash}", String::from_utf8_lossy(user)));
        if !identities.contains(&id) {
            identities.push(id);
        }
    }
    Some(identities.into())
}

/// Passes if the list gives any one of `wanted` to the client.
pub(super) fn check(
    acl: &[Acl],
    wanted: Permission,
    identities: &[AuthId],
) -> Result<(), ErrorCode> {
    let allows = |entry: &Acl| {
        entry.permission() & wanted != Permission::NONE
            && (entry.scheme() == "world" || identities.contains(entry.auth_id()))
    };
    if acl.iter().any(allows) { Ok(()) } else { Err(ErrorCode::NO_AUTH) }
}

/// The list that the server stores for the one that a client gives.
pub(super) fn resolve(
    acl: &[Acl],
    identities: &[AuthId],
    version: Version,
) -> Result<Arc<[Acl]>, ErrorCode> {
    let mut stored = Vec::with_capacity(acl.len());
    let mut acl: Vec<_> = acl.iter().collect();
    if version == Version::V3_4 {
        // It puts the client's own identities last, and not in the place of `auth`.
        acl.sort_by_key(|entry| entry.scheme() == "auth");
    }
    for (index, &entry) in acl.iter().enumerate() {
        match (entry.scheme(), entry.id()) {
            _ if acl[..index].contains(&entry) => {}
            ("world", "anyone") => stored.push(entry.clone()),
            ("digest", id) if id.trim_end_matches(':').split(':').count() == 2 => {
                stored.push(entry.clone())
            }
            ("auth", _) if !identities.is_empty() => {
                stored.extend(identities.iter().map(|id| Acl::new(entry.permission(), id.clone())));
            }
            _ => return Err(ErrorCode::INVALID_ACL),
        }
    }
    if stored.is_empty() { Err(ErrorCode::INVALID_ACL) } else { Ok(stored.into()) }
}

/// An entry as a client without `ADMIN` sees it.
pub(super) fn without_hash(entry: &Acl) -> Acl {
    match entry.id().split_once(':') {
        Some((user, _)) => {
            Acl::new(entry.permission(), AuthId::new(entry.scheme(), &format!("{user}:x")))
        }
        None => entry.clone(),
    }
}
