//! A mutex that its holder may lock again. Re-entry is counted in this process, so the server sees one node:
//! an [`Owner`] remembers the guard of each path that it holds, and hands out shares of it.

use std::collections::HashMap;
use std::future::ready;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use zk_recipes_core::recipe::within;
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result};

use crate::{Contender, Mutex};
use zk_recipes_core::internal::lock;

/// A [`Mutex`] that its holder may lock again. The holder is an [`Owner`] that you pass along, since
/// neither a thread nor a task identifies a caller in async code.
///
/// ```
/// use zk_recipes_lock::{Owner, ReentrantMutex};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let mutex = ReentrantMutex::new(&client, "/orders/42");
/// let request = Owner::new();
///
/// let outer = mutex.lock(&request).await?;
/// let inner = mutex.lock(&request).await?;
/// assert_eq!(outer.fencing_token(), inner.fencing_token());
/// assert!(mutex.try_lock(&Owner::new()).await?.is_none());
/// # Ok(()) }
/// ```
///
/// The lock is released with the owner's last guard. It is cancel-safe, rides out disconnects, and
/// tells of a loss in time, as [every lock](crate#what-every-lock-promises) does. Re-entering a lock
/// that was lost fails with `HoldLost`.
///
/// # On the server
///
/// The same as a `Mutex`, with one node however often it is entered.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessMutex")]
pub struct ReentrantMutex {
    client: Client,
    mutex: Mutex,
}

/// Whoever holds [`ReentrantMutex`]es, such as one request. Its clones are the same owner.
#[derive(Clone, Debug, Default)]
pub struct Owner(Arc<std::sync::Mutex<Entries>>);

/// An owner's entries by the server's path. One path has several only if it is locked through several clients.
type Entries = HashMap<String, Vec<(Client, Weak<Entry>)>>;

/// One owner's state for one lock.
#[derive(Debug)]
struct Entry {
    owner: Weak<std::sync::Mutex<Entries>>,
    path: String,
    guard: std::sync::Mutex<Weak<Guard>>,
    /// Lets one of the owner's calls stand in line for all of them.
    acquiring: tokio::sync::Mutex<()>,
}

/// One entry into a [`ReentrantMutex`]. It has all the methods of its [`Hold`].
#[derive(Debug)]
#[must_use = "dropping the last guard releases the lock"]
pub struct ReentrantGuard {
    guard: Arc<Guard>,
    _entry: Arc<Entry>,
}

impl ReentrantMutex {
    /// The mutex at `path`. An owner can re-enter it through any `ReentrantMutex` with the same client
    /// and path. Through another view of that client it gives `Conflict`.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { client: client.clone(), mutex: Mutex::new(client, path) }
    }

    /// What others see in [`contenders`](Self::contenders), in place of the client's identity.
    #[must_use]
    pub fn with_identity(self, identity: impl Into<String>) -> Self {
        Self { mutex: self.mutex.with_identity(identity), ..self }
    }

    /// Its path.
    pub fn path(&self) -> &str {
        self.mutex.path()
    }

    /// Waits for the lock, unless `owner` has it.
    pub async fn lock(&self, owner: &Owner) -> Result<ReentrantGuard> {
        let entry = owner.entry(self)?;
        let _turn = entry.acquiring.lock().await;
        match entry.reenter().await? {
            Some(guard) => Ok(guard),
            None => Ok(entry.enter(self.mutex.lock().await?)),
        }
    }

    /// Takes the lock if `owner` has it, or if nobody holds it or waits for it.
    pub async fn try_lock(&self, owner: &Owner) -> Result<Option<ReentrantGuard>> {
        let entry = owner.entry(self)?;
        let turn = entry.acquiring.try_lock();
        match entry.reenter().await? {
            None if turn.is_ok() => {
                Ok(self.mutex.try_lock().await?.map(|guard| entry.enter(guard)))
            }
            found => Ok(found),
        }
    }

    /// Waits up to `limit` for the lock, and then fails with `Timeout`, or with `Unavailable` if
    /// ZooKeeper does not answer. With zero, it tries once.
    pub async fn lock_timeout(&self, owner: &Owner, limit: Duration) -> Result<ReentrantGuard> {
        if limit.is_zero() {
            return self
                .try_lock(owner)
                .await?
                .ok_or_else(|| Error::new(ErrorKind::Timeout, "lock", self.mutex.path()));
        }
        within(&self.client, limit, "lock", self.path(), self.lock(owner)).await
    }

    /// Waits for the lock unless `owner` has it, runs `work` and leaves. See [`Guard::run`].
    pub async fn run<F: Future>(
        &self,
        owner: &Owner,
        work: impl FnOnce(Hold) -> F,
    ) -> Result<F::Output> {
        let guard = self.lock(owner).await?;
        let output = guard.while_held(async { work(guard.hold()).await }).await?;
        guard.release().await.map(|()| output)
    }

    /// The holder and the waiters [that have a node](crate#many-tasks-on-one-lock), in order.
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        self.mutex.contenders().await
    }
}

impl Owner {
    /// An owner that holds nothing.
    pub fn new() -> Self {
        Self::default()
    }

    fn entry(&self, mutex: &ReentrantMutex) -> Result<Arc<Entry>> {
        let (client, path) = (&mutex.client, mutex.client.absolute(mutex.path()).into_owned());
        let mut all = lock(&self.0);
        let entries = all.entry(path.clone()).or_default();
        let mut related = entries.iter().filter(|(of, _)| of.shares_sessions_with(client));
        let known = related.find_map(|(of, it)| Some((of == client, it.upgrade()?)));
        let Some((is_same_view, entry)) = known else {
            let (owner, (guard, acquiring)) = (Arc::downgrade(&self.0), Default::default());
            let entry = Arc::new(Entry { owner, path, guard, acquiring });
            entries.push((client.clone(), Arc::downgrade(&entry)));
            return Ok(entry);
        };
        // Dropping the entry may need this lock.
        drop(all);
        // Its hold has the other view's root, and ends with that view.
        let cause = "this owner has it through another view, and would wait for itself";
        let conflict = || Error::new(ErrorKind::Conflict, "lock", mutex.path()).because(cause);
        is_same_view.then_some(entry).ok_or_else(conflict)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(owner) = self.owner.upgrade() else { return };
        let mut entries = lock(&owner);
        let Some(of_path) = entries.get_mut(&self.path) else { return };
        of_path.retain(|(_, entry)| entry.strong_count() > 0);
        if of_path.is_empty() {
            entries.remove(&self.path);
        }
    }
}

impl Entry {
    fn enter(self: &Arc<Self>, guard: Guard) -> ReentrantGuard {
        let guard = Arc::new(guard);
        *lock(&self.guard) = Arc::downgrade(&guard);
        ReentrantGuard { guard, _entry: Arc::clone(self) }
    }

    async fn reenter(self: &Arc<Self>) -> Result<Option<ReentrantGuard>> {
        let Some(guard) = lock(&self.guard).upgrade() else {
            return Ok(None);
        };
        guard.while_held(ready(())).await?;
        Ok(Some(ReentrantGuard { guard, _entry: Arc::clone(self) }))
    }
}

impl ReentrantGuard {
    zk_recipes_core::forbid_clone!();

    /// A view to clone into other tasks.
    pub fn hold(&self) -> Hold {
        self.guard.hold()
    }

    /// Gives up this entry. For the owner's last guard, this is [`Guard::release`].
    ///
    /// # Errors
    ///
    /// `HoldLost` if the lock was no longer held.
    pub async fn release(self) -> Result<()> {
        self.while_held(ready(())).await?;
        match Arc::into_inner(self.guard) {
            Some(last) => last.release().await,
            None => Ok(()),
        }
    }
}

impl Deref for ReentrantGuard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.guard
    }
}
