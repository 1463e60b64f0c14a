//! A server that requires Kerberos. `scripts/test-kerberos` starts the KDC, and gets the client its ticket.

use std::process::Command;

use zk_recipes_core::{Client, ConnectionState, Credentials, ErrorKind};
use zk_recipes_testkit::TestServer;

#[tokio::test]
async fn a_ticket_is_proved_on_every_connection() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::var("TEST_KDC").map_err(|_| "run this with scripts/test-kerberos")?;
    let server = TestServer::builder()
        .jvm_flag(format!("-Djava.security.auth.login.config={folder}/jaas.conf"))
        .jvm_flag(format!("-Djava.security.krb5.conf={folder}/krb5.conf"))
        .setting("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .setting("sessionRequireClientSASLAuth", true)
        .start()
        .await?;
    let proxy = server.proxy()?;
    let anonymous = Client::builder().hosts(format!("localhost:{}", proxy.address().port()));
    let with = |service| anonymous.clone().credentials(Credentials::kerberos(service)).connect();

    let client = with("zookeeper").await?;
    client.create("/private", "first").await?;
    let acl = client.get_acl("/private").await?.value;
    assert!(format!("{acl:?}").contains("ada@ZK.TEST"), "{acl:?}");

    let mut states = client.states();
    proxy.cut();
    while states.next().await.ok_or("the client closed")? != ConnectionState::Suspended {}
    proxy.heal();
    client.set("/private", "second").idempotent().await?;

    assert_eq!(anonymous.clone().connect().await.unwrap_err().kind(), ErrorKind::AuthFailed);
    assert_eq!(with("unknown").await.unwrap_err().kind(), ErrorKind::AuthFailed);
    assert!(Command::new("kdestroy").args(["-c", &format!("{folder}/ticket")]).status()?.success());
    assert_eq!(with("zookeeper").await.unwrap_err().kind(), ErrorKind::AuthFailed);
    Ok(())
}
