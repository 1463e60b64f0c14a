//! A cache whose session for watches is refused, while the client's main session works.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use zk_recipes::cache::{NodeCache, Status};
use zk_recipes::discovery::ServiceRegistry;
use zk_recipes::{Client, Credentials, ErrorKind};
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::{Result, kind, require_version, soon};

async fn server_with_password(password: &str) -> Result<TestServer> {
    let jaas = tempfile::NamedTempFile::new()?;
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    std::fs::write(&jaas, format!("Server {{ {module} required user_me=\"{password}\"; }};"))?;
    let builder = TestServer::builder()
        .jvm_flag(format!("-Djava.security.auth.login.config={}", jaas.path().display()))
        .setting("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .setting("sessionRequireClientSASLAuth", true);
    Ok(builder.start().await?)
}

/// Forwards each new connection to whichever server `target` names at the time.
async fn forward(listener: TcpListener, target: tokio::sync::watch::Receiver<SocketAddr>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let address = *target.borrow();
        tokio::spawn(async move {
            let mut server = TcpStream::connect(address).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

#[tokio::test]
async fn refused_credentials_are_the_error_of_every_wait_needs_3_6() -> Result<()> {
    // Older servers cannot require SASL.
    require_version((3, 6)).await?;
    let (old, new) = tokio::try_join!(server_with_password("old"), server_with_password("new"))?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let builder = Client::builder().hosts(listener.local_addr()?.to_string());
    let target = tokio::sync::watch::Sender::new(old.address());
    tokio::spawn(forward(listener, target.subscribe()));
    let client = builder.credentials(Credentials::sasl_digest("me", "old")).connect().await?;

    target.send_replace(new.address());
    let cache: NodeCache = NodeCache::new(&client, "/config")?;
    let (ready, caught_up) = soon(async { tokio::join!(cache.ready(), cache.catch_up()) }).await;
    assert_eq!([kind(ready), kind(caught_up)], [ErrorKind::AuthFailed; 2]);
    assert_eq!(kind(soon(cache.catch_up()).await), ErrorKind::AuthFailed);
    assert_eq!(cache.status(), Status::Loading);
    let registry = ServiceRegistry::new(&client, "/services");
    assert_eq!(kind(soon(registry.provider("api")).await), ErrorKind::AuthFailed);
    Ok(())
}
