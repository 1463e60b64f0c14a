//! The lock family. Each worker has a few tasks on one lock, which wait, try or give up early.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join3;
use tokio::time::sleep;
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, Revocable, RwLock, Semaphore};
use zk_recipes::{Guard, Hold};
use zk_recipes_tests::history::CAPACITY;

use super::{Scenario, acquire, curator};
use crate::holds::Claim;
use crate::run::{moment, one_in, pick};
use crate::worker::Worker;

/// Releases a guard, or just drops it.
async fn let_go<K>(guard: Guard<K>) -> Result<()> {
    if one_in(2) {
        guard.release().await?;
    }
    Ok(())
}

/// Uses a hold for a while, and now and then lets go early when it is asked to.
async fn hold_revocably<K: 'static>(worker: &Worker, claim: Claim, hold: &Hold<K>) -> Result<()> {
    let is_revocable = one_in(3);
    let end = async {
        tokio::select! {
        biased;
        Ok(()) = hold.revocation(), if is_revocable => {
        let node = hold.nodes().find_map(|node| worker.run.sim.tree().get(node));
        if node.is_some_and(|node| node.value != "__REVOKE__") {
        worker.run.fail(format_args!("{} heard a revocation that nobody sent", worker.name()));
        }
        }
        () = worker.run.pause() => {}
        }
    };
    worker.hold_until(claim, hold, end).await
}

/// Makes some of the workers ask the holders of `path` to let go.
fn start_revoker(worker: &Worker, path: &'static str) {
    if one_in(3) {
        worker.repeat("revoke", &Arc::new(path), async |path, worker| {
            Ok(RwLock::new(&worker.client, *path).revoke().await.map(drop)?)
        });
    }
}

/// How many tasks of one worker contend.
fn tasks() -> std::ops::Range<u8> {
    0..pick([1, 1, 2, 2, 4])
}

async fn use_mutex(worker: &Worker, path: &str) -> Result<()> {
    let mutex = Mutex::new(&worker.client, path);
    let guard = if worker.is_java() {
        curator::lock(&worker.client, path, curator::LOCK).await?
    } else {
        acquire!(worker, mutex.lock / try_lock / lock_timeout())
    };
    hold_revocably(worker, Claim::exclusive(path, &guard), &guard).await?;
    let_go(guard).await
}

async fn use_read_write(worker: &Worker, path: &str) -> Result<()> {
    let (lock, is_curator) = (RwLock::new(&worker.client, path), worker.is_java());
    let reading = if !one_in(3) {
        let writing = match is_curator {
            true => curator::lock(&worker.client, path, curator::WRITE).await?,
            false => acquire!(worker, lock.write / try_write / write_timeout()),
        };
        hold_revocably(worker, Claim::exclusive(path, &writing), &writing).await?;
        if one_in(2) {
            return let_go(writing).await;
        }
        let token = Some(writing.fencing_token().get());
        let reading = match is_curator {
            true => curator::downgrade(writing).await?,
            false => Some(lock.downgrade(writing).await?),
        };
        let Some(reading) = reading else { return Ok(()) };
        ensure!(
            worker.run.holds.last_token(path) <= token || !worker.run.holds.can_trust(&reading),
            "a writer got in during a downgrade"
        );
        reading
    } else if is_curator {
        curator::lock(&worker.client, path, curator::READ).await?
    } else {
        acquire!(worker, lock.read / try_read / read_timeout())
    };
    hold_revocably(worker, Claim::shared(path, 1), &reading).await?;
    let_go(reading).await
}

async fn use_semaphore(worker: &Worker, semaphore: &Semaphore, limit: u32) -> Result<()> {
    let permits = if one_in(3) && !worker.is_java() { fastrand::u32(1..=limit) } else { 1 };
    let guard = if worker.is_java() {
        curator::permit(&worker.client, semaphore.path(), limit as usize).await?
    } else {
        acquire!(worker, semaphore.acquire / try_acquire / acquire_timeout(permits as usize))
    };
    worker.hold(Claim::shared(semaphore.path(), permits * CAPACITY / limit), &guard).await?;
    let_go(guard).await
}

pub struct Mutexes;

impl Scenario for Mutexes {
    fn start(self: Arc<Self>, worker: &Worker) {
        for _ in tasks() {
            worker.repeat("mutex", &self, async |_, worker| use_mutex(&worker, "/mutex").await);
        }
        start_revoker(worker, "/mutex");
    }
}

/// A mutex that passes between the tasks of one worker, each of which lets go with a write under way.
pub struct Fencing;

impl Fencing {
    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let write_and_go = async || {
            let guard = Mutex::new(&worker.client, "/fenced").lock().await?;
            let claim = Claim::exclusive("/fenced", &guard);
            worker.granted(&claim, &guard)?;
            worker.start_fenced_write(&claim, &guard);
            sleep(moment() + Duration::from_millis(1)).await;
            anyhow::Ok(())
        };
        try_join3(write_and_go(), write_and_go(), write_and_go()).await.map(drop)
    }
}

impl Scenario for Fencing {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("fenced writes", &self, Self::step);
    }
}

pub struct ReadWrite;

impl Scenario for ReadWrite {
    fn start(self: Arc<Self>, worker: &Worker) {
        for _ in tasks() {
            worker.repeat("rwlock", &self, async |_, worker| use_read_write(&worker, "/rw").await);
        }
        start_revoker(worker, "/rw");
    }
}

pub struct Permits {
    limit: u32,
    is_limit_shared: bool,
}

impl Permits {
    const LIMIT: &str = "/limit";

    pub fn new() -> Self {
        Self { limit: fastrand::u32(1..=4), is_limit_shared: one_in(4) }
    }

    async fn step(state: Arc<(Arc<Self>, Semaphore)>, worker: Worker) -> Result<()> {
        let (Self { limit, is_limit_shared }, semaphore) = (&*state.0, &state.1);
        if *is_limit_shared && worker.client.exists(Self::LIMIT).await?.is_none() {
            worker.client.create(Self::LIMIT, limit.to_be_bytes()).or_set().await?;
        }
        use_semaphore(&worker, semaphore, *limit).await
    }
}

impl Scenario for Permits {
    /// A worker keeps its handle, because that remembers whether the semaphore was contended.
    fn start(self: Arc<Self>, worker: &Worker) {
        let semaphore = match self.is_limit_shared {
            true => Semaphore::with_shared_limit(&worker.client, "/semaphore", Self::LIMIT),
            false => Semaphore::new(&worker.client, "/semaphore", self.limit as usize),
        };
        let state = Arc::new((self, semaphore));
        tasks().for_each(|_| worker.repeat("semaphore", &state, Self::step));
    }
}

/// Multi-locks on paths in any order, beside plain mutexes on the same paths.
pub struct Several;

impl Several {
    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let mut paths = ["/several/a", "/several/b", "/several/c"];
        fastrand::shuffle(&mut paths);
        if one_in(4) {
            return use_mutex(&worker, paths[0]).await;
        }
        let paths = &paths[..fastrand::usize(2..=3)];
        let lock = MultiLock::new(&worker.client, paths.iter().copied());
        let guard = acquire!(worker, lock.lock / try_lock / lock_timeout());
        let claim = |path: &str| Claim {
            token: guard.fencing_token(path).map(|token| token.get()),
            ..Claim::shared(path, CAPACITY)
        };
        paths[1..].iter().try_for_each(|path| worker.granted(&claim(path), &guard))?;
        worker.hold(claim(paths[0]), &guard).await?;
        let_go(guard).await
    }
}

impl Scenario for Several {
    fn start(self: Arc<Self>, worker: &Worker) {
        tasks().for_each(|_| worker.repeat("multi-lock", &self, Self::step));
    }
}

pub struct Reentrant;

impl Reentrant {
    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (lock, owner) = (ReentrantMutex::new(&worker.client, "/reentrant"), Owner::new());
        let outer = acquire!(worker, lock.lock / try_lock / lock_timeout(&owner));
        worker.hold(Claim::exclusive("/reentrant", &outer), &outer).await?;
        let inner = lock.lock(&owner).await?;
        ensure!(inner.fencing_token() == outer.fencing_token(), "locking again gave a new token");
        let (first, last) = if one_in(2) { (outer, inner) } else { (inner, outer) };
        first.release().await?;
        worker.run.pause().await;
        Ok(last.release().await?)
    }
}

impl Scenario for Reentrant {
    fn start(self: Arc<Self>, worker: &Worker) {
        tasks().for_each(|_| worker.repeat("reentrant", &self, Self::step));
    }
}

/// Crowds of one client's tasks on one lock, many of which loop on a short timeout. Each worker also has a
/// task that asks for the same lock in the usual way.
pub struct Crowd {
    lock: Crowded,
}

#[derive(Clone, Copy)]
enum Crowded {
    Mutex,
    ReadWrite,
    Semaphore,
}

impl Crowd {
    const PATH: &str = "/crowded";
    const PERMITS: u32 = 3;

    pub fn new() -> Self {
        Self {
            lock: pick([Crowded::Mutex, Crowded::Mutex, Crowded::ReadWrite, Crowded::Semaphore]),
        }
    }

    async fn bystander(self: Arc<Self>, worker: Worker) -> Result<()> {
        match self.lock {
            Crowded::Mutex => use_mutex(&worker, Self::PATH).await,
            Crowded::ReadWrite => use_read_write(&worker, Self::PATH).await,
            Crowded::Semaphore => {
                let semaphore = Semaphore::new(&worker.client, Self::PATH, Self::PERMITS as usize);
                use_semaphore(&worker, &semaphore, Self::PERMITS).await
            }
        }
    }

    async fn crowd(self: Arc<Self>, worker: Worker) -> Result<()> {
        if one_in(6) && !worker.run.is_healed() && !worker.is_java() {
            worker.crowd(&self, Self::member).await?;
        }
        Ok(())
    }

    async fn member(self: Arc<Self>, worker: Worker) -> Result<()> {
        let is_patient = one_in(3);
        for _ in 0..4 {
            let limit = if is_patient { Duration::MAX } else { moment() * 2 };
            match self.hold_briefly(&worker, limit).await {
                Err(error) if worker.is_expected(&error) => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    async fn hold_briefly(&self, worker: &Worker, limit: Duration) -> Result<()> {
        let (client, path, work) = (&worker.client, Self::PATH, moment() / 4);
        let exclusively = async |guard: Guard| {
            worker.hold_until(Claim::exclusive(path, &guard), &guard, sleep(work)).await
        };
        let (guard, share) = match self.lock {
            Crowded::Mutex => {
                if one_in(8) {
                    // 16 wait on the server. As many may be on their way out, or belong to an old session.
                    let nodes = worker.nodes_under(path).len();
                    ensure!(nodes <= 3 * 16 + 2, "one client has {nodes} nodes in the line");
                }
                return exclusively(Mutex::new(client, path).lock_timeout(limit).await?).await;
            }
            Crowded::ReadWrite if one_in(2) => {
                return exclusively(RwLock::new(client, path).write_timeout(limit).await?).await;
            }
            Crowded::ReadWrite => (RwLock::new(client, path).read_timeout(limit).await?, 1),
            Crowded::Semaphore => {
                let semaphore = Semaphore::new(client, path, Self::PERMITS as usize);
                (semaphore.acquire_timeout(1, limit).await?, CAPACITY / Self::PERMITS)
            }
        };
        worker.hold_until(Claim::shared(path, share), &guard, sleep(work)).await
    }
}

impl Scenario for Crowd {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("bystander", &self, Self::bystander);
        worker.repeat("crowd", &self, Self::crowd);
    }
}
