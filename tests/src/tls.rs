use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use zk_recipes_testkit::TestServer;

/// A folder of keys and certificates: `server` and `me` from `ca`, and `stranger` from `other`.
pub fn certificates() -> Result<TempDir> {
    let folder = TempDir::new()?;
    for (name, issuer) in [
        ("ca", None),
        ("other", None),
        ("server", Some("ca")),
        ("me", Some("ca")),
        ("stranger", Some("other")),
    ] {
        certify(folder.path(), name, issuer)?;
    }
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name));
    std::fs::write(folder.path().join("store.pem"), read("server.key")? + &read("server.pem")?)?;
    Ok(folder)
}

/// A server with a TLS port that trusts `ca`. `client_auth` is `none` or `need`.
pub async fn tls_server(certificates: &Path, client_auth: &str) -> Result<TestServer> {
    let builder = TestServer::builder()
        .secure_port()
        .setting("ssl.keyStore.location", certificates.join("store.pem").display())
        .setting("ssl.trustStore.location", certificates.join("ca.pem").display())
        .setting("ssl.clientAuth", client_auth);
    Ok(builder.start().await?)
}

/// Makes `<name>.key` and `<name>.pem`: an authority, or a certificate for localhost from `issuer`.
fn certify(folder: &Path, name: &str, issuer: Option<&str>) -> Result<()> {
    let mut words = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
    );
    if let Some(issuer) = issuer {
        words += &format!(
            " -CA {issuer}.pem -CAkey {issuer}.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        );
    }
    openssl(folder, &words)
}

/// Replaces `me.pem` with one for the same key that is valid between two times such as `20010101000000Z`.
pub fn certify_between(folder: &Path, start: &str, end: &str) -> Result<()> {
    let config = "[ca]\ndefault_ca=it\n[it]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n\
                  default_md=sha256\npolicy=names\nx509_extensions=leaf\n\
                  [names]\ncommonName=supplied\n[leaf]\nbasicConstraints=CA:FALSE\n";
    std::fs::write(folder.join("config"), config)?;
    std::fs::write(folder.join("index"), "")?;
    openssl(folder, "req -new -key me.key -subj /CN=me -out request")?;
    let sign = "ca -batch -config config -cert ca.pem -keyfile ca.key -in request -out me.pem";
    openssl(folder, &format!("{sign} -startdate {start} -enddate {end}"))
}

/// Runs `openssl` in `folder`, with arguments that are separated by spaces.
pub fn openssl(folder: &Path, words: &str) -> Result<()> {
    let output = Command::new("openssl").args(words.split(' ')).current_dir(folder).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
