//! Servers that require TLS or credentials.

mod rotation;

use std::time::Duration;

use tokio_rustls::rustls::crypto::aws_lc_rs;
use zk_recipes::cache::NodeCache;
use zk_recipes::lock::Mutex;
use zk_recipes::{
    Acl, AuthId, Client, ClientBuilder, ConnectionState, Credentials, ErrorKind, Permission, Tls,
};
use zk_recipes_testkit::{Proxy, TestServer, eventually, unique_path};
use zk_recipes_tests::{
    Result, Rig, SHORT_SESSION, certificates, certify_between, inner_argument, kind, openssl,
    rerun, soon, tls_server,
};

const PASSWORD: &str = "hunter2-secret";

fn builder(hosts: String) -> ClientBuilder {
    // Long enough that an error which is retried would fail the test.
    Client::builder()
        .hosts(hosts)
        .session_timeout(SHORT_SESSION)
        .connection_timeout(Duration::from_secs(600))
}

/// The client can use its own node on each of its connections, after a reconnect and on a new session.
async fn keeps_its_identity(builder: ClientBuilder, proxy: &Proxy) -> Result<String> {
    let client = soon(builder.connect()).await?;
    let (path, mut states) = (client.create(unique_path(), "private").await?, client.states());
    let cache = NodeCache::<String>::new(&client, &path)?;
    for outage in [ConnectionState::Suspended, ConnectionState::Lost] {
        proxy.cut();
        while soon(states.next()).await != Some(outage) {}
        proxy.heal();
        client.set(&path, outage.to_string()).idempotent().await?;
        soon(cache.catch_up()).await?;
        assert_eq!(*cache.get().unwrap(), outage.to_string());
    }
    Ok(path)
}

async fn refusal(builder: ClientBuilder) -> String {
    let shown = format!("{builder:?}");
    let error = soon(builder.connect()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AuthFailed, "{error}");
    assert!(!format!("{shown} {error:?}").contains(PASSWORD));
    error.to_string()
}

#[tokio::test]
async fn digest_credentials_make_private_nodes() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    let path = keeps_its_identity(
        builder(proxy.connect_string()).credentials(Credentials::digest("me", PASSWORD)),
        &proxy,
    )
    .await?;
    let impostor = builder(proxy.connect_string())
        .credentials(Credentials::digest("me", "guess"))
        .connect()
        .await?;
    for stranger in [&rig.admin, &impostor] {
        let error = Mutex::new(stranger, &path).lock().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::NotAuthorized && error.to_string().contains("same identity"),
            "{error}"
        );
    }
    refusal(
        builder(proxy.connect_string()).credentials(Credentials::token("no-such-scheme", PASSWORD)),
    )
    .await;
    Ok(())
}

#[tokio::test]
async fn an_acl_provider_covers_the_parents_that_recipes_create() -> Result<()> {
    let rig = Rig::new().await?;
    let (open, private) =
        (Acl::new(Permission::ALL, AuthId::anyone()), Acl::new(Permission::ALL, AuthId::authed()));
    let by_path = move |path: &str| {
        vec![if path.starts_with("/private") { private.clone() } else { open.clone() }]
    };
    let owner = builder(rig.server.connect_string())
        .namespace(&rig.path)
        .credentials(Credentials::digest("me", PASSWORD));
    let owner = owner.acl_provider(by_path).connect().await?;
    let _guards = (
        Mutex::new(&owner, "/private/a").lock().await?,
        Mutex::new(&owner, "/public/a").lock().await?,
    );
    assert_eq!(kind(rig.admin.children(&rig.at("private")).await), ErrorKind::NotAuthorized);
    assert_eq!(Mutex::new(&rig.admin, rig.at("public/a")).contenders().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_server_that_requires_digest_credentials() -> Result<()> {
    let server = TestServer::builder()
        .setting("enforce.auth.enabled", true)
        .setting("enforce.auth.schemes", "digest")
        .start()
        .await?;
    let proxy = server.proxy()?;
    keeps_its_identity(
        builder(proxy.connect_string()).credentials(Credentials::digest("me", PASSWORD)),
        &proxy,
    )
    .await?;
    assert!(refusal(builder(proxy.connect_string())).await.contains("requires some"));
    Ok(())
}

#[tokio::test]
async fn a_server_that_requires_sasl() -> Result<()> {
    let jaas = tempfile::NamedTempFile::new()?;
    let allow = |password| {
        let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
        std::fs::write(&jaas, format!("Server {{ {module} required user_me=\"{password}\"; }};"))
    };
    allow(PASSWORD)?;
    let server = TestServer::builder()
        .jvm_flag(format!("-Djava.security.auth.login.config={}", jaas.path().display()))
        .setting("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .setting("sessionRequireClientSASLAuth", true)
        .start()
        .await?;
    let proxy = server.proxy()?;
    let with = |password| {
        builder(proxy.connect_string()).credentials(Credentials::sasl_digest("me", password))
    };
    keeps_its_identity(with(PASSWORD), &proxy).await?;
    refusal(with("guess")).await;
    refusal(builder(proxy.connect_string())).await;

    // A password that stops working is final too.
    let client = with(PASSWORD).connect().await?;
    let mut states = client.states();
    allow("rotated")?;
    server.restart().await?;
    while soon(states.next()).await.is_some() {}
    assert_eq!(kind(client.exists("/").await), ErrorKind::AuthFailed);
    Ok(())
}

#[tokio::test]
async fn sasl_credentials_are_refused_only_if_they_would_be_hashed_wrongly() -> Result<()> {
    let jaas = tempfile::NamedTempFile::new()?;
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    let users = r#"user_größe="plain" user_me="größe" user_ёж="größe€""#;
    std::fs::write(&jaas, format!("Server {{ {module} required {users}; }};"))?;
    let server = TestServer::builder()
        .jvm_flag(format!("-Djava.security.auth.login.config={}", jaas.path().display()))
        .setting("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .start()
        .await?;
    let connect = |user, password| {
        let credentials = Credentials::sasl_digest(user, password);
        soon(builder(server.connect_string()).credentials(credentials).connect())
    };
    connect("ёж", "größe€").await?;
    for (user, password, part) in [("größe", "plain", "name"), ("me", "größe", "password")] {
        let error = connect(user, password).await.unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(text.contains(part) && text.contains("8859-1") && !text.contains('ö'), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn servers_that_require_tls_and_mutual_tls() -> Result<()> {
    let folder = certificates()?;
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name));
    let trusting = Tls::trusting(&format!("\u{feff}{}", read("ca.pem")?.replace('\n', "\r\n")))?;
    let being = |name| {
        anyhow::Ok(
            trusting
                .clone()
                .with_identity(&read(&format!("{name}.pem"))?, &read(&format!("{name}.key"))?)?,
        )
    };
    assert_eq!(
        kind(trusting.clone().with_identity(&read("me.pem")?, &read("ca.key")?)),
        ErrorKind::InvalidInput
    );

    for (client_auth, tls) in [("none", trusting.clone()), ("need", being("me")?)] {
        let server = tls_server(folder.path(), client_auth).await?;
        let proxy = Proxy::start_opaque(server.secure_address().unwrap())?;
        let by_name = || builder(format!("localhost:{}", proxy.address().port()));
        let path = keeps_its_identity(by_name().tls(tls.clone()), &proxy).await?;
        let anonymous = Client::connect(server.connect_string()).await?;
        assert_eq!(anonymous.get(&path).await.is_ok(), client_auth == "none");

        assert!(
            refusal(builder(proxy.connect_string()).tls(tls)).await.contains("not valid for name")
        );
        assert!(
            refusal(by_name().tls(Tls::trusting(&read("other.pem")?)?))
                .await
                .contains("UnknownIssuer")
        );
        if client_auth == "need" {
            refusal(by_name().tls(trusting.clone())).await;
            refusal(by_name().tls(being("stranger")?)).await;
        }
    }
    Ok(())
}

/// A process can choose its provider only once, so this needs a process of its own.
#[tokio::test]
async fn the_application_can_still_choose_its_crypto_provider() -> Result<()> {
    let Some(folder) = inner_argument() else {
        return rerun(&certificates()?.path().to_string_lossy(), &[]).await;
    };
    let read = |name: &str| std::fs::read_to_string(format!("{folder}/{name}"));
    Tls::trusting(&read("ca.pem")?)?.with_identity(&read("me.pem")?, &read("me.key")?)?;
    assert!(aws_lc_rs::default_provider().install_default().is_ok(), "one was chosen already");
    Ok(())
}

/// The pieces of a message that stand in backticks.
fn quoted(message: &str) -> Vec<&str> {
    message.split('`').skip(1).step_by(2).collect()
}

#[tokio::test]
async fn the_advice_for_certificates_that_only_java_takes_works() -> Result<()> {
    let folder = certificates()?;
    let (at, run) =
        (|name: &str| folder.path().join(name), |words: &str| openssl(folder.path(), words));
    let read = |name: &str| std::fs::read_to_string(at(name));
    let sign = |name: &str, more: &str| {
        run(&format!("req -new -key {name}.key -subj /CN=localhost -out request"))?;
        run(&format!("x509 -req -in request -CA ca.pem -CAkey ca.key -out {name}.pem{more}"))
    };
    let sign_as_advised = |name: &str, message: &str| {
        let [.., option, line] = quoted(message)[..] else { panic!("{message}") };
        std::fs::write(at("FILE"), line)?;
        sign(name, &format!(" {option}"))
    };
    let trusting = |name: &str| {
        anyhow::Ok(Tls::trusting(&read(name)?)?.with_identity(&read("me.pem")?, &read("me.key")?)?)
    };
    let serve = async |authority: &str| {
        std::fs::write(at("store.pem"), read("server.key")? + &read("server.pem")?)?;
        let server = tls_server(folder.path(), "need").await?;
        let hosts = format!("localhost:{}", server.secure_address().unwrap().port());
        anyhow::Ok((builder(hosts).tls(trusting(authority)?), server))
    };

    // From OpenSSL 3.2 a certificate is of version 1 only with this option, which older ones lack.
    let sign_as_version_1 = |name: &str| {
        let subject = format!("-key {name}.key -subj /CN=localhost -out {name}.pem");
        run(&format!("req -new -x509v1 -config /dev/null -CA ca.pem -CAkey ca.key {subject}"))
            .or_else(|_| sign(name, ""))
    };
    sign_as_version_1("me")?;
    let Err(error) = trusting("ca.pem") else { panic!("a certificate of version 1 was taken") };
    sign_as_advised("me", &error.to_string())?;
    sign_as_version_1("server")?;
    let (client, _server) = serve("ca.pem").await?;
    sign_as_advised("server", &refusal(client).await)?;
    let (client, _server) = serve("ca.pem").await?;
    soon(client.connect()).await?;

    let self_sign = "req -x509 -key server.key -subj /CN=localhost -out server.pem";
    run(self_sign)?;
    let (client, _server) = serve("server.pem").await?;
    let message = refusal(client).await;
    run(&format!("{self_sign} {}", quoted(&message).last().expect(&message)))?;
    let (client, _server) = serve("server.pem").await?;
    soon(client.connect()).await?;
    Ok(())
}

#[tokio::test]
async fn a_client_certificate_outside_its_dates_is_named() -> Result<()> {
    let folder = certificates()?;
    let at = |name: &str| folder.path().join(name);
    let read = |name: &str| std::fs::read_to_string(at(name));
    let server = tls_server(folder.path(), "need").await?;
    let hosts = format!("localhost:{}", server.secure_address().unwrap().port());
    for (year, words) in [(2001, "has expired"), (2201, "is not valid yet")] {
        certify_between(
            folder.path(),
            &format!("{year}0101000000Z"),
            &format!("{year}0201000000Z"),
        )?;
        let tls =
            Tls::trusting(&read("ca.pem")?)?.with_identity(&read("me.pem")?, &read("me.key")?)?;
        let (options, words) =
            (builder(hosts.clone()).tls(tls), format!("client's certificate {words}"));
        let message = refusal(options.clone()).await;
        assert!(message.contains(&words), "{message}");
        let client = options.connect_lazy()?;
        let is_named = async || client.health().problem.is_some_and(|it| it.contains(&words));
        eventually("its health names it", is_named).await?;
    }
    Ok(())
}
