//! `zkr status`, which checks each server of the connect string by itself.
//!
//! A server serves if it opens a session and gets a `sync` through the quorum. Its own word is not
//! enough, since a server that is cut off reports its old role for a while. The role and version come
//! from `srvr`, the one four-letter command that servers allow by default.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use zk_recipes::transport::Host;
use zk_recipes::{ClientOptions, ErrorKind};

use crate::connect;
use crate::output::{Output, line, table};
use crate::stderr::complain;

/// The exit codes, which are "warning" and "critical" to monitoring systems.
const SOME_SERVE: u8 = 1;
const NONE_SERVES: u8 = 2;
const LONGEST_REPLY: u64 = 1 << 16;

struct Serving {
    role: Option<String>,
    version: Option<String>,
    round_trip: Duration,
}

pub async fn run(options: Result<ClientOptions>, output: Output) -> ExitCode {
    async { report(&options?, output).await }.await.unwrap_or_else(|error| {
        complain(format_args!("{}", crate::hints::describe(&error)));
        NONE_SERVES.into()
    })
}

async fn report(options: &ClientOptions, output: Output) -> Result<ExitCode> {
    let hosts: Vec<_> = Host::list(&options.hosts)?.iter().map(Host::to_string).collect();
    let checks = join_all(hosts.iter().map(|host| check(options, host))).await;
    let header = ["SERVER", "ROLE", "VERSION", "ROUND TRIP", "STATE"];
    let (mut json, mut rows, mut serving) = (Vec::new(), vec![header.map(String::from)], 0);
    for (host, check) in hosts.iter().zip(checks) {
        match check? {
            Ok(Serving { role, version, round_trip }) => {
                let millis = round_trip.as_micros() as f64 / 1000.0;
                json.push(json!({
                    "server": host, "serving": true,
                    "role": role, "version": version, "round_trip_ms": millis,
                }));
                let [role, version] = [&role, &version].map(|it| it.as_deref().unwrap_or("?"));
                rows.push([host, role, version, &format!("{millis:.1} ms"), "serving"].map(line));
                serving += 1;
            }
            Err(error) => {
                json.push(json!({ "server": host, "serving": false, "error": error.to_string() }));
                rows.push([host, "-", "-", "-", &format!("not serving: {error}")].map(line));
            }
        }
    }
    // The exit code is the answer, whether or not anyone reads the output.
    let _ = output.show(json.into(), table(rows));
    Ok(match serving {
        0 => NONE_SERVES.into(),
        _ if serving < hosts.len() => SOME_SERVE.into(),
        _ => ExitCode::SUCCESS,
    })
}

/// The outer error is a mistake in the options, and the inner one the server's failure.
async fn check(options: &ClientOptions, host: &str) -> Result<zk_recipes::Result<Serving>> {
    let client = match connect::builder(options)?.hosts(host).connect().await {
        Ok(client) => client,
        Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error.into()),
        Err(error) => return Ok(Err(error)),
    };
    let (limit, sent) = (options.connection_timeout, Instant::now());
    let synced = connect::within(limit, "sync", "", client.sync()).await;
    let (round_trip, address) = (sent.elapsed(), client.health().server);
    let _ = timeout(limit, connect::close(&client)).await;
    if let Err(error) = synced {
        return Ok(Err(error));
    }
    let reply = timeout(limit, srvr(options, address.as_deref().unwrap_or(host))).await;
    let reply = reply.ok().and_then(Result::ok).unwrap_or_default();
    let field = |label| reply.lines().find_map(|line| line.strip_prefix(label));
    let version = field("Zookeeper version: ").and_then(|full| full.split(['-', ',']).next());
    let (role, version) = (field("Mode: ").map(String::from), version.map(String::from));
    Ok(Ok(Serving { role, version, round_trip }))
}

async fn srvr(options: &ClientOptions, address: &str) -> Result<String> {
    let stream = TcpStream::connect(address).await?;
    let Some(tls) = tls(options)? else { return ask(stream).await };
    let (name, _) = address.rsplit_once(':').context("no port")?;
    let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())?;
    ask(tls.connect(name, stream).await?).await
}

async fn ask(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<String> {
    stream.write_all(b"srvr").await?;
    stream.flush().await?;
    let mut reply = Vec::new();
    // A server may end the connection abruptly once it has answered.
    let _ = stream.take(LONGEST_REPLY).read_to_end(&mut reply).await;
    Ok(String::from_utf8_lossy(&reply).into_owned())
}

fn tls(options: &ClientOptions) -> Result<Option<TlsConnector>> {
    let Some(authorities) = &options.tls_ca else { return Ok(None) };
    let pem =
        |file| anyhow::Ok(std::fs::read_to_string(file)?.trim_start_matches('\u{feff}').to_owned());
    let certificates = |file| {
        anyhow::Ok(
            CertificateDer::pem_slice_iter(pem(file)?.as_bytes()).collect::<Result<Vec<_>, _>>()?,
        )
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(authorities)?);
    let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match (&options.tls_cert, &options.tls_key) {
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())?;
            config.with_client_auth_cert(certificates(chain)?, key)?
        }
        _ => config.with_no_client_auth(),
    };
    Ok(Some(Arc::new(config).into()))
}
