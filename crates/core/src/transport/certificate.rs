//! Explains the certificates that Java accepts and rustls does not. The client library takes no verifier
//! of ours, so all that can be done is to say how to make one that works.

use std::net::IpAddr;

use tokio_rustls::rustls::{CertificateError, Error};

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
