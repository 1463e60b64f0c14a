//! Each recipe that is shared with Curator, with two Java processes and at least one Rust member.
//! Two members are too few to show a fault in the order of waiting.
//! Curator 5 needs ZooKeeper 3.5, so `scripts/test-version 3.4` skips modules that end in `java`.

use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select_all, try_join_all};
use serde_json::json;
use tokio::sync::mpsc;
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::counter::{AtomicCounter, Count, SharedCount, SharedValue};
use zk_recipes::discovery::{GroupMember, ServiceInstance, ServiceRegistry};
use zk_recipes::leader::{LeaderLatch, LeaderObserver, LeaderSelector};
use zk_recipes::lock::{Mutex, RwLock, Semaphore};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig, is_pending, soon};

use crate::java::lock;

const PATIENTLY: u32 = 60_000;

async fn with_two_curators() -> Result<(Rig, [Peer; 2])> {
    let rig = Rig::new().await?;
    // Not a container: Curator fails if one is removed while it creates the parents below it.
    rig.admin.create(&rig.path, "").await?;
    let hosts = rig.server.connect_string();
    let peers = tokio::try_join!(Peer::curator(&hosts), Peer::curator(&hosts))?;
    Ok((rig, peers.into()))
}

/// Polls `waiter`, which must not finish, until `path` has this many children.
async fn queue(rig: &Rig, waiter: impl Future, path: &str, children: usize) -> Result<()> {
    tokio::select! {
        _ = waiter => panic!("it did not wait at {path}"),
        queued = rig.until_children(path, children) => queued,
    }
}

async fn until_answer(java: &mut Peer, question: String, answer: &str) -> Result<()> {
    let has_answered = async || java.ask(&question).await.unwrap() == answer;
    Ok(eventually(&format!("{question} gives {answer}"), has_answered).await?)
}

#[tokio::test]
async fn locks_and_elections_pass_along_a_mixed_line() -> Result<()> {
    let (rig, mut java) = with_two_curators().await?;
    for kind in ["mutex", "reentrant", "write", "multi"] {
        exclusive_lock(&rig, &mut java, kind).await?;
    }
    read_write_lock(&rig, &mut java).await?;
    semaphore(&rig, &mut java).await?;
    for kind in ["latch", "selector"] {
        election(&rig, &mut java, kind).await?;
    }
    Ok(())
}

/// Java holds, and Rust, Java and Rust wait in that order.
async fn exclusive_lock(rig: &Rig, [first, third]: &mut [Peer; 2], kind: &str) -> Result<()> {
    let path = &rig.at(kind);
    let line = &if kind == "multi" { format!("{path}/a") } else { path.clone() };
    let [mut second, mut fourth] = [(); 2].map(|()| Box::pin(lock(kind, &rig.admin, path)));
    assert_eq!(first.ask(format!("lock {path} {kind} {PATIENTLY}")).await?, "true");
    queue(rig, &mut second, line, 2).await?;
    third.tell(format!("lock {path} {kind} {PATIENTLY}")).await?;
    queue(rig, third.answer(), line, 3).await?;
    queue(rig, &mut fourth, line, 4).await?;

    first.ask(format!("release {path}")).await?;
    let guard = soon(second).await?;
    assert_eq!(tokio::join!(is_pending(third.answer()), is_pending(&mut fourth)), (true, true));
    drop(guard);
    assert_eq!(third.answer().await?, "true");
    assert!(is_pending(&mut fourth).await);
    third.ask(format!("release {path}")).await?;
    soon(fourth).await.map(drop)
}

/// A reader in each language holds, and a Java writer and then a Rust reader wait.
async fn read_write_lock(rig: &Rig, [reader, writer]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("read-write");
    let lock = RwLock::new(&rig.admin, path);
    assert_eq!(reader.ask(format!("lock {path} read {PATIENTLY}")).await?, "true");
    let reading = soon(lock.read()).await?;
    writer.tell(format!("lock {path} write {PATIENTLY}")).await?;
    queue(rig, writer.answer(), path, 3).await?;
    let mut last = Box::pin(lock.read());
    queue(rig, &mut last, path, 4).await?;

    drop(reading);
    assert!(is_pending(writer.answer()).await);
    reader.ask(format!("release {path}")).await?;
    assert_eq!(writer.answer().await?, "true");
    assert!(is_pending(&mut last).await);
    writer.ask(format!("release {path}")).await?;
    Ok(soon(last).await.map(drop)?)
}

/// Each language holds one of two permits, and Java and then Rust wait.
async fn semaphore(rig: &Rig, [holder, waiter]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("semaphore");
    let semaphore = Semaphore::new(&rig.admin, path, 2);
    assert_eq!(holder.ask(format!("permit {path} 2 {PATIENTLY}")).await?, "true");
    let permit = soon(semaphore.acquire(1)).await?;
    waiter.tell(format!("permit {path} 2 {PATIENTLY}")).await?;
    queue(rig, waiter.answer(), &format!("{path}/leases"), 3).await?;
    let mut last = Box::pin(semaphore.acquire(1));
    queue(rig, &mut last, &format!("{path}/locks"), 2).await?;

    drop(permit);
    assert_eq!(waiter.answer().await?, "true");
    assert!(is_pending(&mut last).await && semaphore.try_acquire(1).await?.is_none());
    holder.ask(format!("release {path}")).await?;
    Ok(soon(last).await.map(drop)?)
}

/// Java, Rust, Java and Rust stand in that order.
async fn election(rig: &Rig, java: &mut [Peer; 2], kind: &'static str) -> Result<()> {
    let path = &rig.at(kind);
    let (elected, mut winners) = mpsc::unbounded_channel();
    let mut candidates = Vec::new();
    for (index, java) in java.iter_mut().enumerate() {
        java.ask(format!("stand {path} {kind} java-{index}")).await?;
        rig.until_children(path, 2 * index + 1).await?;
        let (client, at, elected) = (rig.admin.clone(), path.clone(), elected.clone());
        candidates.push(tokio::spawn(async move {
            let id = format!("rust-{index}");
            let lead = |_term| {
                elected.send(index).unwrap();
                pending::<Result<()>>()
            };
            if kind == "selector" {
                return LeaderSelector::new(&client, at, id).run(lead).await.map(drop);
            }
            let candidacy = LeaderLatch::new(&client, at, id).join()?;
            lead(candidacy.leadership().await?).await.unwrap();
            Ok(())
        }));
        rig.until_children(path, 2 * index + 2).await?;
    }
    let observer = LeaderObserver::new(&rig.admin, path);
    for (index, rust) in candidates.iter().enumerate() {
        until_answer(&mut java[index], format!("leads {path}"), "true").await?;
        assert_eq!(observer.leader().await?.unwrap().identity, format!("java-{index}"));
        if kind == "latch" {
            // A write to the leader's node would use up the watch of a Java candidate behind it.
            assert!(!Mutex::new(&rig.admin, path).revoke().await?);
        }
        assert!(is_pending(winners.recv()).await);
        java[index].ask(format!("release {path}")).await?;
        assert_eq!(soon(winners.recv()).await, Some(index));
        if index == 0 {
            assert_eq!(java[1].ask(format!("leader {path} {kind}")).await?, "rust-0");
            assert_eq!(java[1].ask(format!("leads {path}")).await?, "false");
        }
        rust.abort();
    }
    Ok(())
}

#[tokio::test]
async fn nobody_passes_a_barrier_early_whatever_the_order_of_names() -> Result<()> {
    let (rig, mut java) = with_two_curators().await?;
    single_barrier(&rig, &mut java).await?;
    // A Rust member's name is a UUID, which sorts after "+" and before "x".
    let rounds = [
        (["x1", "x2"], "jrj"),
        (["x1", "x2"], "rjj"),
        (["+1", "x2"], "jrj"),
        (["+1", "+2"], "jjr"),
        (["x1", "x2"], "jrrj"),
    ];
    for (index, (names, order)) in rounds.into_iter().enumerate() {
        double_barrier(&rig, &mut java, &rig.at(&index.to_string()), names, order).await?;
    }
    Ok(())
}

async fn single_barrier(rig: &Rig, [waiter, remover]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("single");
    let barrier = Barrier::new(&rig.admin, path);
    barrier.set().await?;
    remover.ask(format!("set-barrier {path}")).await?;
    waiter.tell(format!("pass-barrier {path} {PATIENTLY}")).await?;
    let mut waiting = Box::pin(barrier.wait());
    assert_eq!(tokio::join!(is_pending(waiter.answer()), is_pending(&mut waiting)), (true, true));
    remover.ask(format!("remove-barrier {path}")).await?;
    assert_eq!(waiter.answer().await?, "true");
    Ok(soon(waiting).await?)
}

/// Java (`j`) and Rust (`r`) members enter in this `order`, and leave in it too.
async fn double_barrier(
    rig: &Rig,
    java: &mut [Peer; 2],
    path: &str,
    names: [&str; 2],
    order: &str,
) -> Result<()> {
    type Step<'a, T> = LocalBoxFuture<'a, Result<T>>;
    let barrier = &DoubleBarrier::new(&rig.admin, path, order.len());
    let mut java = java.iter_mut().zip(names);
    let mut entering: Vec<Step<Step<()>>> = Vec::new();
    for (index, language) in order.chars().enumerate() {
        if index > 0 {
            queue(rig, select_all(&mut entering), path, index).await?;
        }
        let java = if language == 'j' { java.next() } else { None };
        entering.push(Box::pin(async move {
            let Some((java, name)) = java else {
                let entered = barrier.enter().await?;
                return Ok(async { Ok(entered.leave().await?) }.boxed_local());
            };
            java.ask(format!("enter {path} {} {name}", order.len())).await?;
            Ok(java.ask(format!("release {path}")).map(|left| left.map(drop)).boxed_local())
        }));
    }
    let mut leaving = soon(try_join_all(entering)).await?;
    for count in 1..order.len() {
        let has_left = !is_pending(select_all(&mut leaving[..count])).await;
        assert!(!has_left, "one of the first {count} of {order} left early, with {names:?}");
    }
    soon(try_join_all(leaving)).await?;
    assert_eq!(rig.children(path).await, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn counters_values_groups_and_services_agree_among_four() -> Result<()> {
    let (rig, mut java) = with_two_curators().await?;
    counter(&rig, &mut java).await?;
    shared_values(&rig, &mut java).await?;
    group(&rig, &mut java).await?;
    registry(&rig, &mut java).await
}

async fn counter(rig: &Rig, java: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("counter");
    let counter = AtomicCounter::<i64>::new(&rig.admin, path);
    let other = AtomicCounter::<i64>::new(&rig.client().await?, path);
    for java in java.iter_mut() {
        java.tell(format!("add-long {path} 100")).await?;
    }
    eventually("Java has begun", async || counter.get().await.unwrap() > 0).await?;
    for _ in 0..50 {
        tokio::try_join!(counter.increment(), other.increment())?;
    }
    try_join_all(java.iter_mut().map(Peer::answer)).await?;
    assert_eq!(counter.get().await?, 300);
    Ok(())
}

async fn shared_values(rig: &Rig, [one, two]: &mut [Peer; 2]) -> Result<()> {
    let (count_path, value_path) = (&rig.at("count"), &rig.at("value"));
    let count = SharedCount::open(&rig.admin, count_path, 1).await?;
    let value = SharedValue::<String>::open(&rig.client().await?, value_path, "a").await?;
    let stale = count.get()?;
    assert_eq!(one.ask(format!("swap-count {count_path} 2")).await?, "1");
    assert_eq!(two.ask(format!("swap-count {count_path} 3")).await?, "2");
    assert!(!count.try_set(&stale, 9).await?);
    assert_eq!(one.ask(format!("swap-value {value_path} b")).await?, "a");
    value.set("c").await?;
    assert_eq!(two.ask(format!("swap-value {value_path} d")).await?, "c");
    let has_followed =
        async || count.get().unwrap().value == Count(3) && value.get().unwrap().value == "d";
    Ok(eventually("both copies follow", has_followed).await?)
}

async fn group(rig: &Rig, [one, two]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("group");
    let staying = GroupMember::join(&rig.admin, path, "r1", "a".to_owned()).await?;
    let leaving = GroupMember::join(&rig.client().await?, path, "r2", "b".to_owned()).await?;
    one.ask(format!("join {path} j1 c")).await?;
    two.ask(format!("join {path} j2 d")).await?;
    let sees = |id| staying.members().get(id).is_some();
    until_answer(two, format!("members {path}"), "{j1=c, j2=d, r1=a, r2=b}").await?;
    eventually("Rust sees all", async || ["j1", "j2", "r1", "r2"].map(sees) == [true; 4]).await?;
    leaving.leave().await?;
    two.ask(format!("release {path}")).await?;
    until_answer(one, format!("members {path}"), "{j1=c, r1=a}").await?;
    Ok(eventually("Rust sees both go", async || !sees("j2") && !sees("r2")).await?)
}

async fn registry(rig: &Rig, java: &mut [Peer; 2]) -> Result<()> {
    let base = &rig.at("services");
    let registry = ServiceRegistry::new(&rig.admin, base);
    let mut registrations = Vec::new();
    for (port, java) in (1..).zip(java.iter_mut()) {
        let instance = ServiceInstance::new("api", "10.0.0.5", port)
            .with_payload(json!({"zone": "rust", "@class": "Peer$Zone"}));
        registrations.push(registry.register(instance).await?);
        java.ask(format!("register {base} api j{port}")).await?;
    }
    assert_eq!(registry.instances("api").await?.instances.len(), 4);
    let theirs = "http://10.0.0.9:9090/j1 java true, http://10.0.0.9:9090/j2 java true";
    let all = format!("[http://10.0.0.5:1 rust true, http://10.0.0.5:2 rust true, {theirs}]");
    assert_eq!(java[0].ask(format!("instances {base} api")).await?, all);
    drop(registrations);
    rig.until_children(&format!("{base}/api"), 2).await?;
    assert_eq!(java[1].ask(format!("instances {base} api")).await?, format!("[{theirs}]"));
    Ok(())
}
