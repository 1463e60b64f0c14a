//! Many tasks of one client on one lock, and on many locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::{MultiLock, Mutex, RwLock, Semaphore};
use zk_recipes::{Client, ErrorKind};
use zk_recipes_sim::{Process, Simulation};
use zk_recipes_testkit::{Direction, Op};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, alone, kind, soon};

const MILLI: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Mutex,
    MostlyReads,
    Semaphore,
    MultiLock,
    Election,
}

impl Kind {
    /// Gives the guard, of whatever type.
    async fn take(self, client: &Client, task: usize) -> Result<Box<dyn Send>> {
        Ok(match self {
            Self::Mutex => Box::new(Mutex::new(client, "/lock").lock().await?),
            Self::MostlyReads if !task.is_multiple_of(10) => {
                Box::new(RwLock::new(client, "/lock").read().await?)
            }
            Self::MostlyReads => Box::new(RwLock::new(client, "/lock").write().await?),
            Self::Semaphore => Box::new(Semaphore::new(client, "/lock", 4).acquire(1).await?),
            Self::MultiLock => Box::new(
                MultiLock::new(client, ["/lock".into(), format!("/own/{task}")]).lock().await?,
            ),
            Self::Election => {
                let candidacy = LeaderLatch::new(client, "/lock", format!("task-{task}")).join()?;
                candidacy.leadership().await?;
                Box::new(candidacy)
            }
        })
    }
}

async fn connect(sim: &Simulation, name: &str) -> Result<(Process, Client)> {
    let process = sim.process(name);
    process.link().delay(MILLI);
    let client = process.connect().await?;
    Ok((process, client))
}

fn nodes_in_line(sim: &Simulation) -> usize {
    sim.tree().paths().filter(|path| path.starts_with("/lock/") && path.contains("_c_")).count()
}

/// Gives the bytes received for each grant, and the grants that a rival which asked early had to wait for.
async fn crowd(kind: Kind, tasks: usize) -> Result<(u64, usize)> {
    let sim = Simulation::start()?;
    let ((process, client), (_, rival)) =
        (connect(&sim, "busy").await?, connect(&sim, "rival").await?);
    let (grants, mut running) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    for task in 0..tasks {
        let (client, grants) = (client.clone(), grants.clone());
        running.spawn(async move {
            let _guard = kind.take(&client, task).await?;
            // Readers hold together, so only the others make a rival wait in turn.
            grants.fetch_add(usize::from(kind != Kind::MostlyReads || task % 10 == 0), SeqCst);
            sleep(MILLI).await;
            anyhow::Ok(())
        });
    }
    while grants.load(SeqCst) == 0 {
        sleep(MILLI).await;
    }
    assert!(nodes_in_line(&sim) <= 64, "{kind:?}: {}", nodes_in_line(&sim));
    let asked = grants.load(SeqCst);
    drop(kind.take(&rival, 0).await?);
    let overtaken_by = grants.load(SeqCst) - asked;
    running.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok((process.traffic().bytes_received / tasks as u64, overtaken_by))
}

#[tokio::test(start_paused = true)]
async fn traffic_for_each_grant_does_not_grow_with_the_tasks_and_no_rival_starves() -> Result<()> {
    for kind in [Kind::Mutex, Kind::MostlyReads, Kind::Semaphore, Kind::MultiLock, Kind::Election] {
        let (few, many) = (crowd(kind, 200).await?, crowd(kind, 1_000).await?);
        assert!(many.0 <= few.0 * 5 / 4 && many.1 <= 32, "{kind:?}: {few:?}, {many:?}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_tasks_take_one_lock_in_turn_with_rising_tokens() -> Result<()> {
    let (rig, _alone) = (Rig::new().await?, alone().await);
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let unrelated = Mutex::new(&client, rig.at("unrelated")).lock().await?;
    let (last_token, mut tasks) = (Arc::new(tokio::sync::Mutex::new(None)), JoinSet::new());
    for _ in 0..10_000 {
        let (mutex, last_token) = (Mutex::new(&client, rig.at("one")), last_token.clone());
        tasks.spawn(async move {
            let guard = mutex.lock().await?;
            let mut last = last_token.try_lock()?;
            tokio::task::yield_now().await;
            assert!(last.replace(guard.fencing_token()) < Some(guard.fencing_token()));
            anyhow::Ok(())
        });
    }
    soon(tasks.join_all()).await.into_iter().collect::<Result<()>>()?;
    let bytes = proxy.bytes(Direction::ToClient) / 10_000;
    assert!(unrelated.is_held() && bytes < 4_000, "{bytes} bytes for each grant");
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Wanted {
    Mutex,
    Permit,
    ThreeMutexes,
}

async fn take(
    client: &Client,
    wanted: Wanted,
    identity: &str,
    limit: Duration,
) -> zk_recipes::Result<Box<dyn Send>> {
    Ok(match wanted {
        Wanted::Mutex => {
            Box::new(Mutex::new(client, "/lock").with_identity(identity).lock_timeout(limit).await?)
        }
        Wanted::Permit => {
            let semaphore = Semaphore::new(client, "/lock", 1).with_identity(identity);
            Box::new(semaphore.acquire_timeout(1, limit).await?)
        }
        Wanted::ThreeMutexes => {
            let all =
                MultiLock::new(client, ["/lock", "/second", "/third"]).with_identity(identity);
            Box::new(all.lock_timeout(limit).await?)
        }
    })
}

/// The grants that 1,000 looping tasks get in a second, if they have this many `identities` among them.
async fn grants_in_a_second(wanted: Wanted, identities: u32, patience: Duration) -> Result<usize> {
    let sim = Simulation::start()?;
    let ((_, client), (_, rival)) = (connect(&sim, "busy").await?, connect(&sim, "rival").await?);
    let (grants, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    for task in 0..1_000 {
        let (client, grants) = (client.clone(), grants.clone());
        tasks.spawn(async move {
            sleep(MILLI * (task % 100)).await;
            loop {
                match take(&client, wanted, &(task % identities).to_string(), patience).await {
                    Ok(_guard) => {
                        grants.fetch_add(1, SeqCst);
                        sleep(5 * MILLI).await;
                    }
                    timed_out => assert_eq!(kind(timed_out.map(drop)), ErrorKind::Timeout),
                }
            }
        });
    }
    sleep(500 * MILLI).await;
    let before = grants.load(SeqCst);
    for _ in 0..100 {
        sleep(10 * MILLI).await;
        assert!(nodes_in_line(&sim) <= 40 && tasks.try_join_next().is_none());
    }
    tasks.shutdown().await;
    take(&rival, wanted, "rival", Duration::from_secs(1)).await?;
    Ok(grants.load(SeqCst) - before)
}

#[tokio::test(start_paused = true)]
async fn tasks_that_loop_on_a_short_timeout_are_granted_as_often_as_patient_ones() -> Result<()> {
    for wanted in [Wanted::Mutex, Wanted::Permit, Wanted::ThreeMutexes] {
        let patient = grants_in_a_second(wanted, 1, Duration::from_secs(60)).await?;
        for identities in [1, 1_000] {
            let hasty = grants_in_a_second(wanted, identities, 100 * MILLI).await?;
            println!("{wanted:?}, {identities} identities: {hasty} grants against {patient}");
            assert!(patient > 50 && hasty >= patient * 3 / 4);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_holder_shows_its_own_identity_in_a_node_that_it_has_taken_over() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, rig.at("lock"));
    let (holder, mut waiters) = (mutex.lock().await?, JoinSet::new());
    let wait = |_| {
        let mutex = mutex.clone().with_identity("hasty");
        waiters.spawn(async move { mutex.lock().await })
    };
    let tasks = Vec::from_iter((0..16).map(wait));
    while mutex.contenders().await?.len() < 17 {
        tokio::task::yield_now().await;
    }
    let patient = mutex.clone().with_identity("patient");
    let mut waiting = Box::pin(patient.lock());
    assert!((&mut waiting).now_or_never().is_none());
    let nodes = mutex.contenders().await?;
    tasks[15].abort();
    waiters.join_next().await;
    waiters.shutdown().await;
    holder.release().await?;

    let _guard = soon(waiting).await?;
    let holder = mutex.holder().await?.unwrap();
    assert!(nodes.iter().any(|old| old.node == holder.node && old.identity == "hasty"));
    assert_eq!(holder.identity, "patient");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_thousand_keys_at_once_take_under_four_writes_each() -> Result<()> {
    let (rig, _alone) = (Rig::new().await?, alone().await);
    // Heartbeats share this one thread with all the tasks, whose polls take seconds in a debug build on a busy machine.
    let (client, proxy) = rig.proxied_with(SHORT_SESSION * 2).await?;
    let unrelated = Mutex::new(&client, rig.at("unrelated")).lock().await?;
    let mut tasks = JoinSet::new();
    for key in 0..20_000 {
        let mutex = Mutex::new(&client, rig.at(&format!("orders/{key}")));
        tasks.spawn(async move { mutex.run(|_| sleep(100 * MILLI)).await });
    }
    soon(tasks.join_all()).await.into_iter().collect::<Result<(), _>>()?;
    let writes: u64 =
        [Op::Create, Op::Delete, Op::Transaction].map(|op| proxy.requests(op)).iter().sum();
    assert!(unrelated.is_held() && writes <= 4 * 20_000, "{writes} writes");
    Ok(())
}

#[tokio::test]
async fn a_try_that_finds_the_lock_taken_writes_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let (lock, permits) = (rig.at("lock"), rig.at("permits"));
    let _writer = RwLock::new(&rig.admin, &lock).write().await?;
    let _permit = Semaphore::new(&rig.admin, &permits, 1).acquire(1).await?;
    let (client, proxy) = rig.proxied().await?;
    let writes = || [Op::Create, Op::Delete, Op::Transaction].map(|op| proxy.requests(op));
    let (before, mutex) = (writes(), Mutex::new(&client, &lock));

    let tries = try_join_all((0..2_000).map(|_| mutex.try_lock())).await?;
    assert!(tries.iter().all(Option::is_none) && proxy.requests(Op::Children) < 200);
    assert!(RwLock::new(&client, &lock).try_read().await?.is_none());
    assert!(MultiLock::new(&client, [rig.at("free"), lock]).try_lock().await?.is_none());
    assert!(Semaphore::new(&client, &permits, 1).try_acquire(1).await?.is_none());
    assert_eq!(writes(), before);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_try_that_is_making_progress_is_not_reported_as_unanswered() -> Result<()> {
    let sim = Simulation::start()?;
    let (process, client) = connect(&sim, "slow").await?;
    process.link().limit_bandwidth(10_000);
    let (began, lock) =
        (Instant::now(), MultiLock::new(&client, (0..1_000).map(|n| format!("/a/{n}"))));
    assert_eq!(lock.try_lock().await?.map(|guard| guard.nodes().count()), Some(1_000));
    assert!(began.elapsed() > Duration::from_secs(15), "it should outlast the connection timeout");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn readers_that_wait_together_share_a_node_until_the_last_has_gone() -> Result<()> {
    let sim = Simulation::start()?;
    let ((_, client), (_, rival)) =
        (connect(&sim, "readers").await?, connect(&sim, "rival").await?);
    let (lock, rival) = (RwLock::new(&client, "/lock"), RwLock::new(&rival, "/lock"));
    let mut readers = try_join_all((0..1_000).map(|_| lock.read())).await?;
    assert!(nodes_in_line(&sim) <= 32, "{}", nodes_in_line(&sim));

    let last = readers.pop().unwrap();
    readers.pop().unwrap().commit_and_release(zk_recipes::Transaction::new()).await?;
    try_join_all(readers.into_iter().map(|reader| reader.release())).await?;
    assert!(timeout(Duration::from_secs(1), rival.write()).await.is_err() && last.is_held());
    last.release().await?;
    assert!(rival.try_write().await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn readers_and_tries_that_nobody_polls_hold_up_no_others() -> Result<()> {
    let sim = Simulation::start()?;
    let lock = RwLock::new(&connect(&sim, "readers").await?.1, "/lock");
    let mut reads: Vec<_> = (0..40).map(|_| Box::pin(lock.read())).collect();
    let mut tries: Vec<_> = (0..40).map(|_| Box::pin(lock.try_read())).collect();
    assert!(reads.iter_mut().all(|read| read.now_or_never().is_none()));
    assert!(tries.iter_mut().all(|read| read.now_or_never().is_none()));
    assert!(soon(lock.read()).await?.is_held() && lock.try_read().await?.is_some());
    Ok(())
}
