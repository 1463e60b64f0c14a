//! Access control lists: who may do what to a node.

use std::borrow::Cow;
use std::fmt;
use std::ops::{BitAnd, BitOr};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Error, ErrorKind};

/// The lengths in bytes of the hashes that a server can be set to use, from MD5 to SHA-512.
const HASH_LENGTHS: [usize; 6] = [16, 20, 28, 32, 48, 64];
const LETTERS: [(char, Permission); 5] = [
    ('c', Permission::CREATE),
    ('d', Permission::DELETE),
    ('r', Permission::READ),
    ('w', Permission::WRITE),
    ('a', Permission::ADMIN),
];

/// What an [`Acl`] entry allows. Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permission(u8);

impl Permission {
    /// To get the node's data and list its children.
    pub const READ: Self = Self(1);
    /// To set its data.
    pub const WRITE: Self = Self(2);
    /// To create children below it.
    pub const CREATE: Self = Self(4);
    /// To delete its children.
    pub const DELETE: Self = Self(8);
    /// To set its ACL.
    pub const ADMIN: Self = Self(16);
    /// All five.
    pub const ALL: Self = Self(31);
    /// None of them.
    pub const NONE: Self = Self(0);

    /// Whether it includes all of `other`.
    pub fn has(self, other: Self) -> bool {
        self & other == other
    }
}

impl BitAnd for Permission {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Permission {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// `ALL`, `NONE`, or a list such as `READ|WRITE`.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [
            (Self::READ, "READ"),
            (Self::WRITE, "WRITE"),
            (Self::CREATE, "CREATE"),
            (Self::DELETE, "DELETE"),
            (Self::ADMIN, "ADMIN"),
        ];
        match *self {
            Self::ALL => f.write_str("ALL"),
            Self::NONE => f.write_str("NONE"),
            _ => {
                let held = names.iter().filter(|(one, _)| self.has(*one)).map(|(_, name)| *name);
                f.write_str(&held.collect::<Vec<_>>().join("|"))
            }
        }
    }
}

/// Whom an [`Acl`] entry is for: an id under one of the server's schemes, such as `digest` or `ip`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AuthId {
    scheme: Cow<'static, str>,
    id: Cow<'static, str>,
}

impl AuthId {
    /// The identity `id` under `scheme`.
    pub fn new(scheme: &str, id: &str) -> Self {
        Self { scheme: scheme.to_owned().into(), id: id.to_owned().into() }
    }

    /// Like [`new`](Self::new), for a constant.
    pub const fn new_const(scheme: &'static str, id: &'static str) -> Self {
        Self { scheme: Cow::Borrowed(scheme), id: Cow::Borrowed(id) }
    }

    /// Every client: `world:anyone`.
    pub const fn anyone() -> Self {
        Self::new_const("world", "anyone")
    }

    /// The identities of the client that sets the ACL. The server stores those in its place.
    pub const fn authed() -> Self {
        Self::new_const("auth", "")
    }

    /// The scheme.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The id under that scheme.
    pub fn id(&self) -> &str {
        &self.id
    }
}

/// One entry of a node's access control list. As text it is `scheme:id:permissions`, with `all` or letters from `cdrwa`.
///
/// ```
/// use zk_recipes_core::{Acl, AuthId, Permission};
///
/// let entry = Acl::new(Permission::READ | Permission::CREATE, AuthId::anyone());
/// assert_eq!(entry.permission().to_string(), "READ|CREATE");
/// assert_eq!("world:anyone:cr".parse(), Ok(entry));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl {
    permission: Permission,
    auth_id: AuthId,
}

impl Acl {
    /// Gives `permission` to `auth_id`.
    pub const fn new(permission: Permission, auth_id: AuthId) -> Self {
        Self { permission, auth_id }
    }

    /// Like [`new`](Self::new), with the two parts of an [`AuthId`].
    pub const fn new_const(permission: Permission, scheme: &'static str, id: &'static str) -> Self {
        Self::new(permission, AuthId::new_const(scheme, id))
    }

    /// Gives `permission` to whoever has these [digest credentials](crate::Credentials::digest).
    ///
    /// ```
    /// use zk_recipes_core::{Acl, Permission};
    ///
    /// let entry = Acl::digest("super", "test", Permission::READ);
    /// assert_eq!(entry.to_string(), "digest:super:D/InIHSb7yEEbrWz8b9l71RjZJU=:r");
    /// ```
    ///
    /// The hash is SHA-1, which servers use unless their `digestAlg` is set.
    pub fn digest(user: &str, password: &str, permission: Permission) -> Self {
        let hash = sha1_smol::Sha1::from(format!("{user}:{password}")).digest().bytes();
        // As on the server, a name ends at its first colon.
        let name = user.split(':').next().unwrap_or(user);
        Self::new(
            permission,
            AuthId::new("digest", &format!("{name}:{}", BASE64_STANDARD.encode(hash))),
        )
    }

    /// Whether it is a digest entry that no credentials could match. Servers would store it.
    pub(crate) fn lacks_hash(&self) -> bool {
        let hash = || BASE64_STANDARD.decode(self.id().split_once(':')?.1).ok();
        self.scheme() == "digest" && !hash().is_some_and(|hash| HASH_LENGTHS.contains(&hash.len()))
    }

    /// What it allows.
    pub fn permission(&self) -> Permission {
        self.permission
    }

    /// Whom it is for.
    pub fn auth_id(&self) -> &AuthId {
        &self.auth_id
    }

    /// The scheme of its [`AuthId`].
    pub fn scheme(&self) -> &str {
        self.auth_id.scheme()
    }

    /// The id of its [`AuthId`].
    pub fn id(&self) -> &str {
        self.auth_id.id()
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = LETTERS.iter().filter(|(_, one)| self.permission.has(*one));
        write!(f, "{}:{}:{}", self.scheme(), self.id(), String::from_iter(held.map(|it| it.0)))
    }
}

/// No error quotes the entry, in case a password was typed into it.
impl FromStr for Acl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refusal = |cause| Error::new(ErrorKind::InvalidAcl, "read an ACL", "").because(cause);
        let form = "write each entry as scheme:id:permissions, as in world:anyone:r or auth::cdrwa";
        let (scheme, rest) = text.trim().split_once(':').ok_or_else(|| refusal(form))?;
        let (id, letters) = rest.rsplit_once(':').ok_or_else(|| refusal(form))?;
        let entry = Self::new(Permission::NONE, AuthId::new(scheme, id));
        if entry.lacks_hash() {
            return Err(refusal(
                "a digest entry takes user:hash, not a password; \
                 give the credentials to the client, as in ZK_AUTH, and write auth::cdrwa",
            ));
        }
        let letters = letters.to_lowercase();
        let add = |all, letter| Some(all | LETTERS.iter().find(|it| it.0 == letter)?.1);
        let permission = if letters == "all" {
            Some(Permission::ALL)
        } else {
            letters.chars().try_fold(Permission::NONE, add)
        };
        let cause =
            "permissions are `all`, or letters from cdrwa: create, delete, read, write, admin";
        Ok(Self { permission: permission.ok_or_else(|| refusal(cause))?, ..entry })
    }
}
