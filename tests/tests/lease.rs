//! The lease on real servers: it ends before a rival can hold whichever way a link stalls, it lasts
//! through a short outage, and it costs little. T is the session timeout.
//!
//! These tests mostly wait for timeouts, so they run side by side.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use zk_recipes::cache::NodeCache;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, Guard};
use zk_recipes_testkit::{Op, Proxy, TestEnsemble, TestServer, eventually};
use zk_recipes_tests::{Result, Rig, connect_with, soon};

/// ZooKeeper's own default. The shortest session that a server grants is two ticks.
const TICK: Duration = Duration::from_secs(2);
const DEFAULT_SESSION: Duration = Duration::from_secs(10);

/// An ensemble with a rival on its leader. Holders connect to the follower.
struct Stage {
    ensemble: TestEnsemble,
    leader: usize,
    follower: usize,
    rival: Client,
}

impl Stage {
    async fn new(tick: Duration) -> Result<Self> {
        let options = TestServer::builder().setting("tickTime", tick.as_millis());
        let ensemble = TestEnsemble::start_with(options).await?;
        let (leader, follower) = (ensemble.leader().await?, ensemble.follower().await?);
        let hosts = ensemble.servers()[leader].connect_string();
        let rival = connect_with(&hosts, Duration::from_secs(60)).await?;
        Ok(Self { ensemble, leader, follower, rival })
    }

    /// A new client of the follower, and a lock whose parent is there, so that one create takes it.
    async fn mutex(&self, path: &str, session: Duration) -> Result<Mutex> {
        self.ensemble.heal();
        self.rival.create(path, "").await?;
        let hosts = self.ensemble.servers()[self.follower].connect_string();
        Ok(Mutex::new(&connect_with(&hosts, session).await?, path))
    }

    /// The follower has reported nothing for `stall` when it forwards a create and acknowledges
    /// it. That write does not extend the session, so it must not earn a lease. Returns as soon as
    /// the rival has the lock, with both guards if the follower's client was granted too.
    async fn lock_after_a_stall(
        &self,
        path: &str,
        session: Duration,
        stall: Duration,
    ) -> Result<Option<(Guard, Guard)>> {
        let (mutex, Self { ensemble, leader, follower, rival }) =
            (self.mutex(path, session).await?, self);
        ensemble.hold(*leader, *follower);
        sleep(stall).await;
        let mut locking = tokio::spawn(async move { mutex.lock().await });

        // A client that has noticed the stall sends no create, or is not granted.
        let is_in_line = async || !rival.children(path).await.unwrap().is_empty();
        let _ = timeout(session / 10, eventually("its node shows", is_in_line)).await;
        ensemble.hold(*follower, *leader);
        ensemble.release(*leader, *follower);
        let mut granted = timeout(session / 10, &mut locking).await.ok();
        ensemble.hold(*leader, *follower);

        let second = soon(Mutex::new(rival, path).lock()).await?;
        if granted.is_none() && locking.is_finished() {
            granted = Some((&mut locking).await);
        }
        locking.abort();
        Ok(granted.transpose()?.and_then(Result::ok).map(|first| (first, second)))
    }

    /// The stall is short enough for a grant. A busy machine can stretch it until the client
    /// notices, and such a try shows nothing, so it is repeated.
    async fn grant_after_a_stall(&self, session: Duration) -> Result<()> {
        for attempt in 0..8 {
            let path = format!("/short-{attempt}");
            if let Some((first, _second)) =
                self.lock_after_a_stall(&path, session, session / 6).await?
            {
                assert_ended(&first);
                return Ok(());
            }
        }
        anyhow::bail!("the lock was never granted through the stalled follower")
    }

    /// One direction between the follower and the leader stalls under a holder.
    async fn stall_under_a_holder(&self, path: &str, from: usize, to: usize) -> Result<()> {
        let first = self.mutex(path, 2 * TICK).await?.lock().await?;
        self.ensemble.hold(from, to);
        let _second = soon(Mutex::new(&self.rival, path).lock()).await?;
        assert_ended(&first);
        Ok(())
    }
}

#[track_caller]
fn assert_ended(first: &Guard) {
    assert!(!first.is_held(), "two holders for another {:?}", first.lease_remaining());
}

fn writes(proxy: &Proxy) -> u64 {
    let kinds = [Op::Create, Op::Delete, Op::Set, Op::SetAcl, Op::Transaction];
    kinds.into_iter().map(|op| proxy.requests(op)).sum()
}

#[tokio::test]
async fn a_grant_through_a_follower_that_was_stalled_makes_no_second_holder() -> Result<()> {
    let stage = Stage::new(TICK).await?;
    let guards =
        stage.lock_after_a_stall("/long", DEFAULT_SESSION, DEFAULT_SESSION * 4 / 5).await?;
    assert!(guards.is_none(), "it was granted with most of its session timeout gone");
    stage.grant_after_a_stall(2 * TICK).await
}

/// A client leaves a server that is silent for T/4, so it takes a shorter stall for it to be granted.
/// Expiry is rounded up to a tick, and a short one keeps that from hiding a lease that is too long.
#[tokio::test]
async fn a_grant_after_a_stall_too_short_to_notice_makes_no_second_holder() -> Result<()> {
    let stage = Stage::new(TICK / 4).await?;
    stage.grant_after_a_stall(DEFAULT_SESSION).await
}

#[tokio::test]
async fn a_one_way_stall_makes_no_second_holder_in_a_session_of_two_ticks() -> Result<()> {
    let stage = Stage::new(TICK).await?;
    stage.stall_under_a_holder("/upward", stage.follower, stage.leader).await?;
    stage.stall_under_a_holder("/downward", stage.leader, stage.follower).await
}

#[tokio::test]
async fn a_holder_rides_out_a_third_of_its_timeout_at_any_phase_of_its_heartbeat() -> Result<()> {
    let rig = Rig::new().await?;
    let ride_out = async |name: &str, fault: fn(&Proxy), phase: u32| {
        let (client, proxy) = rig.proxied_with(DEFAULT_SESSION).await?;
        let guard = Mutex::new(&client, rig.at(&format!("{name}-{phase}"))).lock().await?;
        let before = writes(&proxy);
        eventually("it sends a heartbeat", async || writes(&proxy) > before).await?;
        // Six such steps span the time between two heartbeats.
        sleep(DEFAULT_SESSION * phase / 40).await;
        fault(&proxy);
        sleep(DEFAULT_SESSION / 3).await;
        proxy.heal();
        // After this long, any lease from before the outage has run out.
        let lost = timeout(DEFAULT_SESSION * 2 / 3, guard.lost()).await;
        assert!(lost.is_err() && guard.is_held(), "{name} at phase {phase}: {lost:?}");
        anyhow::Ok(())
    };
    let outages = (0..6).flat_map(|phase| {
        [ride_out("silence", Proxy::silence, phase), ride_out("cut", Proxy::cut, phase)]
    });
    try_join_all(outages).await.map(drop)
}

#[tokio::test]
async fn an_idle_holder_sends_few_writes_and_a_client_that_has_released_sends_none() -> Result<()> {
    let rig = Rig::new().await?;
    let (holder, holders_link) = rig.proxied_with(DEFAULT_SESSION).await?;
    let (bystander, bystanders_link) = rig.proxied_with(DEFAULT_SESSION).await?;
    rig.admin.create(rig.at("released"), "").with_parents().await?;
    let cache: NodeCache = NodeCache::new(&bystander, &rig.path)?;
    cache.ready().await?;
    Mutex::new(&bystander, rig.at("released")).lock().await?.release().await?;
    let guards = (
        Mutex::new(&holder, rig.at("first")).lock().await?,
        Mutex::new(&holder, rig.at("second")).lock().await?,
    );
    // The writes that prove a new hold, or were under way at a release, are not idle ones.
    sleep(DEFAULT_SESSION / 3).await;

    let (began, before) = (Instant::now(), (writes(&holders_link), writes(&bystanders_link)));
    sleep(DEFAULT_SESSION).await;
    let sent = (writes(&holders_link) - before.0, writes(&bystanders_link) - before.1);
    let allowed = (8.0 * began.elapsed().div_duration_f64(DEFAULT_SESSION)) as u64;
    assert!(guards.0.is_held() && guards.1.is_held());
    assert!(sent.0 <= allowed && sent.1 == 0, "the holder and the bystander sent {sent:?}");
    Ok(())
}
