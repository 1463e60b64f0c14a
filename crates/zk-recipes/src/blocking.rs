//! The client and the mutex for programs that have no async runtime.
//!
//! ```
//! use zk_recipes::blocking::{Client, Mutex};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = tokio::runtime::Runtime::new()?.block_on(zk_recipes_testkit::TestServer::start())?;
//! # let hosts = server.connect_string();
//! let client = Client::connect(hosts)?;
//!
//! let guard = Mutex::new(&client, "/export").lock()?;
//! assert!(guard.is_held()); // ask before each step, since nothing can stop a thread
//! client.block_on(client.create("/last-token", guard.fencing_token().to_string()))?;
//! # Ok(()) }
//! ```
//!
//! A call that would wait gives [`InvalidInput`](ErrorKind::InvalidInput) on a thread of a tokio runtime, `spawn_blocking`'s included.
//! Use the async client there.

use std::ops::Deref;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::recipe::timeout;
use crate::{ClientBuilder, Error, ErrorKind, Hold, Result, lock};

/// How long a drop waits for a server. A release goes on after that, for as long as its client is open.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(1);

/// A [`Client`](crate::Client) on a thread of its own, which keeps its session and leases while yours are busy.
///
/// It derefs to the async client, so any recipe can be made from it, and run with [`block_on`](Self::block_on). It closes when its last
/// clone, view, mutex and guard have been dropped.
#[derive(Clone, Debug)]
pub struct Client {
    /// The shared one, or a view of it.
    client: crate::Client,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    client: crate::Client,
    thread: Thread,
}

/// Unlike a bare runtime, it may be dropped anywhere.
#[derive(Debug)]
struct Thread(Option<Runtime>);

impl Thread {
    fn block_on<T, E: From<Error>>(
        &self,
        call: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, E> {
        match &self.0 {
            Some(runtime) if may_block() => runtime.block_on(async { call.await }),
            _ => {
                let cause = "this thread belongs to an async runtime; use the async client there";
                Err(Error::new(ErrorKind::InvalidInput, "block", "").because(cause).into())
            }
        }
    }
}

/// A thread that is ending may have lost the state that blocking needs.
fn may_block() -> bool {
    Handle::try_current().is_err_and(|error| error.is_missing_context())
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Shared {
    /// It does not wait inside async code, where `call` is only dropped.
    fn wait_briefly(&self, call: impl Future) {
        let _ = self
            .thread
            .block_on(async { Ok::<_, Error>(timeout(&self.client, TIME_TO_CONFIRM, call).await) });
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (client, thread) = (self.client.clone(), Thread(self.thread.0.take()));
        let closing = std::thread::Builder::new().spawn(move || {
            thread.block_on(async {
                Ok::<_, Error>(timeout(&client, TIME_TO_CONFIRM, client.close()).await)
            })
        });
        if may_block() {
            let _ = closing.map(JoinHandle::join);
        }
    }
}

impl Client {
    /// See [`Client::connect`](crate::Client::connect).
    pub fn connect(hosts: impl AsRef<str>) -> Result<Self> {
        Self::connect_with(crate::Client::builder().hosts(hosts))
    }

    /// See [`ClientBuilder::connect`].
    pub fn connect_with(builder: ClientBuilder) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("zk-recipes")
            .enable_all()
            .build();
        let runtime = runtime
            .map_err(|error| Error::new(ErrorKind::Unavailable, "connect", "").caused_by(error))?;
        let thread = Thread(Some(runtime));
        let client = thread.block_on(builder.connect())?;
        Ok(Self { client: client.clone(), shared: Arc::new(Shared { client, thread }) })
    }

    /// See [`Client::scoped`](crate::Client::scoped).
    pub fn scoped(&self, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: self.client.scoped(path)?, shared: Arc::clone(&self.shared) })
    }

    /// Runs any async call to its end on this thread, such as `client.get("/config")`.
    pub fn block_on<T, E: From<Error>>(
        &self,
        call: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.shared.thread.block_on(call)
    }

    /// See [`Client::close`](crate::Client::close).
    pub fn close(&self) -> Result<()> {
        self.block_on(async {
            self.client.close().await;
            Ok(())
        })
    }
}

impl Deref for Client {
    type Target = crate::Client;

    fn deref(&self) -> &crate::Client {
        &self.client
    }
}

/// A [`lock::Mutex`] whose calls block.
#[derive(Clone, Debug)]
pub struct Mutex {
    mutex: lock::Mutex,
    client: Client,
}

impl Mutex {
    /// The mutex at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { mutex: lock::Mutex::new(client, path), client: client.clone() }
    }

    /// See [`lock::Mutex::lock`].
    pub fn lock(&self) -> Result<Guard> {
        self.client.block_on(self.mutex.lock()).map(|guard| self.wrap(guard))
    }

    /// See [`lock::Mutex::try_lock`].
    pub fn try_lock(&self) -> Result<Option<Guard>> {
        Ok(self.client.block_on(self.mutex.try_lock())?.map(|guard| self.wrap(guard)))
    }

    /// See [`lock::Mutex::lock_timeout`].
    pub fn lock_timeout(&self, limit: Duration) -> Result<Guard> {
        self.client.block_on(self.mutex.lock_timeout(limit)).map(|guard| self.wrap(guard))
    }

    fn wrap(&self, guard: crate::Guard) -> Guard {
        Guard { hold: guard.hold(), guard: Some(guard), client: self.client.clone() }
    }
}

/// Owns a lock, and has all the methods of its [`Hold`]. Dropping it releases, and waits up to a second for a server to confirm that.
#[derive(Debug)]
#[must_use = "dropping a guard releases it"]
pub struct Guard {
    guard: Option<crate::Guard>,
    hold: Hold,
    client: Client,
}

impl Guard {
    crate::forbid_clone!();

    /// A view to clone into other threads.
    pub fn hold(&self) -> Hold {
        self.hold.clone()
    }

    /// See [`Guard::release`](crate::Guard::release).
    pub fn release(mut self) -> Result<()> {
        self.guard.take().map_or(Ok(()), |guard| self.client.block_on(guard.release()))
    }
}

impl Deref for Guard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.hold
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.guard
            .take()
            .into_iter()
            .for_each(|guard| self.client.shared.wait_briefly(guard.release()));
    }
}
