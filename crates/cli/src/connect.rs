//! Makes a client from the options and the environment, and closes it when `zkr` is done.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use zk_recipes::{Client, ClientBuilder, Error, ErrorKind, Tls};

use crate::args::Connection;
use crate::hints::Hint;

pub fn builder(options: &Connection) -> Result<ClientBuilder> {
    let mut builder = Client::builder()
        .hosts(&options.connect)
        .session_timeout(options.session_timeout)
        .connection_timeout(options.connect_timeout)
        .max_request_size(options.max_request_size);
    if let Some(auth) = credentials() {
        builder = builder.credentials(
            auth.to_str().context("ZK_AUTH is not UTF-8")?.parse().context("ZK_AUTH")?,
        );
    }
    Ok(match (&options.tls_ca, &options.tls_cert, &options.tls_key) {
        (None, None, None) => builder,
        (Some(ca), None, None) => builder.tls(Tls::trusting(&read(ca)?)?),
        (Some(ca), Some(cert), Some(key)) => {
            builder.tls(Tls::trusting(&read(ca)?)?.with_identity(&read(cert)?, &read(key)?)?)
        }
        _ => bail!("--tls-cert and --tls-key go together, and need --tls-ca"),
    })
}

/// A command that creates no nodes does not create the chroot either, so a mistyped one is an error.
pub async fn open(builder: ClientBuilder, creates_nodes: bool) -> Result<Client> {
    let builder = if creates_nodes { builder } else { builder.require_namespace() };
    builder.connect().await.hint(ErrorKind::NoNode, "check the chroot in --connect or ZK_CONNECT")
}

pub fn has_credentials() -> bool {
    credentials().is_some()
}

fn credentials() -> Option<OsString> {
    std::env::var_os("ZK_AUTH").filter(|auth| !auth.is_empty())
}

pub fn read(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Frees the client's nodes at once if a server is at hand, and otherwise leaves them to expire.
pub async fn close(client: &Client) {
    let limit =
        if client.state().is_connected() { Duration::MAX } else { Duration::from_millis(500) };
    let _ = tokio::time::timeout(limit, client.close()).await;
}

/// Gives `attempt` the time that the user allows, which unlike a recipe's limit is never exceeded.
pub async fn within<T>(
    limit: Duration,
    operation: &'static str,
    path: &str,
    attempt: impl Future<Output = zk_recipes::Result<T>>,
) -> zk_recipes::Result<T> {
    let late =
        Error::new(ErrorKind::Timeout, operation, path).because(format!("not within {limit:?}"));
    tokio::time::timeout(limit, attempt).await.unwrap_or(Err(late))
}
