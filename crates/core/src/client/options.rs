//! A client's options as plain data, from a configuration file or the environment.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::ClientBuilder;
use super::builder::{DEFAULT_REQUEST_SIZE, DEFAULT_TIMEOUT};
use crate::types::{Acl, Credentials, Error, ErrorKind, Result, duration, hosts};

/// Those options of a [`ClientBuilder`] that can be written down. It converts to one with `try_into`.
///
/// With the `serde` feature both can be deserialized. Every key may be left out, and an unknown one is refused by name. No error
/// and no `Debug` output shows a secret.
///
/// ```
/// # #[cfg(all(feature = "serde", feature = "json"))] {
/// let builder: zk_recipes_core::ClientBuilder = serde_json::from_str(r#"{
///     "hosts": "zk1:2181,zk2:2181/shop",
///     "session_timeout": "20s",
///     "credentials": "digest:billing:s3cret",
///     "acl": ["auth::all", "world:anyone:r"]
/// }"#).unwrap();
/// # }
/// ```
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct ClientOptions {
    /// [`hosts`](ClientBuilder::hosts), as one text or a list; `localhost:2181` by default.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::hosts"))]
    pub hosts: String,
    /// [`namespace`](ClientBuilder::namespace).
    pub namespace: String,
    /// [`require_namespace`](ClientBuilder::require_namespace).
    pub require_namespace: bool,
    /// [`follow_ensemble`](ClientBuilder::follow_ensemble).
    pub follow_ensemble: bool,
    /// `compress_everything`, which needs the `gzip` feature.
    pub compress_everything: bool,
    /// [`session_timeout`](ClientBuilder::session_timeout), with its [unit](crate::parse_duration).
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::duration"))]
    pub session_timeout: Duration,
    /// [`connection_timeout`](ClientBuilder::connection_timeout), with its unit.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::duration"))]
    pub connection_timeout: Duration,
    /// [`credentials`](ClientBuilder::credentials) such as `digest:user:password`, as one text or a list.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::parsed"))]
    pub credentials: Vec<Credentials>,
    /// A PEM file of authorities, which turns TLS on. That needs the `tls` feature.
    pub tls_ca: Option<PathBuf>,
    /// A PEM file with the client's certificate chain.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the client's key.
    pub tls_key: Option<PathBuf>,
    /// [`acl`](ClientBuilder::acl), as entries such as `world:anyone:r`. With none it is the default.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::parsed"))]
    pub acl: Vec<Acl>,
    /// [`max_request_size`](ClientBuilder::max_request_size).
    pub max_request_size: usize,
    /// [`identity`](ClientBuilder::identity).
    pub identity: Option<String>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            hosts: "localhost:2181".to_owned(),
            namespace: String::new(),
            require_namespace: false,
            follow_ensemble: false,
            compress_everything: false,
            session_timeout: DEFAULT_TIMEOUT,
            connection_timeout: DEFAULT_TIMEOUT,
            credentials: Vec::new(),
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
            acl: Vec::new(),
            max_request_size: DEFAULT_REQUEST_SIZE,
            identity: None,
        }
    }
}

impl ClientOptions {
    /// The defaults, with what these variables say. `zkr` reads them too. An empty one counts as unset, except for the first.
    ///
    /// | Variable | Sets |
    /// |---|---|
    /// | `ZK_CONNECT` | `hosts` |
    /// | `ZK_AUTH` | `credentials` |
    /// | `ZK_SESSION_TIMEOUT`, `ZK_CONNECT_TIMEOUT` | `session_timeout`, `connection_timeout` |
    /// | `ZK_TLS_CA`, `ZK_TLS_CERT`, `ZK_TLS_KEY` | `tls_ca`, `tls_cert`, `tls_key` |
    /// | `ZK_MAX_REQUEST_SIZE` | `max_request_size` |
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput), which names the variable.
    pub fn from_env() -> Result<Self> {
        let defaults = Self::default();
        let file = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let hosts = std::env::var_os("ZK_CONNECT").map(|it| it.to_string_lossy().into_owned());
        let credentials =
            variable("ZK_AUTH", |text| text.parse().map_err(|it: Error| it.in_words()))?;
        let size =
            |text: &str| text.trim().parse().or(Err("it is not a number of bytes".to_owned()));
        Ok(Self {
            hosts: hosts.unwrap_or(defaults.hosts),
            credentials: Vec::from_iter(credentials),
            session_timeout: variable("ZK_SESSION_TIMEOUT", duration::parse)?
                .unwrap_or(DEFAULT_TIMEOUT),
            connection_timeout: variable("ZK_CONNECT_TIMEOUT", duration::parse)?
                .unwrap_or(DEFAULT_TIMEOUT),
            tls_ca: file("ZK_TLS_CA"),
            tls_cert: file("ZK_TLS_CERT"),
            tls_key: file("ZK_TLS_KEY"),
            max_request_size: variable("ZK_MAX_REQUEST_SIZE", size)?
                .unwrap_or(DEFAULT_REQUEST_SIZE),
            ..defaults
        })
    }
}

fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|it| !it.is_empty()) else { return Ok(None) };
    let parsed = value.to_str().ok_or_else(|| "it is not UTF-8".to_owned()).and_then(parse);
    parsed.map(Some).map_err(|cause| refusal(&format!("{name}: {cause}")))
}

fn refusal(cause: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, "read the client's options", "").because(cause)
}

/// It reads the files for TLS.
impl TryFrom<ClientOptions> for ClientBuilder {
    type Error = Error;

    fn try_from(options: ClientOptions) -> Result<Self> {
        let mut builder = Self::default()
            .hosts(options.hosts)
            .namespace(options.namespace)
            .session_timeout(options.session_timeout)
            .connection_timeout(options.connection_timeout)
            .max_request_size(options.max_request_size);
        builder = options.credentials.into_iter().fold(builder, Self::credentials);
        builder = options.identity.into_iter().fold(builder, Self::identity);
        if !options.acl.is_empty() {
            builder = builder.acl(options.acl);
        }
        if options.require_namespace {
            builder = builder.require_namespace();
        }
        if options.follow_ensemble {
            builder = builder.follow_ensemble();
        }
        builder = match options.compress_everything {
            false => builder,
            #[cfg(feature = "gzip")]
            true => builder.compress_everything(),
            #[cfg(not(feature = "gzip"))]
            true => return Err(refusal("compress_everything needs the `gzip` feature")),
        };
        match (options.tls_ca, options.tls_cert, options.tls_key) {
            (None, None, None) => Ok(builder),
            #[cfg(feature = "tls")]
            (Some(ca), None, None) => Ok(builder.tls(crate::transport::Tls::trusting_file(ca)?)),
            #[cfg(feature = "tls")]
            (Some(ca), Some(chain), Some(key)) => Ok(builder
                .tls(crate::transport::Tls::trusting_file(ca)?.with_identity_files(chain, key)?)),
            _ if cfg!(feature = "tls") => {
                Err(refusal("the TLS cert and key go together, and need a CA"))
            }
            _ => Err(refusal("TLS needs the `tls` feature")),
        }
    }
}

impl fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientOptions")
            .field("hosts", &hosts::parse(&self.hosts))
            .field("namespace", &self.namespace)
            .field("session_timeout", &self.session_timeout)
            .field("credentials", &self.credentials)
            .field("tls_ca", &self.tls_ca)
            .finish_non_exhaustive()
    }
}

/// Reads values as text, so that no error of serde's own quotes one.
#[cfg(feature = "serde")]
mod text {
    use std::str::FromStr;
    use std::time::Duration;

    use serde::de::{Deserialize, Deserializer, Error};

    #[derive(serde::Deserialize)]
    #[serde(untagged, expecting = "expected a text, or a list of texts")]
    enum Texts {
        One(String),
        Many(Vec<String>),
        Number(f64),
    }

    fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
        Ok(match Texts::deserialize(from)? {
            Texts::One(text) => vec![text],
            Texts::Many(texts) => texts,
            Texts::Number(number) => vec![number.to_string()],
        })
    }

    pub(super) fn hosts<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        texts(from).map(|hosts| hosts.join(","))
    }

    pub(super) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        crate::types::parse_duration(&texts(from)?.join(" ")).map_err(Error::custom)
    }

    pub(super) fn parsed<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
    where
        D: Deserializer<'de>,
        T: FromStr<Err = crate::types::Error>,
    {
        texts(from)?.iter().map(|text| text.parse().map_err(Error::custom)).collect()
    }
}
