//! Certificates and passwords that change while a client runs.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use zk_recipes::lock::Mutex;
use zk_recipes::{
    Acl, AuthId, Client, ConnectionState, Credentials, ErrorKind, Permission, Tls, Transaction,
};
use zk_recipes_testkit::{Proxy, TestServer, eventually};
use zk_recipes_tests::{
    Result, Rig, certificates, certify_between, kind, reconnected, soon, tls_server,
};

fn certify_until(folder: &Path, end: SystemTime) -> Result<()> {
    let end = humantime::format_rfc3339_seconds(end).to_string().replace(['-', ':', 'T'], "");
    certify_between(folder, "20010101000000Z", &end)
}

#[tokio::test]
async fn a_lock_outlasts_a_certificate_that_is_renewed_on_disk() -> Result<()> {
    let folder = certificates()?;
    let (at, server) = (|name| folder.path().join(name), tls_server(folder.path(), "need").await?);
    let proxy = Proxy::start_opaque(server.secure_address().unwrap())?;
    let builder = Client::builder().hosts(format!("localhost:{}", proxy.address().port()));
    let from_files =
        || Tls::trusting_file(at("ca.pem"))?.with_identity_files(at("me.pem"), at("me.key"));
    // A server's first handshake is slow, and must not use up the short certificate.
    builder
        .clone()
        .tls(from_files()?)
        .connection_timeout(Duration::from_secs(60))
        .connect()
        .await?;

    let end = SystemTime::now() + Duration::from_secs(6);
    certify_until(folder.path(), end)?;
    let read = |name| std::fs::read_to_string(at(name));
    let frozen =
        Tls::trusting(&read("ca.pem")?)?.with_identity(&read("me.pem")?, &read("me.key")?)?;
    let client = builder.clone().tls(from_files()?).connect().await?;
    let guard = Mutex::new(&client, "/lock").lock().await?;
    eventually("it has expired", async || SystemTime::now() > end + Duration::from_secs(1)).await?;
    assert_eq!(kind(builder.clone().tls(frozen).connect().await), ErrorKind::AuthFailed);

    certify_until(folder.path(), end + Duration::from_secs(3600))?;
    let mut states = client.states();
    proxy.reset();
    reconnected(&mut states, ConnectionState::Suspended).await;
    guard.commit(Transaction::new().set("/lock", "still mine")).await?;

    let tls = from_files()?;
    let provided = builder.tls_provider(move || std::future::ready(anyhow::Ok(tls.clone())));
    assert!(provided.connect().await?.who_am_i().await?.contains(&AuthId::new("x509", "CN=me")));
    Ok(())
}

#[tokio::test]
async fn a_client_outlasts_a_provider_that_fails_panics_or_gives_what_is_refused() -> Result<()> {
    let rig = Rig::new().await?;
    let (proxy, answer) = (rig.server.proxy()?, Arc::new(std::sync::Mutex::new("refuse")));
    let current = Arc::clone(&answer);
    let builder = Client::builder().hosts(proxy.connect_string()).credentials_provider(move || {
        let answer = *current.lock().unwrap();
        async move {
            match answer {
                "fail" => Err("the vault is sealed"),
                "panic" => panic!("as the test wants"),
                "refuse" => Ok(Credentials::token("no-such-scheme", "")),
                user => Ok(Credentials::digest(user, "secret")),
            }
        }
    });
    assert_eq!(kind(builder.clone().connect().await), ErrorKind::AuthFailed);
    let client = builder.connect_lazy()?;
    for (next, words) in
        [("refuse", "refused"), ("fail", "the vault is sealed"), ("panic", "panicked")]
    {
        *answer.lock().unwrap() = next;
        eventually(words, async || client.health().problem.is_some_and(|it| it.contains(words)))
            .await?;
    }
    for user in ["old", "new"] {
        *answer.lock().unwrap() = user;
        let mut states = client.states();
        if client.state().is_connected() {
            proxy.reset();
            reconnected(&mut states, ConnectionState::Suspended).await;
        }
        while !client.state().is_connected() {
            soon(states.next()).await;
        }
        let node = client.create(format!("{}-{user}", rig.path), "").await?;
        assert_eq!(
            client.get_acl(node).await?.value,
            [Acl::digest(user, "secret", Permission::ALL)]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_password_is_changed_by_the_steps_in_the_manual() -> Result<()> {
    let rig = Rig::new().await?;
    let server = TestServer::shared().await?;
    let with = |passwords: &[&str]| {
        let builder = Client::builder().hosts(server.connect_string());
        passwords
            .iter()
            .fold(builder, |it, word| it.credentials(Credentials::digest("me", word)))
            .connect()
    };
    let [old_entry, new_entry] =
        ["old", "new"].map(|word| Acl::digest("me", word, Permission::ALL));
    let (old, both, new) =
        (with(&["old"]).await?, with(&["old", "new"]).await?, with(&["new"]).await?);
    let leaf = old.create(rig.at("a/b"), "").with_parents().await?;
    assert_eq!(both.set_acl_recursive(&rig.path, &[old_entry, new_entry.clone()]).await?, 3);
    tokio::try_join!(old.get(&leaf), new.get(&leaf))?;
    // Its own new ACL does not stop it.
    assert_eq!(old.set_acl_recursive(&rig.path, &[new_entry]).await?, 3);
    assert!(kind(old.get(&leaf).await) == ErrorKind::NotAuthorized && new.get(&leaf).await.is_ok());
    assert!(new.who_am_i().await?.contains(&AuthId::new("digest", "me")));

    let typo = [Acl::new(Permission::ALL, AuthId::new("digest", "me:new"))];
    let create = Transaction::new().create_with_acl(rig.at("c"), "", typo.clone());
    let refusals = [
        kind(new.set_acl(&leaf, &typo, None).await),
        kind(new.commit(create).await),
        kind(Mutex::new(&new.with_acl(typo), rig.at("lock")).lock().await),
    ];
    assert_eq!(refusals, [ErrorKind::InvalidAcl; 3]);
    Ok(())
}

#[test]
fn a_key_that_is_given_in_place_of_its_path_stays_out_of_the_error() {
    let error =
        zk_recipes::Tls::trusting_file("-----BEGIN PRIVATE KEY-----\nc2VjcmV0").unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(shown.contains("needs a path") && !shown.contains("c2VjcmV0"), "{shown}");
}
