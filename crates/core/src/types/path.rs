//! Builds, splits and checks node paths.
//!
//! ```
//! use zk_recipes_core::path;
//!
//! assert_eq!(path::child("/orders", "42")?, "/orders/42");
//! assert!(path::child("/orders", "../admin").is_err()); // a name stays one name
//! assert_eq!(path::split("/orders/42"), ("/orders", "42"));
//! # Ok::<(), zk_recipes_core::Error>(())
//! ```

use std::cmp::Ordering;

use super::{Error, ErrorKind, Result};

/// How many digits the server appends to the name of a sequential node.
pub const SEQUENCE_DIGITS: usize = 10;

/// The path of the child of `parent` that is called `name`. It refuses text that is not one name; to
/// accept any text, use [`escape`].
///
/// # Errors
///
/// [`InvalidInput`](ErrorKind::InvalidInput) if ZooKeeper would not take `name` as one node's name.
pub fn child(parent: &str, name: &str) -> Result<String> {
    let flaw = if name.contains('/') {
        Some("a name cannot contain '/'".to_owned())
    } else {
        name_flaw(name)
    };
    match flaw {
        Some(flaw) => Err(Error::new(ErrorKind::InvalidInput, "use the name", name).because(flaw)),
        None => Ok(join(parent, name)),
    }
}

/// Turns any text into one node's name, which [`unescape`] turns back. Use it for keys from outside.
///
/// What ZooKeeper forbids in a name, `/` and `%` become `%XX` for each of their bytes in UTF-8. The
/// empty text becomes `%`. Anything else stays as it is.
///
/// ```
/// use zk_recipes_core::path;
///
/// let lock = path::join("/carts", &path::escape("eu/🦀"));
/// assert_eq!(lock, "/carts/eu%2F%F0%9F%A6%80");
/// assert_eq!(path::unescape(path::split(&lock).1)?, "eu/🦀");
/// # Ok::<(), zk_recipes_core::Error>(())
/// ```
pub fn escape(key: &str) -> String {
    let mut name = String::from(if key.is_empty() { "%" } else { "" });
    for c in key.chars() {
        if is_forbidden(c) || matches!(c, '/' | '%') || matches!(key, "." | "..") {
            name.extend(c.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            name.push(c);
        }
    }
    name
}

/// The text that [`escape`] made `name` from.
///
/// # Errors
///
/// [`InvalidInput`](ErrorKind::InvalidInput) if no text gives that name.
pub fn unescape(name: &str) -> Result<String> {
    let decode = || {
        let mut parts = name.split('%');
        let mut bytes = parts.next()?.as_bytes().to_vec();
        for part in parts.filter(|_| name != "%") {
            let (digits, rest) = part.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
            bytes.extend(rest.bytes());
        }
        String::from_utf8(bytes).ok()
    };
    decode().filter(|key| escape(key) == name).ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, "unescape", name).because("`escape` makes no such name")
    })
}

/// Like [`child`], without the check, for a name that the server listed or that [`escape`] made.
pub fn join(parent: &str, name: &str) -> String {
    [if parent == "/" { "" } else { parent }, "/", name].concat()
}

/// A path's parent and name. The root is its own parent, and has an empty name.
pub fn split(path: &str) -> (&str, &str) {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    (if parent.is_empty() { "/" } else { parent }, name)
}

/// How many levels `path` lies below `root`: 0 for `root` itself, `None` if it is outside.
pub fn depth_below(root: &str, path: &str) -> Option<usize> {
    if root == path {
        return Some(0);
    }
    let rest =
        path.strip_prefix(root.trim_end_matches('/')).filter(|rest| rest.starts_with('/'))?;
    Some(rest.matches('/').count())
}

/// The order of a listing that goes depth first. Unlike that of plain text, it puts `/a/b` before `/a-b`.
pub fn compare(one: &str, other: &str) -> Ordering {
    let rank = |byte: u8| if byte == b'/' { 0 } else { byte };
    one.bytes().map(rank).cmp(other.bytes().map(rank))
}

/// Checks `path` by the server's rules.
///
/// # Errors
///
/// [`InvalidInput`](ErrorKind::InvalidInput), with the rule that it breaks.
pub fn validate(path: &str) -> Result<()> {
    let flaw = match path.strip_prefix('/') {
        None => Some("a path must start with '/'".to_owned()),
        Some("") => None,
        Some(names) if names.ends_with('/') => Some("a path must not end with '/'".to_owned()),
        Some(names) => names.split('/').find_map(name_flaw),
    };
    flaw.map_or(Ok(()), |flaw| {
        Err(Error::new(ErrorKind::InvalidInput, "use the path", path).because(flaw))
    })
}

fn name_flaw(name: &str) -> Option<String> {
    match name {
        "" => Some("a name cannot be empty".to_owned()),
        "." | ".." => Some(format!("{name:?} cannot be a name")),
        _ => name
            .chars()
            .find(|c| is_forbidden(*c))
            .map(|c| format!("ZooKeeper does not allow U+{:04X} in a name", u32::from(c))),
    }
}

/// The server sees anything above U+FFFF as a surrogate pair, which it forbids.
fn is_forbidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

/// The ancestors of `path` from the top down, without the root.
pub(crate) fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end]).filter(|ancestor| !ancestor.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_the_server_refuses_are_refused_here() {
        for bad in [
            "",
            "a",
            "/a/",
            "//",
            "/a//b",
            "/a/.",
            "/a/../b",
            "/a\0",
            "/\u{1b}[2J",
            "/\u{85}",
            "/🦀",
        ] {
            assert_eq!(validate(bad).unwrap_err().kind(), ErrorKind::InvalidInput, "{bad:?}");
        }
        for good in ["/", "/a", "/a.b/..c", "/größe/注文", "/with space"] {
            assert_eq!(validate(good), Ok(()));
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_escapes_to_one_name_and_back(key in "(?s).{0,12}|[.%/2EF]{0,4}") {
            let name = escape(&key);
            assert!(child("/", &name).is_ok(), "{name:?}");
            assert_eq!(unescape(&name), Ok(key));
        }
    }

    #[test]
    fn names_that_escape_does_not_make_are_refused() {
        for name in ["", "a%", "%4", "%41", "%2f", "%FF", "%+1", "%é", "a/b"] {
            assert!(unescape(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn depth_counts_whole_names() {
        assert_eq!(depth_below("/a", "/a/b/c"), Some(2));
        assert_eq!(depth_below("/", "/a"), Some(1));
        assert_eq!(depth_below("/", "/"), Some(0));
        assert_eq!(depth_below("/a", "/ab"), None);
    }

    #[test]
    fn messages_never_carry_control_characters() {
        let message = validate("/a\u{1b}[2J\n").unwrap_err().because("\u{7}").to_string();
        assert!(!message.chars().any(char::is_control), "{message:?}");
    }
}
