//! The default transport: TCP or TLS to real servers, the system's clock and its random numbers.

use std::collections::HashMap;
use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::Handle;
use tokio::time::{Sleep, timeout};

use super::{
    BoxFuture, ConnectError, ConnectOptions, Connected, Diagnosis, Endpoint, Host, Instant,
    Transport, adapter,
};
use crate::types::lock;

/// How long a server gets to hang up on a new connection, beyond the link's round trip.
const TIME_TO_HANG_UP: Duration = Duration::from_millis(200);

pub(crate) struct Tcp {
    pub(crate) tokio: Handle,
    /// Unlike the standard clock, this one runs on while the machine is suspended.
    pub(crate) clock_start: boot_time::Instant,
    pub(crate) uses_kerberos: bool,
    /// What the last lookup gave, for each name that the client library connects by.
    pub(crate) addresses: Mutex<HashMap<String, Vec<IpAddr>>>,
    #[cfg(feature = "tls")]
    /// With how long its provider may take.
    pub(crate) tls: Option<(crate::types::Source<super::Tls>, Duration)>,
}

impl Tcp {
    /// Where a connection to `endpoint` may have gone.
    #[cfg(unix)]
    pub(super) fn addresses_of(&self, endpoint: &Endpoint) -> Vec<IpAddr> {
        match endpoint.address {
            Some(address) => vec![address],
            None => lock(&self.addresses).get(&endpoint.host.name).cloned().unwrap_or_default(),
        }
    }

    /// The certificates for the next connection, or why there are none.
    #[cfg(feature = "tls")]
    pub(super) async fn current_tls(&self) -> Result<Option<super::Tls>, String> {
        let Some((source, limit)) = &self.tls else { return Ok(None) };
        let reading = async {
            let tls = source.get().await.map_err(|cause| format!("its provider {cause}"))?;
            tls.read_again().await
        };
        let read = timeout(*limit, reading).await;
        let read =
            read.unwrap_or_else(|_| Err("its files or its provider have not answered".to_owned()));
        read.map(Some).map_err(|cause| format!("TLS: {cause}"))
    }

    fn hung_up(&self) -> Diagnosis {
        let cause = "closes new connections at once; it may be at its maxClientCnxns for this address (a \
                     client with caches or watches needs two) or at its maxCnxns, or be a proxy with no \
                     server behind it";
        // Recent servers spare themselves a TLS handshake that could lead to no session.
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return format!("{cause}, or lack a quorum").as_str().into();
        }
        cause.into()
    }
}

impl Transport for Tcp {
    fn now(&self) -> Instant {
        Instant::from_start(self.clock_start.elapsed())
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        // The caller may be on a thread that has no runtime of its own.
        let _runtime = self.tokio.enter();
        tokio::time::sleep(duration)
    }

    fn works_on_any_runtime(&self) -> bool {
        true
    }

    fn random(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, Result<Vec<Endpoint>, String>> {
        async move {
            let found = lookup_host((host.name.as_str(), host.port)).await;
            let (mut addresses, mut needs_name) = (Vec::new(), host.name.parse::<IpAddr>().is_ok());
            for address in found.map_err(|error| error.to_string())? {
                // An endpoint's address has no room for the interface of a link-local one.
                needs_name |= matches!(address, SocketAddr::V6(address) if address.scope_id() != 0);
                if !addresses.contains(&Some(address.ip())) {
                    addresses.push(Some(address.ip()));
                }
            }
            // The client library verifies a certificate against whatever it connects to, so an address
            // works only if the certificate lists it too.
            #[cfg(feature = "tls")]
            let needs_name = needs_name || self.tls.is_some();
            if needs_name {
                let found = addresses.iter().flatten().copied().collect();
                lock(&self.addresses).insert(host.name.clone(), found);
            }
            // Otherwise the name is avoided, since the library would look it up again, and that may hang.
            match addresses.len() {
                1 if needs_name => addresses = vec![None],
                2.. if needs_name => addresses.insert(0, None),
                _ => {}
            }
            Ok(addresses
                .into_iter()
                .map(|address| Endpoint { host: host.clone(), address })
                .collect())
        }
        .boxed()
    }

    fn connect<'a>(
        &'a self,
        options: ConnectOptions<'a>,
    ) -> BoxFuture<'a, Result<Connected, ConnectError>> {
        adapter::connect(self, options).boxed()
    }

    fn diagnose<'a>(&'a self, endpoint: &'a Endpoint) -> BoxFuture<'a, Diagnosis> {
        async move {
            #[cfg(feature = "tls")]
            let tls = match self.current_tls().await {
                Ok(tls) => tls,
                Err(cause) => return cause.as_str().into(),
            };
            let Endpoint { host, address } = endpoint;
            let name = address.map_or_else(|| host.name.clone(), |address| address.to_string());
            let began = self.now();
            let stream = match TcpStream::connect((name, host.port)).await {
                Ok(stream) => stream,
                // The server can accept and hang up before this side has seen that it is connected.
                Err(error)
                    if matches!(error.kind(), ConnectionReset | ConnectionAborted | BrokenPipe) =>
                {
                    return self.hung_up();
                }
                Err(error) => return error.to_string().as_str().into(),
            };
            // A server at its limit hangs up before it reads, and one without a quorum only afterwards.
            let limit = self.now() - began + TIME_TO_HANG_UP;
            if let Ok(Ok(0) | Err(_)) = timeout(limit, stream.peek(&mut [0])).await {
                return self.hung_up();
            }
            // The client library does not pass on why it got no ticket.
            let no_session = |question: &str| {
                let ticket = " (for Kerberos, check `klist` and the server's principal)";
                let ticket = if self.uses_kerberos { ticket } else { "" };
                format!("accepts connections but opens no session; {question}{ticket}")
                    .as_str()
                    .into()
            };
            #[cfg(feature = "tls")]
            if let Some(tls) = &tls {
                let lapse = tls.lapse().map(|lapse| format!("{lapse}; ")).unwrap_or_default();
                return match tls.objection(&host.name, stream).await {
                    Some(objection) => {
                        Diagnosis { cause: format!("TLS: {lapse}{objection}"), is_objection: true }
                    }
                    None => no_session(&format!("{lapse}is it a TLS port, and does it trust us?")),
                };
            }
            no_session("it may lack a quorum, or expect TLS or credentials")
        }
        .boxed()
    }
}
