//! Reads connect strings as people type them.

use std::fmt;
use std::net::Ipv6Addr;

use super::{Error, ErrorKind};

const DEFAULT_PORT: u16 = 2181;

/// One entry of a connect string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A host name or an IP address.
    pub name: String,
    /// The port for clients.
    pub port: u16,
}

impl Host {
    /// The hosts of a connect string, each once, as a client would read it.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput), with what is wrong with it.
    pub fn list(connect_string: &str) -> Result<Vec<Self>, Error> {
        let refusal = |cause| Error::new(ErrorKind::InvalidInput, "connect", "").because(cause);
        parse(connect_string).map(|(hosts, _)| hosts).map_err(refusal)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// The hosts, and the chroot without a trailing slash, which is empty if there is none.
pub(crate) fn parse(text: &str) -> Result<(Vec<Host>, String), String> {
    if text.contains('@') {
        return Err("credentials do not go in the connect string".into());
    }
    let text =
        text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\''));
    let text = ["zookeeper://", "zk://", "tcp://"]
        .iter()
        .fold(text.to_owned(), |text, scheme| text.replace(scheme, ""));
    if let Some((scheme, _)) = text.split_once("://") {
        return Err(format!(
            "the scheme in {scheme:?} is not understood: give host:port, and set TLS as an option"
        ));
    }
    if let Some((_, query)) = text.split_once('?') {
        // Only the keys are shown, since a value may be a password.
        let keys: Vec<_> = query.split('&').filter_map(|pair| pair.split('=').next()).collect();
        return Err(format!(
            "the query after '?' (with {keys:?}) is not understood: remove it, and set options on the builder"
        ));
    }
    let mut hosts = Vec::new();
    let mut chroot: Option<&str> = None;
    for part in text.split([',', ';', '\n']) {
        let (addresses, path) = part.split_at(part.find('/').unwrap_or(part.len()));
        for address in addresses.split_whitespace() {
            let address = if path.is_empty() { address } else { without_hbase_colon(address) };
            let host = parse_host(address)?;
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        let path = path.trim().trim_end_matches('/');
        if path.contains(char::is_whitespace) {
            return Err(format!(
                "{path:?} could be a chroot or more hosts: put commas between hosts"
            ));
        }
        match chroot {
            _ if path.is_empty() => {}
            Some(first) if first != path => {
                return Err(format!("there are two chroots, {first:?} and {path:?}"));
            }
            _ => chroot = Some(path),
        }
    }
    if hosts.is_empty() {
        return Err("the connect string names no host".into());
    }
    Ok((hosts, chroot.unwrap_or_default().to_owned()))
}

/// HBase writes its cluster keys as `host:port:/chroot`. Any other final colon lacks its port.
fn without_hbase_colon(address: &str) -> &str {
    let has_port = |rest: &&str| {
        rest.rsplit_once(':').is_some_and(|(_, port)| port.bytes().all(|c| c.is_ascii_digit()))
    };
    address.strip_suffix(':').filter(has_port).unwrap_or(address)
}

fn parse_host(address: &str) -> Result<Host, String> {
    let (name, port) = match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((name, rest)) if name.parse::<Ipv6Addr>().is_ok() => {
            (name, rest.strip_prefix(':').unwrap_or(rest))
        }
        Some(_) => return Err(format!("{address:?} has no IPv6 address in its brackets")),
        None if address.contains('=') => {
            return Err(format!(
                "{address:?} is a line of a configuration file: give only the host and its client port, \
                 which is usually 2181 and not one of the ports that servers use among themselves"
            ));
        }
        None if address.matches(':').count() > 1 => return Err(explain_colons(address)),
        None => {
            let (name, port) = address.split_once(':').unwrap_or((address, ""));
            if name.chars().all(|c| c.is_ascii_digit()) {
                return Err(format!("{address:?} looks like a port without a host"));
            }
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')) {
                return Err(format!("{name:?} is not a host name"));
            }
            (name, port)
        }
    };
    let port = match port.parse() {
        _ if address.ends_with(':') => {
            return Err(format!(
                "{address:?} has no port after its colon, which could mean {DEFAULT_PORT} or a variable that \
                 is not set: give the port, or remove the colon"
            ));
        }
        _ if port.is_empty() => DEFAULT_PORT,
        Ok(port @ 1..) => port,
        _ => return Err(format!("{address:?} has no port between 1 and 65535")),
    };
    Ok(Host { name: name.to_owned(), port })
}

/// Says what an address with several colons most likely is.
fn explain_colons(address: &str) -> String {
    let is_ipv6 = |text: &str| text.parse::<Ipv6Addr>().is_ok();
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let (first, rest) = address.split_once(':').unwrap_or_default();
    if is_ipv6(address) || address.rsplit_once(':').is_some_and(|(front, _)| is_ipv6(front)) {
        format!("the port in {address:?} is unclear: write IPv6 addresses as [::1]:2181")
    } else if rest.split(':').next().is_some_and(is_port) {
        format!("{address:?} has more after its port: give only the host and its client port")
    } else {
        format!("{address:?} starts with \"{first}:\", which is not part of a host: remove that")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(text: &str) -> String {
        let (hosts, chroot) = parse(text).unwrap();
        hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",") + &chroot
    }

    #[test]
    fn untidy_strings_mean_the_same_as_the_clean_one() {
        for text in [
            "a:2181,b:2182/shop",
            " a:2181 , b:2182/shop/ \r\n",
            "a,b:2182,/shop",
            "a:2181/shop,b:2182/shop,",
            "a:2181;b:2182/shop",
            "a:2181 b:2182 /shop",
            "a:2181\r\nb:2182/shop\r\n",
            "\u{feff}\"zk://a:2181,b:2182/shop\"",
            "a,a:2181,b:2182/shop",
            "a:2181,b:2182:/shop",
        ] {
            assert_eq!(clean(text), "a:2181,b:2182/shop", "{text:?}");
        }
        assert_eq!(clean("[::1],[::2]:5/"), "[::1]:2181,[::2]:5");
        assert_eq!(clean("[::1]:5:/hbase"), "[::1]:5/hbase");
    }

    #[test]
    fn unclear_strings_name_their_problem() {
        for (text, words) in [
            (" , ", "no host"),
            ("/shop", "no host"),
            ("a:2181,2182", "port without a host"),
            ("zk1:", "no port after its colon"),
            ("zk1:,zk2:2181", "no port after its colon"),
            ("zk1:/chroot", "no port after its colon"),
            ("zk1::/chroot", "no port after its colon"),
            ("[::1]:", "no port after its colon"),
            ("[::1]:/chroot", "no port after its colon"),
            ("a: 2181", "no port after its colon"),
            ("a:99999", "between 1 and 65535"),
            ("::1:2181", "IPv6"),
            ("a/x,b/y", "two chroots"),
            ("a/x b/x", "commas"),
            ("https://a", "scheme"),
            ("me:secret@a", "credentials"),
            ("zookeeper://a/reg?app=shop&password=secret", r#"query after '?' (with ["app", "#),
            ("zk:a:2181", r#"starts with "zk:""#),
            ("server.1=a:2888:3888", "configuration file"),
            ("a:2888:3888", "more after its port"),
            ("fe80::1", "IPv6"),
        ] {
            let message = parse(text).unwrap_err();
            assert!(message.contains(words) && !message.contains("secret"), "{text:?}: {message}");
        }
    }
}
