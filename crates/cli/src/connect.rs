//! Makes a client from the options and the environment, and closes it when `zkr` is done.

use std::time::Duration;

use anyhow::Result;
use zk_recipes::{Client, ClientBuilder, ClientOptions, Error, ErrorKind};

use crate::args::Connection;
use crate::hints::Hint;

/// What the environment says, unless the command line says otherwise.
pub fn options(given: Connection) -> Result<ClientOptions> {
    let mut options = ClientOptions::from_env()?;
    options.hosts = given.connect.unwrap_or(options.hosts);
    options.session_timeout = given.session_timeout.unwrap_or(options.session_timeout);
    options.connection_timeout = given.connect_timeout.unwrap_or(options.connection_timeout);
    options.max_request_size = given.max_request_size.unwrap_or(options.max_request_size);
    options.tls_ca = given.tls_ca.or(options.tls_ca);
    options.tls_cert = given.tls_cert.or(options.tls_cert);
    options.tls_key = given.tls_key.or(options.tls_key);
    Ok(options)
}

pub fn builder(options: &ClientOptions) -> Result<ClientBuilder> {
    ClientBuilder::try_from(options.clone())
        .hint(ErrorKind::InvalidInput, "check --tls-ca, --tls-cert and --tls-key")
}

/// A command that creates no nodes does not create the chroot either, so a mistyped one is an error.
pub async fn open(builder: ClientBuilder, creates_nodes: bool) -> Result<Client> {
    let builder = if creates_nodes { builder } else { builder.require_namespace() };
    builder.connect().await.hint(ErrorKind::NoNode, "check the chroot in --connect or ZK_CONNECT")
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
