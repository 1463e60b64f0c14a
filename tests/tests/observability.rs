//! Logs and metrics. Each test's runtime has one thread, so it sees only its own.

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tempfile::NamedTempFile;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};
use zk_recipes::cache::{NodeCache, Status};
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::Mutex;
use zk_recipes::schedule::Schedule;
use zk_recipes::{Client, ConnectionState, Credentials, ErrorKind};
use zk_recipes_testkit::{Op, TestServer, eventually, unique_path};
use zk_recipes_tests::{Result, Rig, kind, reconnected, soon};

/// While there is only one subscriber, `tracing` lets the first thread that reaches a log line decide
/// for all whether it is wanted.
fn ask_every_subscriber() {
    static IDLE: OnceLock<[Dispatch; 2]> = OnceLock::new();
    IDLE.get_or_init(|| [(); 2].map(|()| Dispatch::new(NoSubscriber::new())));
}

/// Gives what `scenario` logs at `level` and above.
async fn logged(level: Level, scenario: impl Future<Output = Result<()>>) -> Result<String> {
    let mut file = NamedTempFile::new()?;
    let logger = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(Arc::new(file.reopen()?))
        .finish();
    let _default = tracing::subscriber::set_default(logger);
    scenario.await?;
    file.flush()?;
    Ok(std::fs::read_to_string(file)?)
}

#[tokio::test]
async fn the_log_is_quiet_when_healthy_and_has_one_line_for_each_change() -> Result<()> {
    ask_every_subscriber();
    let (proxy, path) = (TestServer::shared().await?.proxy()?, unique_path());
    let log = logged(Level::INFO, async {
        let client = Client::builder()
            .hosts(proxy.connect_string())
            .session_timeout(Duration::from_secs(90))
            .connect()
            .await?;
        let (mutex, mut states) = (Mutex::new(&client, &path), client.states());
        let cache: NodeCache = NodeCache::new(&client, &path)?;
        for _ in 0..20 {
            mutex.run(async |_| cache.catch_up().await).await??;
        }
        let guard = mutex.lock().await?;
        proxy.cut();
        proxy.expire_sessions().await?;
        proxy.heal();
        reconnected(&mut states, ConnectionState::Lost).await;
        guard.lost().await;
        client.close().await;
        Ok(())
    })
    .await?;
    let expected = [
        "another session timeout",
        "connected to",
        "disconnected from",
        "session is lost",
        "lost a hold",
        "reconnected to",
        "closed",
    ];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    assert!(
        log.lines()
            .zip(expected)
            .all(|(line, words)| line.contains(words) && line.contains("session=0x")),
        "{log}"
    );
    assert!(log.contains(&path));
    Ok(())
}

#[tokio::test]
async fn no_level_logs_credentials_or_the_client_librarys_own_lines() -> Result<()> {
    ask_every_subscriber();
    let proxy = TestServer::shared().await?.proxy()?;
    let log = logged(Level::TRACE, async {
        let builder = Client::builder()
            .hosts(proxy.connect_string())
            .credentials(Credentials::digest("me", "hunter2"));
        let client = builder.clone().connect().await?;
        proxy.lose_reply(Op::Create);
        let guard = Mutex::new(&client, unique_path()).lock().await?;
        tracing::info!("{builder:?} {client:?} {guard:?}");
        Ok(())
    })
    .await?;
    assert!(log.contains("lock{path=") && log.contains("retrying"), "{log}");
    // The password as text, and as `Debug` shows bytes.
    assert!(!log.contains("hunter2") && !log.contains("104, 117, 110"), "{log}");
    // It would warn of every connection that ends.
    assert!(!log.contains("zookeeper_client"), "{log}");
    Ok(())
}

#[tokio::test]
async fn credentials_that_only_the_session_for_watches_has_refused_give_one_error() -> Result<()> {
    ask_every_subscriber();
    let strict = TestServer::builder()
        .setting("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .setting("sessionRequireClientSASLAuth", true)
        .start()
        .await?;
    let proxy = TestServer::shared().await?.proxy()?;
    let log = logged(Level::ERROR, async {
        let builder = Client::builder().hosts(proxy.connect_string());
        let client = builder.credentials(Credentials::digest("me", "hunter2")).connect().await?;
        // The session for watches opens with the first watch.
        proxy.redirect(strict.address());
        let watches = [client.watch_node("/a")?, client.watch_tree("/b")?];
        for watch in &watches {
            assert_eq!(kind(soon(watch.reader().catch_up()).await), ErrorKind::AuthFailed);
        }
        let health = client.health();
        assert!(!health.is_ready() && health.to_string().contains("credentials"), "{health}");
        Ok(())
    })
    .await?;
    assert!(log.lines().count() == 1 && log.contains("credentials"), "{log:?}");
    Ok(())
}

#[tokio::test]
async fn metrics_tell_of_faults_and_have_no_paths() -> Result<()> {
    ask_every_subscriber();
    let recorder = DebuggingRecorder::new();
    let _default = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let cache: NodeCache = NodeCache::new(&client, &rig.path)?;
    let candidacy = LeaderLatch::new(&client, rig.at("leader"), "id").join()?;
    proxy.lose_reply(Op::Create);
    let term = candidacy.leadership().await?;
    cache.catch_up().await?;
    proxy.cut();
    proxy.expire_sessions().await?;
    eventually("it is stale", async || cache.status() == Status::Stale).await?;
    assert!(!client.health().is_ready());
    proxy.heal();
    soon(term.lost()).await;
    drop(term);
    candidacy.leadership().await?;
    cache.catch_up().await?;

    let describe = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let value = match value {
            DebugValue::Counter(count) => count.min(1) as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(samples) => samples.len() as f64,
        };
        format!("{} {} {value}", key.key().name(), labels.join(" "))
    };
    let seen: Vec<_> =
        recorder.snapshotter().snapshot().into_vec().into_iter().map(describe).collect();
    for expected in [
        "zk_connections main connected 2",
        "zk_connections main suspended 0",
        "zk_sessions_expired_total main 1",
        "zk_retries_total create under 1",
        "zk_holds leader_latch 1",
        "zk_wait_seconds leader_latch 2",
        "zk_hold_seconds leader_latch 1",
        "zk_holds_lost_total leader_latch SessionExpired 1",
        "zk_caches node live 1",
        "zk_caches node stale 0",
        "zk_cache_nodes node 1",
    ] {
        assert!(seen.iter().any(|line| line == expected), "no {expected} in {seen:#?}");
    }
    assert!(
        seen.iter().any(|line| line.starts_with("zk_cache_stale_seconds"))
            && !seen.concat().contains('/')
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_jobs_last_success_stands_still_while_it_fails() -> Result<()> {
    let recorder = DebuggingRecorder::new();
    let _default = metrics::set_default_local_recorder(&recorder);
    let sim = zk_recipes_sim::Simulation::start()?;
    let job = Schedule::every(&sim.process("a").connect().await?, "/job", Duration::from_secs(60))?;
    let mut outcomes = [Ok(())].into_iter();
    let work = |_| std::future::ready(outcomes.next().unwrap_or(Err("no paper")));
    job.run_until(tokio::time::sleep(Duration::from_secs(310)), work).await?;

    let succeeded = job.status().await?.last_success.unwrap();
    assert!(sim.wall_clock() > succeeded + Duration::from_secs(240));
    let seconds = succeeded.duration_since(std::time::UNIX_EPOCH)?.as_millis() as f64 / 1000.0;
    let all = recorder.snapshotter().snapshot().into_vec();
    let mut seen = Vec::from_iter(
        all.iter().filter(|it| it.0.key().name().starts_with("zk_schedule")).map(|it| &it.3),
    );
    seen.sort_by_key(|it| format!("{it:?}"));
    assert_eq!(
        seen,
        [&DebugValue::Counter(1), &DebugValue::Counter(4), &DebugValue::Gauge(seconds.into())]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_steps_aside_or_cannot_watch_says_why_once() -> Result<()> {
    ask_every_subscriber();
    let sim = zk_recipes_sim::Simulation::start()?;
    let (process, minute) = (sim.process("sick"), Duration::from_secs(60));
    let client = process.builder().hosts("zk1").connect().await?;
    process.link().delay(Duration::from_secs(1));
    tokio::time::sleep(minute).await;
    let slow = logged(Level::WARN, async {
        let mutexes = ["/a", "/b"].map(|path| Mutex::new(&client, path));
        let (a, b) =
            tokio::join!(mutexes[0].lock_timeout(5 * minute), mutexes[1].lock_timeout(minute));
        assert_eq!([kind(a), kind(b)], [ErrorKind::Unavailable; 2]);
        Ok(())
    })
    .await?;
    assert!(
        slow.lines().count() == 1 && slow.contains("a round trip to zk1:2181 takes 2.0s"),
        "{slow}"
    );

    let cut = logged(Level::WARN, async {
        process.link().cut();
        let cache: NodeCache = NodeCache::new(&client, "/a")?;
        assert!(tokio::time::timeout(minute, cache.ready()).await.is_err());
        Ok(())
    })
    .await?;
    let causes = Vec::from_iter(cut.lines().filter(|line| line.contains("the link is cut")));
    assert!(causes.len() == 2 && causes[0].contains("watches and caches"), "{cut}");
    Ok(())
}
