//! Opens the library's connection to one server, and takes over the task that it would have spawned.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::subscriber::NoSubscriber;
use zookeeper_client as zk;

use super::LibraryConnection;
use crate::transport::{ConnectError, ConnectOptions, Connected, ServerVersion, SessionGrant, Tcp};
use crate::types::{Mechanism, lock};

struct TaskCatcher(Mutex<Option<BoxFuture<'static, ()>>>);

impl spawns_core::Spawn for TaskCatcher {
    fn spawn(&self, task: spawns_core::Task) {
        *lock(&self.0) = Some(Box::into_pin(task.future));
    }
}

pub(in crate::transport) async fn connect(
    tcp: &Tcp,
    options: ConnectOptions<'_>,
) -> Result<Connected, ConnectError> {
    let host = &options.endpoint.host;
    let address = match options.endpoint.address {
        Some(address) => SocketAddr::new(address, host.port).to_string(),
        None => host.to_string(),
    };
    let (connector, scheme) = secure(tcp, connector(options)).await?;
    let (address, catcher) = (format!("{scheme}://{address}"), TaskCatcher(Mutex::new(None)));
    let mut connecting = Box::pin(connector.connect(&address));
    #[cfg(unix)]
    let mut search = super::nagle::SocketSearch::default();
    let client = poll_fn(|cx| {
        #[cfg(unix)]
        search.note_next_descriptor();
        let _scope = spawns_core::enter(&catcher);
        unlogged(|| connecting.poll_unpin(cx))
    })
    .await
    .map_err(connect_error)?;
    #[cfg(unix)]
    if !search.disable_nagle(&tcp.addresses_of(options.endpoint), host.port).await {
        let host = tracing::field::display(options.endpoint);
        tracing::warn!(
            host,
            "cannot find the socket to set TCP_NODELAY, so requests may be slower"
        );
    }
    let mut task = lock(&catcher.0).take().ok_or(ConnectError::Failed)?;
    let task = poll_fn(move |cx| unlogged(|| task.poll_unpin(cx))).boxed();
    let grant = SessionGrant {
        id: client.session_id().0.into(),
        timeout: client.session_timeout(),
        secret: Arc::new(client.session().clone()),
    };
    Ok((grant, Box::new(LibraryConnection::new(client, task))))
}

fn connector(options: ConnectOptions<'_>) -> zk::Connector {
    let mut connector = zk::Client::connector()
        .with_fail_eagerly()
        .with_session_timeout(options.session_timeout)
        .with_connection_timeout(options.silence_limit);
    if let Some(session) = options.session.and_then(|grant| grant.secret.downcast_ref()) {
        connector = connector.with_session(zk::SessionInfo::clone(session));
    }
    if options.version == ServerVersion::V3_4 {
        connector = connector.with_server_version(3, 4, 0);
    }
    options.credentials.iter().fold(connector, |connector, credentials| match &credentials.0 {
        Mechanism::Token { scheme, secret } => connector.with_auth(scheme, secret),
        #[cfg(feature = "sasl")]
        Mechanism::SaslDigest { user, password } => {
            connector.with_sasl(zk::SaslOptions::digest_md5(user.clone(), password.clone()))
        }
        // The server's principal has its name in it, and the library may only be given its address.
        #[cfg(feature = "kerberos")]
        Mechanism::Kerberos { service } => connector.with_sasl(
            zk::SaslOptions::gssapi()
                .with_username(service.clone())
                .with_hostname(options.endpoint.host.name.clone()),
        ),
    })
}

/// Adds TLS if it is wanted, and gives the scheme that the library's address needs.
#[cfg_attr(not(feature = "tls"), allow(unused_variables))]
async fn secure(
    tcp: &Tcp,
    connector: zk::Connector,
) -> Result<(zk::Connector, &'static str), ConnectError> {
    #[cfg(feature = "tls")]
    if let Some(tls) = tcp.current_tls().await.or(Err(ConnectError::Failed))? {
        // The library takes the process's provider, and panics if two are compiled in and none is chosen.
        let _ = crate::transport::tls::provider().as_ref().clone().install_default();
        let mut options =
            zk::TlsOptions::new().with_pem_ca(&tls.authorities).map_err(connect_error)?;
        if let Some(identity) = &tls.identity {
            options =
                options.with_pem_identity(&identity.chain, &identity.key).map_err(connect_error)?;
        }
        return Ok((connector.with_tls(options), "tcp+tls"));
    }
    Ok((connector, "tcp"))
}

/// The library logs each failed try as a warning. Core logs one line for a whole outage instead.
fn unlogged<T>(poll: impl FnOnce() -> T) -> T {
    // Setting a dispatcher where there was none would switch off tracing's fallback to `log`.
    if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        return poll();
    }
    tracing::dispatcher::with_default(&tracing::Dispatch::none(), poll)
}

fn connect_error(error: zk::Error) -> ConnectError {
    match error {
        zk::Error::SessionExpired => ConnectError::SessionExpired,
        zk::Error::AuthFailed => ConnectError::AuthFailed,
        _ => ConnectError::Failed,
    }
}
