//! What may lie between a connect string and a session.

use std::time::Duration;

use tokio::net::{TcpListener, lookup_host};
use tokio::time::timeout;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ErrorKind};
use zk_recipes_testkit::{Proxy, TestServer, eventually};
use zk_recipes_tests::{Result, connect_with, inner_argument, require_version, rerun, soon};

/// nss_wrapper gives the inner process a hosts file of its own.
#[test]
fn every_address_of_a_name_is_tried() -> Result<()> {
    // Lookups that run side by side share one buffer in nss_wrapper, and spoil each other's answers.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_blocking_threads(1).enable_all().build()?.block_on(try_every_address())
}

async fn try_every_address() -> Result<()> {
    if let Some(port) = inner_argument() {
        let connect = async |name| {
            let hosts = format!("{name}:{port}");
            let addresses: Vec<_> = lookup_host(&hosts).await?.collect();
            assert!(addresses.len() == 2 && addresses[1].ip().to_string() == "127.0.0.1");
            // Several, in case a client takes the addresses in a random order.
            let clients = (0..6).map(|_| Client::connect(&hosts));
            anyhow::Ok(futures_util::future::try_join_all(clients).await?)
        };
        let (first, second) = tokio::join!(connect("hanging.test"), connect("no-quorum.test"));
        assert!(first.is_ok() && second.is_ok(), "{:?}, {:?}", first.err(), second.err());
        return Ok(());
    }
    let port = TestServer::shared().await?.address().port();
    // The kernel accepts for this one, and nobody ever reads.
    let _hanging = TcpListener::bind(("127.0.0.2", port)).await?;
    // A server without a quorum accepts, and hangs up.
    let no_quorum = TcpListener::bind(("127.0.0.3", port)).await?;
    tokio::spawn(async move { while no_quorum.accept().await.is_ok() {} });

    let hosts = tempfile::NamedTempFile::new()?;
    let lines = [
        "127.0.0.2 hanging.test\n",
        "127.0.0.3 no-quorum.test\n",
        "127.0.0.1 hanging.test\n",
        "127.0.0.1 no-quorum.test\n",
    ];
    std::fs::write(&hosts, lines.concat())?;
    let file = hosts.path().to_string_lossy();
    let environment = [("LD_PRELOAD", "libnss_wrapper.so"), ("NSS_WRAPPER_HOSTS", &file)];
    rerun(&port.to_string(), &environment).await
}

#[tokio::test]
async fn five_distant_hosts_give_one_session() -> Result<()> {
    let server = TestServer::start().await?;
    let links = (0..5).map(|_| server.proxy()).collect::<Result<Vec<_>, _>>()?;
    links.iter().for_each(|link| link.delay(Duration::from_millis(250)));
    let hosts: Vec<_> = links.iter().map(Proxy::connect_string).collect();
    let client = Client::connect(hosts.join(",")).await?;

    // `dump` lists each session on a line of its own.
    let sessions = async || {
        let dump = server.command("dump").await.unwrap();
        let ids = dump.lines().take_while(|line| !line.starts_with("ephemeral nodes"));
        ids.filter_map(|line| line.strip_prefix("\t0x")).map(|id| format!("0x{id}")).collect()
    };
    let (own, mut open) = (client.session().await?.id().to_string(), Vec::<String>::new());
    let is_alone = async || {
        open = sessions().await;
        open == [own.as_str()]
    };
    // Any longer, and a session that was left open would expire by itself.
    let outcome = timeout(Duration::from_secs(5), eventually("one is left", is_alone)).await;
    assert!(outcome.is_ok(), "the client has {own}, and the server {open:?}");
    Ok(())
}

#[tokio::test]
async fn a_server_that_never_resumes_a_session_is_named_as_unsupported() -> Result<()> {
    let proxy = TestServer::shared().await?.proxy()?;
    proxy.never_resume_sessions();
    let locking = async {
        // The server grants 60 s at most.
        let client = connect_with(&proxy.connect_string(), Duration::from_secs(90)).await?;
        anyhow::Ok(Mutex::new(&client, zk_recipes_testkit::unique_path()).lock().await?)
    };
    let error: zk_recipes::Error = soon(locking).await.unwrap_err().downcast()?;
    let opened = proxy.connections_opened();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "after {opened} connections: {error}");
    assert!(error.to_string().contains("ClickHouse Keeper"), "{error}");
    assert!(opened <= 10, "{opened} connections");
    Ok(())
}

#[tokio::test]
async fn a_server_with_keepers_node_has_to_resume_a_session_even_if_it_grants_the_timeout_needs_3_6()
-> Result<()> {
    // Keeper answers a multi-read, which is where the client looks for its node.
    require_version((3, 6)).await?;
    let server = TestServer::start().await?;
    let admin = Client::connect(server.connect_string()).await?;
    admin.create("/keeper/api_version", "2").with_parents().await?;
    let proxy = server.proxy()?;
    Client::connect(proxy.connect_string()).await?.close().await;

    proxy.never_resume_sessions();
    let error = Client::connect(proxy.connect_string()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("ClickHouse Keeper"), "{error}");
    Ok(())
}
