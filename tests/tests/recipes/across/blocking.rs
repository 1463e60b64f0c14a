//! The client and the mutex for synchronous programs.

use std::cell::RefCell;
use std::time::Duration;

use zk_recipes::ErrorKind;
use zk_recipes::blocking::{Client, Guard, Mutex};
use zk_recipes_tests::{Result, Rig, kind};

/// Runs `work` on a thread that belongs to no runtime.
async fn outside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(|| std::thread::spawn(work).join().unwrap()).await?
}

#[tokio::test]
async fn a_lock_outlasts_a_thread_that_sleeps_and_is_free_after_its_drop() -> Result<()> {
    let rig = Rig::new().await?;
    let (hosts, path) = (rig.server.connect_string(), rig.path.clone());
    outside(move || {
        let timeout = Duration::from_secs(2);
        let builder = zk_recipes::Client::builder().hosts(&hosts).session_timeout(timeout);
        let guard = Mutex::new(&Client::connect_with(builder)?, &path).lock()?;
        let (other, token) = (Client::connect(&hosts)?, guard.fencing_token());
        let rival = Mutex::new(&other, &path);
        assert_eq!(kind(rival.lock_timeout(timeout * 3 / 2)), ErrorKind::Timeout);
        assert!(guard.is_held());
        drop(guard);
        assert!(rival.try_lock()?.is_some_and(|next| next.fencing_token() > token));
        other.close()?;
        assert_eq!(kind(other.block_on(other.get("/"))), ErrorKind::Closed);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn inside_async_code_it_gives_errors_and_can_be_dropped() -> Result<()> {
    let rig = Rig::new().await?;
    let (hosts, path) = (rig.server.connect_string(), rig.path.clone());
    assert_eq!(kind(Client::connect(&hosts)), ErrorKind::InvalidInput);
    let (mutex, guard) = outside(move || {
        let mutex = Mutex::new(&Client::connect(hosts)?, path);
        Ok((mutex.clone(), mutex.lock()?))
    })
    .await?;
    assert_eq!(kind(mutex.try_lock()), ErrorKind::InvalidInput);
    drop((guard, mutex));
    rig.until_children(&rig.path, 0).await
}

#[tokio::test]
async fn a_guard_of_a_view_may_be_kept_until_its_thread_ends() -> Result<()> {
    thread_local!(static KEPT: RefCell<Option<Guard>> = const { RefCell::new(None) });
    let rig = Rig::new().await?;
    let (hosts, path) = (rig.server.connect_string(), rig.path.clone());
    outside(move || {
        // What is used first is destroyed last, so this outlasts the thread's state in tokio.
        KEPT.take();
        let view = Client::connect(hosts)?.scoped(path)?;
        KEPT.set(Some(Mutex::new(&view, "/lock").lock()?));
        Ok(())
    })
    .await?;
    rig.until_children(&rig.at("lock"), 0).await
}
