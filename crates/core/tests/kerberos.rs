//! A server that requires Kerberos. `scripts/test-kerberos` starts the KDC, and gets the client its ticket.

use std::process::Command;

use zk_recipes_core::{Client, ConnectionState, Credentials, ErrorKind};
use zk_recipes_testkit::{TestServer, eventually};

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
    let with = |service| anonymous.clone().credentials(Credentials::kerberos(service));

    let client = with("zookeeper").connect().await?;
    client.create("/private", "first").await?;
    let acl = client.get_acl("/private").await?.value;
    assert!(format!("{acl:?}").contains("ada@ZK.TEST"), "{acl:?}");

    let mut states = client.states();
    proxy.cut();
    while states.next().await.ok_or("the client closed")? != ConnectionState::Suspended {}
    proxy.heal();
    client.set("/private", "second").idempotent().await?;

    assert_eq!(anonymous.clone().connect().await.unwrap_err().kind(), ErrorKind::AuthFailed);
    let kerberos = |tool: &str, arguments: &[&str]| Command::new(tool).args(arguments).status();
    let without_ticket = async |service| {
        let client = with(service).connect_lazy()?;
        let names_it = async || client.health().to_string().contains("for Kerberos, check `klist`");
        eventually("it names the cause", names_it).await?;
        Ok::<_, Box<dyn std::error::Error>>(client)
    };
    without_ticket("unknown").await?;
    let cache = format!("{folder}/ticket");
    assert!(kerberos("kdestroy", &["-c", &cache])?.success());
    let waiting = without_ticket("zookeeper").await?;
    assert!(
        kerberos("kinit", &["-c", &cache, "-k", "-t", &format!("{folder}/keytab"), "ada"])?
            .success()
    );
    eventually("it uses the new ticket", async || waiting.state().is_connected()).await?;
    assert_eq!(waiting.get("/private").await?.value, "second");
    Ok(())
}
