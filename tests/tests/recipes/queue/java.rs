//! Queues that real Curator puts to and takes from.

use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use zk_recipes::ErrorKind;
use zk_recipes::queue::{DelayQueue, IdQueue, Kind, PriorityQueue, Queue, SimpleQueue};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, is_pending, kind, soon};

use super::{drain, fill};
use crate::curator::with_curator;

async fn java_takes(java: &mut Peer, path: &str, kind: &str, wanted: &[&str]) -> Result<()> {
    if kind != "simple" {
        java.ask(format!("queue-consume {path} {kind}")).await?;
    }
    for wanted in wanted {
        assert_eq!(java.ask(format!("queue-next {path} {kind}")).await?, *wanted, "{kind}");
    }
    Ok(())
}

/// Each side puts two of the items a to d, and each side in turn takes all four.
async fn both_ways<K: Kind>(
    java: &mut Peer,
    (queue, kind): (&Queue<String, K>, &str),
    ours: impl AsyncFn() -> zk_recipes::Result<()>,
    theirs: [&str; 2],
    order: [&str; 4],
) -> Result<()> {
    for is_javas_turn in [false, true] {
        ours().await?;
        for words in theirs {
            java.ask(format!("queue-put {} {kind} {words}", queue.path())).await?;
        }
        if is_javas_turn {
            java_takes(java, queue.path(), kind, &order).await?;
        } else {
            assert_eq!(drain(queue).await?, order, "{kind}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_kind_works_in_both_directions() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let (java, client, in_order) = (&mut java, &rig.admin, ["a", "b", "c", "d"]);

    let queue = &Queue::<String>::new(client, rig.at("plain"));
    let ours = async || queue.put_all(["a", "b"]).await;
    both_ways(java, (queue, "plain"), ours, ["", "c d"], in_order).await?;

    let queue = &SimpleQueue::<String>::new(client, rig.at("simple"));
    let ours = async || queue.put_all(["a", "b"]).await;
    both_ways(java, (queue, "simple"), ours, ["c", "d"], in_order).await?;

    let queue = &PriorityQueue::<String>::new(client, rig.at("priority"));
    let ours = async || queue.put_all([("d", 171), ("b", -1)]).await;
    both_ways(java, (queue, "priority"), ours, ["c 10", "a -300"], in_order).await?;

    let queue = &DelayQueue::<String>::new(client, rig.at("delay"));
    let at = |millis| UNIX_EPOCH + Duration::from_millis(millis);
    queue.put_after("not yet", Duration::from_secs(3600)).await?;
    let ours = async || queue.put_all([("d", at(1_500_000_000_000)), ("b", at(171))]).await;
    both_ways(java, (queue, "delay"), ours, ["c 1400000000000", "a 1"], in_order).await?;

    let queue = &IdQueue::<String>::new(client, rig.at("id"));
    queue.put("ours", "x/1").await?;
    java.ask(format!("queue-put {} id theirs y|2", queue.path())).await?;
    assert_eq!(java.ask(format!("queue-remove {} id x_1", queue.path())).await?, "1");
    assert_eq!(queue.remove("y_2").await?, 1);
    let ours = async || queue.put_all([("a", "z"), ("b", "y")]).await;
    both_ways(java, (queue, "id"), ours, ["c x", "d w"], in_order).await
}

#[tokio::test]
async fn java_and_rust_consumers_share_a_queue() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("jobs"));
    let path = queue.path();

    // Java passes over held items, and is told when one is given back or has failed.
    queue.put_all(["dropped", "failed", "free"]).await?;
    let (dropped, failed) = (queue.take().await?, queue.take().await?);
    java_takes(&mut java, path, "plain", &["free"]).await?;
    java.tell(format!("queue-next {path} plain")).await?;
    assert!(is_pending(java.answer()).await);
    drop(dropped);
    assert_eq!(java.answer().await?, "dropped");
    java.tell(format!("queue-next {path} plain")).await?;
    assert!(is_pending(java.answer()).await);
    failed.fail("no luck").await?;
    assert_eq!(java.answer().await?, "failed");

    // Java fails each flaky item once, and requeues it under a new name.
    let name = |n| if n % 10 == 0 { format!("flaky-{n}") } else { format!("sound-{n}") };
    let (mut all, ours): (Vec<_>, _) = ((0..300).map(name).collect(), Mutex::new(Vec::new()));
    queue.put_all(all.clone()).await?;
    let drained = eventually("it is empty", async || queue.is_empty().await.unwrap());
    let consumer = queue.consumer().concurrency(2).run_until(drained, async |item, _| {
        ours.lock().unwrap().push(item.value);
        anyhow::Ok(())
    });
    soon(consumer).await?;
    let mut done = ours.into_inner()?;
    let theirs = java.ask(format!("queue-consumed {path} plain")).await?;
    done.extend(theirs.split_whitespace().map(str::to_owned));
    done.sort();
    all.sort();
    assert_eq!(done, all);
    Ok(())
}

#[tokio::test]
async fn java_can_remove_an_item_that_rust_has_failed() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let queue = IdQueue::<String>::new(&rig.admin, rig.at("q"));
    java.ask(format!("queue-put {} id job seven", queue.path())).await?;
    queue.take().await?.fail("not now").await?;
    assert_eq!(java.ask(format!("queue-remove {} unlocked-id seven", queue.path())).await?, "1");
    assert!(queue.is_empty().await?);
    Ok(())
}

#[tokio::test]
async fn beside_a_java_consumer_with_no_lock_path_it_stops_or_delivers_at_most_once() -> Result<()>
{
    let (rig, mut java) = with_curator().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q"));
    let (path, ours) = (queue.path(), Mutex::new(Vec::new()));
    java.ask(format!("queue-consume {path} unlocked")).await?;

    // Java handles an item only when it is asked for one, and takes the next straight afterwards.
    let java = tokio::sync::Mutex::new(java);
    let next_for_java =
        async || java.lock().await.ask(format!("queue-next {path} unlocked")).await.unwrap();
    let all = fill(&rig, &queue, 20).await?;
    let overtaken =
        queue.consumer().run(async |item, _| while next_for_java().await < item.value {});
    let error = soon(overtaken).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Conflict && error.to_string().contains("lockPath"),
        "{error}"
    );
    while Some(&next_for_java().await) != all.last() {}

    let (all, theirs) = (fill(&rig, &queue, 20).await?, Mutex::new(Vec::new()));
    let has_ours = eventually("Rust has had some", async || ours.lock().unwrap().len() >= 5);
    let consumer = queue.consumer().at_most_once().run_until(has_ours, async |item, hold| {
        assert!(hold.is_held());
        ours.lock().unwrap().push(item.value);
        if ours.lock().unwrap().len() < 5 {
            let value = next_for_java().await;
            theirs.lock().unwrap().push(value);
        }
    });
    soon(consumer).await?;
    let mut done = [ours.into_inner()?, theirs.into_inner()?].concat();
    while done.len() < all.len() {
        done.push(next_for_java().await);
    }
    done.sort();
    assert_eq!(done, all);
    assert_eq!(kind(queue.take_timeout(Duration::ZERO).await), ErrorKind::Timeout);
    Ok(())
}
