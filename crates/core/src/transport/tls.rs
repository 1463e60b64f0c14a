//! The certificates for TLS, and a handshake of our own that finds out why one was refused.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::{TlsConnector, rustls};

use super::certificate;
use crate::types::{CodecError, Error, ErrorKind, Result};

/// Under TLS 1.3 a server objects to a client's certificate only after the handshake.
const LATE_OBJECTION: Duration = Duration::from_secs(1);

/// The certificate authorities to trust, and for mutual TLS the client's own certificate. A server's
/// certificate must name the host that the connect string gives for it.
///
/// Unlike Java, rustls refuses certificates of X.509 version 1, and a server's that is marked as an
/// authority's. The error says how to make one that works.
///
/// ```no_run
/// use zk_recipes_core::{Client, Tls};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let tls = Tls::trusting_file("ca.pem")?.with_identity_files("client.pem", "client.key")?;
/// let client = Client::builder().hosts("zk1.example.com:2281").tls(tls).connect().await?;
/// # Ok(()) }
/// ```
///
/// Files are read again for each connection, so a certificate that is renewed on disk needs no restart.
///
/// It uses the process's default rustls provider. If the application has installed none by the first
/// connection, `aws-lc-rs` is installed then, because the client library can take no other.
#[derive(Clone)]
pub struct Tls {
    /// PEM text.
    pub(super) authorities: String,
    pub(super) identity: Option<Identity>,
    authorities_file: Option<PathBuf>,
    /// The chain and the key.
    identity_files: Option<[PathBuf; 2]>,
}

/// A client's certificate chain and its key, as PEM text.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) chain: String,
    pub(super) key: String,
}

impl Tls {
    /// Trusts the certificate authorities in this PEM text, and no others.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if it holds no usable certificate.
    pub fn trusting(authorities: &str) -> Result<Self> {
        let (authorities_file, identity_files) = (None, None);
        let tls = Self {
            authorities: without_mark(authorities),
            identity: None,
            authorities_file,
            identity_files,
        };
        tls.checked("read the TLS authorities")
    }

    /// Like [`trusting`](Self::trusting), from a file that is read now and for each connection.
    pub fn trusting_file(authorities: impl Into<PathBuf>) -> Result<Self> {
        let file = authorities.into();
        Self::trusting(&read(&file)?).map(|tls| Self { authorities_file: Some(file), ..tls })
    }

    /// Shows this certificate chain to servers. Both arguments are PEM text.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if either is unusable, or they do not match.
    pub fn with_identity(self, chain: &str, key: &str) -> Result<Self> {
        let identity = Identity { chain: without_mark(chain), key: without_mark(key) };
        Self { identity: Some(identity), identity_files: None, ..self }
            .checked("read the TLS identity")
    }

    /// Like [`with_identity`](Self::with_identity), from files that are read now and for each connection.
    pub fn with_identity_files(
        self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Result<Self> {
        let [chain, key] = [chain.into(), key.into()];
        let tls = self.with_identity(&read(&chain)?, &read(&key)?)?;
        Ok(Self { identity_files: Some([chain, key]), ..tls })
    }

    /// The same, with what its files hold now.
    pub(super) async fn read_again(self) -> Result<Self, String> {
        if self.authorities_file.is_none() && self.identity_files.is_none() {
            return Ok(self);
        }
        let read = move || {
            let tls = match &self.authorities_file {
                Some(file) => Self { identity: self.identity, ..Self::trusting_file(file)? },
                None => self.clone(),
            };
            match self.identity_files {
                Some([chain, key]) => tls.with_identity_files(chain, key),
                None => Ok(tls),
            }
        };
        let read = tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())?;
        read.map_err(|error| format!("cannot {error}"))
    }

    pub(crate) fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    fn checked(self, operation: &'static str) -> Result<Self> {
        match self.client_config() {
            Ok(_) => Ok(self),
            Err(cause) => Err(Error::new(ErrorKind::InvalidInput, operation, "").caused_by(cause)),
        }
    }

    fn client_config(&self) -> Result<rustls::ClientConfig, CodecError> {
        let mut roots = rustls::RootCertStore::empty();
        certificates(&self.authorities)?.into_iter().try_for_each(|root| roots.add(root))?;
        let builder = rustls::ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some(Identity { chain, key }) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .or(Err("found no unencrypted PEM key"))?;
        builder.with_client_auth_cert(certificates(chain)?, key).map_err(|error| {
            certificate::explain_own(&error).map_or_else(|| error.into(), CodecError::from)
        })
    }

    /// Says so if the client's certificate has expired, or is not valid yet.
    pub(super) fn lapse(&self) -> Option<&'static str> {
        let chain = certificates(&self.identity.as_ref()?.chain).ok()?;
        certificate::explain_dates(chain.first()?, provider())
    }

    /// Repeats a handshake to learn what either side objects to, which the client library hides.
    pub(super) async fn objection(&self, host: &str, stream: TcpStream) -> Option<String> {
        let connector = TlsConnector::from(Arc::new(self.client_config().ok()?));
        let handshake = async {
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let mut stream = connector.connect(name, stream).await?;
            tokio::time::timeout(LATE_OBJECTION, stream.read_u8()).await?
        };
        let error = handshake.await.err()?;
        let error: &rustls::Error = error.get_ref()?.downcast_ref()?;
        Some(certificate::explain_servers(error, host).unwrap_or_else(|| error.to_string()))
    }
}

fn read(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).map_err(|error| {
        let cause = match file.to_string_lossy() {
            // It may be a private key.
            name if name.contains("-----BEGIN") => "it was given PEM text, and needs a path".into(),
            name => format!("{name}: {error}"),
        };
        Error::new(ErrorKind::InvalidInput, "read a TLS file", "").because(cause).with_source(error)
    })
}

fn without_mark(pem: &str) -> String {
    pem.trim_start_matches('\u{feff}').to_owned()
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, CodecError> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    Ok(found.ok().filter(|found| !found.is_empty()).ok_or("found no PEM certificate")?)
}

/// The application's choice of cryptography if it has made one, and otherwise ours.
pub(super) fn provider() -> Arc<CryptoProvider> {
    let ours = || rustls::crypto::aws_lc_rs::default_provider().into();
    CryptoProvider::get_default().map_or_else(ours, Arc::clone)
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("has_identity", &self.has_identity()).finish_non_exhaustive()
    }
}
