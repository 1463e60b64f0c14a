//! From 3.6 a server writes all of a session's ephemeral paths into the transaction that closes it.
//! If that is over twice `jute.maxbuffer`, it cannot read its own log again. So a client refuses to
//! go over one and a half times its `max_request_size`.

use std::any::Any;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::discovery::PersistentNode;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, CreateMode, ErrorKind, Transaction};
use zk_recipes_testkit::{TestServer, eventually};
use zk_recipes_tests::{Result, connect_with, require_version, soon};

const MAX_BUFFER: usize = 50_000;
const BUDGET: usize = MAX_BUFFER * 3 / 2;
/// Long, so that few nodes reach the budget.
const NAME_LENGTH: usize = 2_000;
/// So many would be too much for the server.
const TOO_MANY: usize = 3 * MAX_BUFFER / NAME_LENGTH;
/// Long enough that no node goes by itself on a busy machine.
const SESSION: Duration = Duration::from_secs(60);

/// The calls that make an ephemeral node.
#[derive(Clone, Copy, Debug)]
enum Way {
    Lock,
    Create,
    Sequential,
    Transaction,
    PersistentNode,
}

const WAYS: [Way; 5] =
    [Way::Lock, Way::Create, Way::Sequential, Way::Transaction, Way::PersistentNode];

/// Makes one ephemeral node, and gives its path and whatever keeps it.
async fn make(way: Way, client: &Client) -> zk_recipes::Result<Made> {
    let path = format!("/{:0NAME_LENGTH$}", fastrand::u64(..));
    let create = |mode| client.create(&path, "").mode(mode);
    Ok(match way {
        Way::Lock => {
            let guard = Mutex::new(client, path).lock().await?;
            let node = guard.nodes().collect();
            (node, Box::new(guard))
        }
        Way::Create => (create(CreateMode::Ephemeral).await?, Box::new(())),
        Way::Sequential => {
            (create(CreateMode::EphemeralSequential).protected().await?, Box::new(()))
        }
        Way::Transaction => {
            let transaction = Transaction::new().create_in_mode(&path, "", CreateMode::Ephemeral);
            client.commit(transaction).await?;
            (path, Box::new(()))
        }
        Way::PersistentNode => {
            let node = PersistentNode::ephemeral(client, &path, "")?;
            node.ready().await?;
            (path, Box::new(node))
        }
    })
}

type Made = (String, Box<dyn Any>);

/// Makes nodes in these `ways` by turns until one is refused, which must happen at the budget.
async fn fill(ways: &[Way], client: &Client) -> Vec<Made> {
    let mut made = Vec::new();
    for way in ways.iter().cycle().take(TOO_MANY) {
        let error = match soon(make(*way, client)).await {
            Ok(node) => {
                made.push(node);
                continue;
            }
            Err(error) => error,
        };
        assert_eq!(error.kind(), ErrorKind::TooLarge, "{way:?}: {error}");
        assert!(error.to_string().contains("ephemeral"), "{error}");
        // The server stores each path in full, behind its length.
        let total: usize =
            made.iter().map(|(path, _)| 4 + client.namespace().len() + path.len()).sum();
        assert!((BUDGET - 2 * NAME_LENGTH..=BUDGET).contains(&total), "{ways:?}: {total} bytes");
        return made;
    }
    panic!("{ways:?}: {TOO_MANY} nodes were made, which is more than the server can close");
}

async fn small_server() -> Result<TestServer> {
    Ok(TestServer::builder().jvm_flag(format!("-Djute.maxbuffer={MAX_BUFFER}")).start().await?)
}

/// Its namespace is long enough to matter, if it were left out of the count.
async fn small_client(server: &TestServer) -> Result<Client> {
    let builder = Client::builder().hosts(server.connect_string()).namespace("n".repeat(200));
    Ok(builder.session_timeout(SESSION).max_request_size(MAX_BUFFER).connect().await?)
}

#[tokio::test]
async fn no_call_makes_more_ephemeral_nodes_than_the_server_can_close_needs_3_6() -> Result<()> {
    require_version((3, 6)).await?;
    let server = small_server().await?;
    for ways in WAYS.chunks(1).chain([&WAYS[..]]) {
        let client = small_client(&server).await?;
        let made = fill(ways, &client).await;
        assert_eq!(server.counter("zk_ephemerals_count").await?, made.len() as u64);
        client.close().await;
    }
    server.restart().await?;
    assert_eq!(server.counter("zk_ephemerals_count").await?, 0);
    Ok(())
}

#[tokio::test]
async fn room_comes_back_when_nodes_are_released_or_deleted_by_anyone_needs_3_6() -> Result<()> {
    require_version((3, 6)).await?;
    let server = small_server().await?;
    let (client, other) = (small_client(&server).await?, small_client(&server).await?);
    let session = client.session().await?.id();
    drop(fill(&[Way::Lock], &client).await);
    let are_gone = async || server.counter("zk_ephemerals_count").await.unwrap() == 0;
    eventually("the locks are released", are_gone).await?;

    for deleter in [&client, &other] {
        until_there_is_room(&client).await?;
        for (path, _) in fill(&[Way::Create, Way::Transaction], &client).await {
            deleter.delete(&path).await?;
        }
    }
    until_there_is_room(&client).await?;
    fill(&[Way::Lock], &client).await;
    assert_eq!(client.session().await?.id(), session);
    Ok(())
}

/// A client may take a moment to learn that its nodes have gone.
async fn until_there_is_room(client: &Client) -> Result<()> {
    let has_room = async || match make(Way::Create, client).await {
        Ok((path, _)) => client.delete(&path).await.is_ok(),
        Err(_) => false,
    };
    Ok(eventually("there is room again", has_room).await?)
}

#[tokio::test]
async fn ten_thousand_ordinary_locks_fit_needs_3_6() -> Result<()> {
    require_version((3, 6)).await?;
    // The testkit's default would search all 10,000 parents ten times a second.
    let options = TestServer::builder().jvm_flag("-Dznode.container.checkIntervalMs=60000");
    let server = options.start().await?;
    let client = connect_with(&server.connect_string(), SESSION).await?;
    let lock = async |order| Mutex::new(&client, format!("/orders/order-{order}")).lock().await;
    let orders = stream::iter(123_450_000..123_460_000);
    let guards: Vec<_> = orders.map(lock).buffer_unordered(100).try_collect().await?;
    assert!(guards.iter().all(|guard| guard.is_held()));
    assert_eq!(server.counter("zk_ephemerals_count").await?, 10_000);
    client.close().await;
    assert_eq!(server.counter("zk_ephemerals_count").await?, 0);
    Ok(())
}
