//! Waiting for conditions, with a limit, on a clock that real servers keep too.

use std::time::{Duration, Instant};

use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

/// Asks `condition` again and again until it holds.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), zk_recipes_testkit::Error> {
/// let task = tokio::spawn(async {});
/// zk_recipes_testkit::eventually("the task ends", async || task.is_finished()).await
/// # }
/// ```
///
/// # Errors
///
/// After a minute, with a message that quotes `what`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Result<()> {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(PAUSE).await;
        }
    };
    within_patience(what, polling).await
}

/// Like [`eventually`], whose async closure would keep the caller's future from being `Send`.
pub(crate) async fn until<F: Future<Output = bool>>(
    what: &str,
    condition: impl Fn() -> F,
) -> Result<()> {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(PAUSE).await;
        }
    };
    patiently(what, polling).await
}

/// Waits for something that a real server has to do.
pub(crate) async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    require_real_time()?;
    within_patience(what, future).await
}

/// A paused clock jumps to the next timer whenever the test waits for a socket, so every timeout
/// would fire at once and blame the server.
pub(crate) fn require_real_time() -> Result<()> {
    // tokio has no call that tells, but a paused clock stands still while the real one moves.
    let (before, real) = (tokio::time::Instant::now(), Instant::now());
    while real.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    if tokio::time::Instant::now() > before {
        return Ok(());
    }
    Err(Error(
        "tokio's clock is paused, and a real ZooKeeper server needs real time. Remove \
         `start_paused` or `tokio::time::pause()`, or test on simulated servers with `zk-recipes-sim`"
            .into(),
    ))
}

async fn within_patience<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(PATIENCE, future)
        .await
        .map_err(|_| Error(format!("waited {PATIENCE:?} in vain until {what}")))
}

#[cfg(test)]
mod tests {
    use crate::{Proxy, TestEnsemble, TestServer};

    #[tokio::test(start_paused = true)]
    async fn a_paused_clock_gets_an_error_that_points_to_the_simulator() {
        let unused = crate::port::Port::reserve().unwrap();
        let errors = [
            TestServer::start().await.unwrap_err(),
            TestServer::shared().await.unwrap_err(),
            TestEnsemble::start().await.unwrap_err(),
            Proxy::start(unused.address).unwrap_err(),
        ];
        for error in errors.map(|error| error.to_string()) {
            assert!(error.contains("paused") && error.contains("zk-recipes-sim"), "{error}");
        }
        assert!(super::eventually("it needs no server", async || true).await.is_ok());
    }
}
