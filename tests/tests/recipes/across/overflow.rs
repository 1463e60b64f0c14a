//! Counters on the server that reach the end of their range.

use zk_recipes::counter::{AtomicCounter, SharedCount};
use zk_recipes::lock::Mutex;
use zk_recipes::queue::Queue;
use zk_recipes::{Client, ErrorKind};
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::{Result, is_pending, kind, soon};

/// A server whose snapshot has `/node` with these versions, which would take 2^31 writes to reach.
async fn seeded(version: i32, child_version: i32) -> Result<(TestServer, Client)> {
    let text = |text: &str| [&(text.len() as i32).to_be_bytes(), text.as_bytes()].concat();
    let (format, no_sessions, no_acls, open_acl) = (2_i32, 0_i32, 0_i32, -1_i64);
    let mut snapshot = b"ZKSN".to_vec();
    snapshot.extend(
        [&format.to_be_bytes()[..], &[0xff; 8], &no_sessions.to_be_bytes(), &no_acls.to_be_bytes()]
            .concat(),
    );
    for path in ["", "/zookeeper", "/zookeeper/quota", "/node"] {
        let versions = if path == "/node" { [version, child_version, 0] } else { [0; 3] };
        let (zxids_and_times, owner_and_pzxid) = (vec![0; 32], vec![0; 16]);
        let versions = versions.map(i32::to_be_bytes).concat();
        snapshot.extend(
            [
                text(path),
                text(""),
                open_acl.to_be_bytes().into(),
                zxids_and_times,
                versions,
                owner_and_pzxid,
            ]
            .concat(),
        );
    }
    snapshot.extend(text("/"));
    let adler = |(a, b): (u64, u64), byte: &u8| {
        ((a + u64::from(*byte)) % 65521, (a + b + u64::from(*byte)) % 65521)
    };
    let (a, b) = snapshot.iter().fold((1, 0), adler);
    snapshot.extend([(b << 16 | a).to_be_bytes().into(), text("/")].concat());

    let server = TestServer::start().await?;
    server.stop();
    std::fs::write(server.data_dir().join("version-2/snapshot.1"), snapshot)?;
    server.restart().await?;
    let client = Client::connect(server.connect_string()).await?;
    Ok((server, client))
}

#[tokio::test]
async fn at_the_end_of_the_sequence_order_holds_and_newcomers_get_a_loud_error() -> Result<()> {
    let (_server, client) = seeded(0, i32::MAX - 2).await?;
    let mutex = Mutex::new(&client, "/node");
    let holder = mutex.lock().await?;
    assert!(holder.nodes().all(|node| node.ends_with("2147483645")));
    let mut waiter = Box::pin(mutex.lock());
    assert!(is_pending(&mut waiter).await);
    for _ in 0..3 {
        assert_eq!(kind(mutex.lock().await), ErrorKind::Overflow);
    }
    assert!(is_pending(&mut waiter).await);
    drop(holder);
    assert!(soon(waiter).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn a_queue_refuses_puts_before_its_numbers_run_out_and_works_again_once_deleted() -> Result<()>
{
    let (_server, client) = seeded(0, i32::MAX - (1 << 24) + 1).await?;
    let queue = Queue::<String>::new(&client, "/node").capacity(10);
    queue.put("last").await?;
    assert_eq!(kind(queue.put("too late").await), ErrorKind::Overflow);
    assert_eq!(queue.pop().await?, "last");
    client.delete("/node").await?;
    queue.put("first").await?;
    assert_eq!(soon(queue.pop()).await?, "first");
    Ok(())
}

#[tokio::test]
async fn a_version_of_minus_one_is_not_taken_for_any_version() -> Result<()> {
    let (_server, client) = seeded(-2, 0).await?;
    let (counter, shared) = (
        AtomicCounter::<i32>::new(&client, "/node"),
        SharedCount::open(&client, "/node", 0).await?,
    );
    assert_eq!(kind(client.set("/node", "").if_version(-1).await), ErrorKind::BadVersion);
    counter.increment().await?;
    // All three read version -1, and only one of them may write on it.
    tokio::try_join!(counter.increment(), counter.increment(), counter.increment())?;
    assert_eq!(counter.get().await?, 4);
    shared.set(9).await?;
    assert_eq!(shared.get()?.value.0, 9);
    assert_eq!(kind(client.delete("/node").if_version(-1).await), ErrorKind::InvalidInput);
    Ok(())
}
