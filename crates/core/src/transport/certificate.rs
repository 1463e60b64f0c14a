//! Says what is wrong with a certificate where rustls or the server does not.
//!
//! Java accepts some certificates that rustls refuses. The client library takes no verifier of ours, so
//! all that can be done for those is to say how to make one that works.

use std::net::IpAddr;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{CertificateError, Error, RootCertStore};

/// Whether the client's own certificate is outside its dates, which a server's alert does not tell.
pub(super) fn explain_dates(
    own: &CertificateDer<'_>,
    provider: Arc<CryptoProvider>,
) -> Option<&'static str> {
    // The dates are checked before the issuer, so any authority will do.
    let mut roots = RootCertStore::empty();
    roots.add(own.clone()).ok()?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().ok()?;
    match verifier.verify_client_cert(own, &[], UnixTime::now()).err()? {
        Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. },
        ) => Some("the client's certificate has expired"),
        Error::InvalidCertificate(
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. },
        ) => Some("the client's certificate is not valid yet"),
        _ => None,
    }
}

/// What is wrong with the client's own certificate or key.
pub(super) fn explain_own(error: &Error) -> Option<String> {
    is(error, "UnsupportedCertVersion").then(|| version_1("client", "basicConstraints=CA:FALSE"))
}

/// What is wrong with the certificate of the server at `host`.
pub(super) fn explain_servers(error: &Error, host: &str) -> Option<String> {
    let kind = if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" };
    let name = format!("subjectAltName={kind}:{host}");
    if is(error, "UnsupportedCertVersion") {
        return Some(version_1("server", &name));
    }
    is(error, "CaUsedAsEndEntity").then(|| {
        format!(
            "the server's certificate is marked as an authority's, which rustls refuses even if it is \
             trusted. Make it again, and give `openssl req -x509` the options \
             `-addext basicConstraints=CA:FALSE -addext {name}`"
        )
    })
}

fn version_1(owner: &str, extension: &str) -> String {
    format!(
        "the {owner}'s certificate is of X.509 version 1, and rustls takes only version 3. Sign it again, \
         and give `openssl x509 -req` the option `-extfile FILE`, where FILE has the line `{extension}`"
    )
}

/// rustls has no variants for these errors, and does not export their type.
fn is(error: &Error, name: &str) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(it)) if format!("{it:?}").contains(name))
}
