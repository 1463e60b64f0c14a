//! Requests that arrive after their sender has moved on, and must not touch what its successor has.

use tokio::time::{sleep, timeout};
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::discovery::PersistentNode;
use zk_recipes::lock::Mutex;
use zk_recipes::queue::Queue;
use zk_recipes::{Client, Transaction};
use zk_recipes_sim::{Link, Process, Simulation, Version};
use zk_recipes_tests::Result;

use crate::{MILLI, T, connect, connect_to, within};

/// Stalls `link` when `process` has sent `count` more requests, with the last of them on its way. The process
/// needs a link that takes some milliseconds.
async fn stall_at_request(process: &Process, count: u64, link: &Link) {
    let until = process.traffic().requests + count;
    let sent = async {
        while process.traffic().requests < until {
            sleep(MILLI).await;
        }
    };
    let _ = timeout(T / 20, sent).await;
    link.stall();
}

fn czxid(sim: &Simulation, path: &str) -> Option<i64> {
    sim.tree().get(path).map(|node| node.stat.czxid)
}

#[tokio::test(start_paused = true)]
async fn a_large_fenced_write_never_lands_after_that_of_the_same_clients_next_holder() -> Result<()>
{
    for seed in 0..20 {
        let sim = Simulation::builder().seed(seed).start()?;
        let server = &sim.followers()[0];
        let (process, client) = connect_to(&sim, "worker", server).await?;
        client.create("/data", "").await?;
        let (mutex, direct) = (Mutex::new(&client, "/lock"), sim.link(&process, server));
        let first = mutex.lock().await?;
        let second = process.spawn(async move {
            let guard = mutex.lock().await?;
            guard
                .commit(Transaction::new().set("/data", "second").idempotent())
                .await
                .map(|_| guard)
        });
        sleep(10 * MILLI).await;

        let (hold, sent) = (first.hold(), process.traffic().bytes_sent);
        direct.delay(5 * MILLI);
        process
            .spawn(async move { hold.commit(Transaction::new().set("/data", [1; 100_000])).await });
        within(T, "the upload has begun", || process.traffic().bytes_sent > sent + 100_000).await;
        direct.stall();
        for other in sim.servers().iter().filter(|other| *other != server) {
            sim.link(&process, other).limit_bandwidth(3_000);
        }
        drop(first);
        within(T, "the second has written", || sim.tree().get("/data").unwrap().value == "second")
            .await;
        direct.heal();

        let _guard = second.await?.unwrap()?;
        sleep(T / 10).await;
        assert!(sim.tree().get("/data").unwrap().value == "second", "seed {seed}");
    }
    Ok(())
}

/// On servers with local sessions, each request in turn of what `give_up` does is held up behind a follower.
/// Its sender finishes on another server and closes, and someone else makes the node at `path` anew.
async fn successor_is_spared<H: Send + 'static, F>(
    take: impl AsyncFn(&Client) -> Result<(H, String)>,
    give_up: impl Fn(H) -> F,
) -> Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    for request in 1..=4 {
        let sim = Simulation::builder().local_sessions(true).start()?;
        let (leader, follower) = (sim.leader().unwrap(), sim.followers().remove(0));
        let (process, first) = connect_to(&sim, "first", &follower).await?;
        let (_, second) = connect_to(&sim, "second", &leader).await?;
        let ((held, path), upward) = (take(&first).await?, sim.link(&follower, &leader));
        process.link().delay(5 * MILLI);
        let given_up = process.spawn(give_up(held));
        stall_at_request(&process, request, &upward).await;
        sleep(10 * MILLI).await;
        sim.link(&process, &follower).cut();
        given_up.await?;
        within(T / 2, "the node has gone", || czxid(&sim, &path).is_none()).await;
        first.close().await;

        second.create(&path, "successor").with_parents().await?;
        upward.heal();
        sleep(T / 10).await;
        assert!(czxid(&sim, &path).is_some(), "request {request} has deleted the next {path}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_late_delete_spares_the_next_owner_of_a_fixed_name() -> Result<()> {
    let claim = async |client: &Client| {
        Ok((client.session().await?.claim("/name", "").await?, "/name".into()))
    };
    successor_is_spared(claim, |node| node.remove()).await?;

    let keep = async |client: &Client| {
        let node = PersistentNode::ephemeral(client, "/name", "")?;
        node.ready().await?;
        Ok((node, "/name".into()))
    };
    successor_is_spared(keep, |node| node.remove()).await
}

#[tokio::test(start_paused = true)]
async fn a_late_ack_spares_the_claim_of_the_next_consumer() -> Result<()> {
    // A Java consumer's claim leaves the item as it is, as this test's does.
    let take = async |client: &Client| {
        let queue = Queue::<String>::new(client, "/jobs");
        queue.put("job".to_owned()).await?;
        let delivery = queue.take().await?;
        let claim = delivery.nodes().next().unwrap().to_owned();
        Ok((delivery, claim))
    };
    successor_is_spared(take, |delivery| async { timeout(20 * MILLI, delivery.ack()).await }).await
}

#[tokio::test(start_paused = true)]
async fn a_late_removal_spares_a_barrier_that_is_set_again() -> Result<()> {
    let set = async |client: &Client| {
        let barrier = Barrier::new(client, "/barrier");
        barrier.set().await?;
        Ok((barrier, "/barrier".into()))
    };
    successor_is_spared(set, |barrier| async move { barrier.remove().await.unwrap() }).await
}

#[tokio::test(start_paused = true)]
async fn a_latecomer_that_leaves_last_spares_the_next_round() -> Result<()> {
    for request in 1..=6 {
        let sim = Simulation::start()?;
        let ((_, client), (process, late)) =
            (connect(&sim, "members").await?, connect(&sim, "late").await?);
        let barrier = DoubleBarrier::new(&client, "/round", 1);
        let first = barrier.enter().await?;
        let latecomer = DoubleBarrier::new(&late, "/round", 1).enter().await?;
        drop(first);
        sleep(10 * MILLI).await;
        process.link().delay(5 * MILLI);
        process.spawn(latecomer.leave());
        stall_at_request(&process, request, &process.link()).await;

        let _next = barrier.enter().await?;
        let ready = czxid(&sim, "/round/ready");
        process.link().heal();
        sleep(T / 10).await;
        assert!(ready.is_some() && czxid(&sim, "/round/ready") == ready, "request {request}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_late_create_of_a_dropped_member_does_not_count_beside_its_successor() -> Result<()> {
    // Only the follower that serves the observer shares a session with it, so each is given a turn.
    for follower in 0..2 {
        let sim = Simulation::builder().observers(1).start()?;
        let observer = sim.servers().remove(3);
        let (process, client) = connect_to(&sim, "member", &observer).await?;
        client.create("/round", "").await?;
        let barrier = DoubleBarrier::new(&client, "/round", 2);
        observer.peer_link().stall();
        assert!(timeout(10 * MILLI, barrier.enter()).await.is_err());
        process.link().cut();
        sim.link(&process, &sim.followers()[follower]).heal();
        let release = async {
            sleep(T / 10).await;
            observer.peer_link().heal();
        };
        let (entered, ()) = tokio::join!(timeout(T, barrier.enter()), release);
        assert!(entered.is_err(), "it has passed a barrier for two alone");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_late_create_of_a_sequential_node_leaves_no_second_one() -> Result<()> {
    let mut most_made = 0;
    for follower in 0..2 {
        let sim = Simulation::builder().observers(1).start()?;
        let observer = sim.servers().remove(3);
        let (process, client) = connect_to(&sim, "server", &observer).await?;
        client.create("/servers", "").await?;
        observer.peer_link().stall();
        let node = PersistentNode::sequential(&client, "/servers/s-", "")?;
        sleep(10 * MILLI).await;
        process.link().cut();
        sim.link(&process, &sim.followers()[follower]).heal();
        node.ready().await?;
        observer.peer_link().heal();
        sleep(T).await;
        assert_eq!(sim.tree().children("/servers"), ["s-0000000000"]);
        most_made = most_made.max(client.get("/servers").await?.stat.cversion);
    }
    assert!(most_made > 1, "the late create was never applied");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn late_requests_to_clear_a_stale_round_spare_the_next() -> Result<()> {
    let steps = (1..=7).flat_map(|one| (1..=7).map(move |other| (Version::V3_9, [one, other])));
    for (version, requests) in steps.chain((1..=7).map(|one| (Version::V3_4, [one, 1]))) {
        let sim = Simulation::builder().version(version).start()?;
        let (_, client) = connect(&sim, "members").await?;
        client.create("/round/ready", "").with_parents().await?;
        let (mut late, mut stalls) = (Vec::new(), Vec::new());
        for request in requests {
            let (process, client) = connect(&sim, "late").await?;
            process.link().delay(5 * MILLI);
            process.spawn(async move { DoubleBarrier::new(&client, "/round", 9).enter().await });
            late.push(process.link());
            stalls.push(async move { stall_at_request(&process, request, &process.link()).await });
        }
        futures_util::future::join_all(stalls).await;

        let barrier = DoubleBarrier::new(&client, "/round", 2);
        let _entered = tokio::try_join!(barrier.enter(), barrier.enter())?;
        let ready = czxid(&sim, "/round/ready");
        for link in late {
            link.heal();
            sleep(20 * MILLI).await;
        }
        assert!(
            ready.is_some() && czxid(&sim, "/round/ready") == ready,
            "{version:?}, {requests:?}"
        );
    }
    Ok(())
}
