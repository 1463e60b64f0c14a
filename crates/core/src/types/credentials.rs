//! The identities that a client proves on each connection.

use std::fmt;
use std::str::FromStr;

use super::{Error, ErrorKind};

/// An identity to prove on every connection. Its secret appears in no log, error or `Debug` output.
///
/// ```
/// use zk_recipes_core::{Client, Credentials};
///
/// let credentials: Credentials = "digest:billing:s3cret".parse()?;
/// assert_eq!(format!("{credentials:?}"), "Credentials(digest)");
/// let builder = Client::builder().hosts("zk1:2181").credentials(credentials);
/// # Ok::<(), zk_recipes_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Credentials(pub(crate) Mechanism);

#[derive(Clone)]
pub(crate) enum Mechanism {
    Token {
        scheme: String,
        secret: Vec<u8>,
    },
    #[cfg(feature = "sasl")]
    SaslDigest {
        user: String,
        password: String,
    },
    #[cfg(feature = "kerberos")]
    Kerberos {
        service: String,
    },
}

impl Credentials {
    /// A user and password for the `digest` scheme.
    ///
    /// The server keeps no list of these, so a wrong password is just another identity: connecting
    /// works, and protected nodes give [`NotAuthorized`](ErrorKind::NotAuthorized). The password
    /// travels in the clear unless TLS is on.
    pub fn digest(user: &str, password: &str) -> Self {
        Self::token("digest", format!("{user}:{password}"))
    }

    /// A secret for any other authentication provider on the server.
    pub fn token(scheme: impl Into<String>, secret: impl Into<Vec<u8>>) -> Self {
        Self(Mechanism::Token { scheme: scheme.into(), secret: secret.into() })
    }

    /// A user and password from the server's JAAS file, proved with SASL DIGEST-MD5.
    ///
    /// Connecting gives [`InvalidInput`](ErrorKind::InvalidInput) if either is Latin-1 but not ASCII,
    /// such as `größe`, since the client library cannot prove such text.
    #[cfg(feature = "sasl")]
    pub fn sasl_digest(user: &str, password: &str) -> Self {
        Self(Mechanism::SaslDigest { user: user.to_owned(), password: password.to_owned() })
    }

    /// The process's Kerberos ticket, for servers whose principal is `service/<host>`, where
    /// `service` is usually `zookeeper`. The ticket comes from the usual cache or `KRB5CCNAME`.
    ///
    /// With no valid ticket the servers count as [`Unavailable`](ErrorKind::Unavailable), and the client
    /// connects once there is one. The system's library blocks the thread while it asks the KDC for a
    /// server's ticket, so use a multi-threaded runtime.
    #[cfg(feature = "kerberos")]
    pub fn kerberos(service: &str) -> Self {
        Self(Mechanism::Kerberos { service: service.to_owned() })
    }

    /// Refuses what no server would accept. The client library takes only text, so it cannot be given
    /// the bytes that it should hash.
    pub(crate) fn check(&self) -> Result<(), String> {
        #[cfg(feature = "sasl")]
        if let Mechanism::SaslDigest { user, password } = &self.0 {
            for (part, text) in [("name", user), ("password", password)] {
                if !text.is_ascii() && text.chars().all(|c| c <= '\u{ff}') {
                    return Err(format!(
                        "the SASL {part} is Latin-1 but not ASCII. Servers hash such text as ISO 8859-1 and \
                         the client library as UTF-8, so it can never match: choose a {part} in ASCII"
                    ));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn is_kerberos(&self) -> bool {
        match self.0 {
            #[cfg(feature = "kerberos")]
            Mechanism::Kerberos { .. } => true,
            _ => false,
        }
    }

    /// For a [transport](crate::transport): the scheme and secret to send, unless it is proved by SASL.
    pub fn as_token(&self) -> Option<(&str, &[u8])> {
        match &self.0 {
            Mechanism::Token { scheme, secret } => Some((scheme, secret)),
            #[cfg(any(feature = "sasl", feature = "kerberos"))]
            _ => None,
        }
    }
}

/// Reads `digest:user:password`, and `sasl:user:password` with the `sasl` feature. The password may
/// contain colons. A line ending after it is dropped.
impl FromStr for Credentials {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts: Vec<_> =
            text.trim_start().trim_end_matches(['\r', '\n']).splitn(3, ':').collect();
        match parts[..] {
            ["digest", user, password] if !user.is_empty() => Ok(Self::digest(user, password)),
            #[cfg(feature = "sasl")]
            ["sasl", user, password] if !user.is_empty() => Ok(Self::sasl_digest(user, password)),
            _ => Err(Error::new(ErrorKind::InvalidInput, "read credentials", "").because(
                if cfg!(feature = "sasl") {
                    "expected digest:user:password or sasl:user:password"
                } else {
                    "expected digest:user:password"
                },
            )),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credentials({})", self.as_token().map_or("sasl", |(scheme, _)| scheme))
    }
}
