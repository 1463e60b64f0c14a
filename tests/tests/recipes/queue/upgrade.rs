//! Queues that the last release has stored, or consumes from at the same time. The tests that run that release
//! itself need `scripts/test-release`.

use std::sync::Mutex;
use std::time::Duration;

use tokio::process::Command;
use zk_recipes::queue::{Failed, Kind, Queue, SimpleQueue};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig, soon};

use super::fill;

/// Checks the item that an earlier release has failed once, and fails it to death.
async fn check_failed_once<K: Kind>(queue: Queue<String, K>) -> Result<()> {
    let queue = queue.max_tries(2);
    let peeked = queue.peek().await?.unwrap();
    let delivery = soon(queue.take()).await?;
    let failure = peeked.failure.clone().unwrap();
    assert_eq!(
        (delivery.item(), &*peeked.value, failure.count, &*failure.reason),
        (&peeked, "job", 1, "old")
    );
    assert_eq!(delivery.fail("new").await?, Failed::DeadLetter);
    Ok(())
}

#[tokio::test]
async fn notes_in_the_format_of_the_last_release_still_count() -> Result<()> {
    let rig = Rig::new().await?;
    let note = async |item: &str| {
        rig.admin.create(item, "job").with_parents().await?;
        let czxid = rig.admin.set(item, "job").await?.czxid;
        anyhow::Ok(
            [&b"zk-recipes:failure\x01"[..], &czxid.to_be_bytes(), b"\0\0\0\x01", &[0; 8], b"old"]
                .concat(),
        )
    };
    let (framed, simple) = (rig.at("q/queue-0000000000"), rig.at("s/qn-0000000000"));
    let data = [&b"\0\x01\0\x01\x01\0\0\0\x03job\x02"[..], &note(&framed).await?].concat();
    rig.admin.set(framed, data).await?;
    rig.admin
        .create(rig.at("s-locks/failures/qn-0000000000"), note(&simple).await?)
        .with_parents()
        .await?;
    check_failed_once(Queue::<String>::new(&rig.admin, rig.at("q"))).await?;
    check_failed_once(SimpleQueue::new(&rig.admin, rig.at("s"))).await
}

fn released_worker(rig: &Rig) -> Result<Peer> {
    Peer::start(
        Command::new(std::env::var("RELEASED_PROGRAMS")? + "/queue-worker")
            .arg(rig.server.connect_string()),
    )
}

#[tokio::test]
async fn each_release_reads_the_others_items_notes_and_dead_letters_needs_release() -> Result<()> {
    let rig = Rig::new().await?;
    let mut old = released_worker(&rig)?;
    for (kind, path) in [("plain", rig.at("q")), ("simple", rig.at("s"))] {
        for command in ["put", "reject", "put", "fail"] {
            old.ask(format!("{command} {kind} {path}")).await?;
        }
        match kind {
            "plain" => check_failed_once(Queue::<String>::new(&rig.admin, &path)).await?,
            _ => check_failed_once(SimpleQueue::new(&rig.admin, &path)).await?,
        }
        let letter = Queue::<String>::new(&rig.admin, &path).dead_letters().take().await?;
        let failure = letter.item().failure.clone().unwrap();
        assert_eq!((&letter.value()[..], failure.count, &*failure.reason), (&b"job"[..], 1, "old"));
        letter.ack().await?;
        assert_eq!(old.ask(format!("try plain {path}-dead")).await?, "job 2 new");
    }
    Ok(())
}

#[tokio::test]
async fn consumers_of_both_releases_exclude_each_other_needs_release() -> Result<()> {
    let rig = Rig::new().await?;
    let (mut old, queue) = (released_worker(&rig)?, Queue::<String>::new(&rig.admin, rig.at("q")));
    let ask = |command| format!("{command} plain {}", queue.path());
    queue.put("job").await?;
    let held = queue.take().await?;
    assert_eq!(old.ask(ask("try")).await?, "none");
    held.release().await?;
    assert_eq!(old.ask(ask("try")).await?, "job");
    assert!(queue.try_take().await?.is_none());
    old.ask(ask("ack")).await?;

    let (all, ours) = (fill(&rig, &queue, 1000).await?, Mutex::new(Vec::new()));
    old.tell(ask("drain")).await?;
    let drained = eventually("it is empty", async || queue.is_empty().await.unwrap());
    let consumer = queue.consumer().concurrency(2).run_until(drained, async |item, _| {
        ours.lock().unwrap().push(item.value);
        tokio::time::sleep(Duration::from_millis(1)).await;
    });
    soon(consumer).await?;
    let (mut done, theirs) = (ours.into_inner()?, old.answer().await?);
    assert!(!done.is_empty() && !theirs.is_empty());
    done.extend(theirs.split_whitespace().map(str::to_owned));
    done.sort();
    assert_eq!(done, all);
    Ok(())
}
