//! Finding out who holds what, and ending a hold.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use zk_recipes::CreateMode;
use zk_recipes::leader::{ActiveStandby, LeaderLatch};
use zk_recipes::lock::{Mutex, RwLock, Semaphore};
use zk_recipes::queue::{Queue, SimpleQueue};
use zk_recipes::shard::{Shard, Shards, WorkerIds};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::soon;

use crate::Site;

impl Site {
    /// Waits until `locks` shows exactly these paths, kinds, and numbers of holders and waiters.
    pub async fn until_locks(&self, expected: Value) -> Result<()> {
        let brief = |it: &Value| {
            json!([it["path"], it["kind"], it["holders"].as_array().map(Vec::len), it["waiting"]])
        };
        let now = async || -> Value {
            self.json("locks").await.unwrap().as_array().unwrap().iter().map(brief).collect()
        };
        let reached = eventually("it shows them", async || now().await == expected).await;
        assert!(reached.is_ok(), "{}", now().await);
        Ok(())
    }
}

#[tokio::test]
async fn locks_shows_each_recipe_once_and_evict_ends_each_hold() -> Result<()> {
    let site = Site::new().await?;
    let client = &site.client;
    site.expect("locks", 0, &["found no holders"]).await?;
    client.create("/data/order-0000000001", "").with_parents().await?;
    client.create("/data/id-1234567890", "").mode(CreateMode::Ephemeral).await?;
    let lock = Mutex::new(client, "/lock").with_identity("ada\u{1b}").lock().await?;
    let reader = RwLock::new(client, "/rw").read().await?;
    let _writer = site.start("lock /rw --write", Some("exec sleep 100"))?;
    let permits = Semaphore::new(client, "/pool", 3).acquire(2).await?;
    let candidacy = LeaderLatch::new(client, "/latch", "bob").join()?;
    let term = candidacy.leadership().await?;
    let standby = ActiveStandby::new(client, "/active", "cy");
    let active = standby.stand_by().await?.activate().await?;
    let id = WorkerIds::new(client, "/ids", 8).acquire().await?;
    let jobs = SimpleQueue::<String>::new(client, "/jobs");
    let other = Queue::<String>::new(client, "/other").lock_path("/other-claims");
    for value in ["a", "b", "c"] {
        jobs.put(value).await?;
    }
    other.put("a").await?;
    let (job, other_job) = (jobs.take().await?, other.take().await?);
    jobs.take().await?.fail("no luck").await?;
    let shards = Shards::new(client, "/fleet", 4);
    let work = async |shard: Shard| shard.draining().await;
    let _member = tokio::spawn(async move { shards.run("w-0000000000", work).await });

    site.until_locks(json!([
        ["/active", "failover", 1, 0],
        ["/fleet", "shards", 4, 0],
        ["/ids", "worker-ids", 1, 0],
        ["/jobs", "queue", 1, 2],
        ["/latch", "election", 1, 0],
        ["/lock", "lock", 1, 0],
        ["/other", "queue", 0, 1],
        ["/other-claims", "claims", 1, 0],
        ["/pool", "semaphore", 2, 0],
        ["/rw", "rwlock", 1, 1],
    ]))
    .await?;
    site.expect("locks", 0, &["HELD BY", "w-0000000000 (4)", "ada\\u{1b}\n"]).await?;
    for path in ["/latch", "/pool", "/jobs", "/fleet", "/fleet/owners/1"] {
        site.expect(&format!("revoke {path}"), 1, &["only the holders of", "evict"]).await?;
    }
    site.expect("evict /fleet/owners/1 --force", 0, &["evicted  w-0"]).await?;
    for path in ["/lock", "/rw", "/pool", "/latch", "/active", "/ids", "/jobs", "/other-claims"] {
        site.expect(&format!("evict {path} --force"), 0, &["evicted"]).await?;
    }
    soon(async {
        tokio::join!(lock.lost(), reader.lost(), permits.lost(), term.lost(), active.lost());
        tokio::join!(id.lost(), job.lost(), other_job.lost());
    })
    .await;
    assert_eq!(jobs.len().await?, 3);
    Ok(())
}

#[tokio::test]
async fn evict_says_what_it_risks_and_takes_only_the_session_that_is_meant() -> Result<()> {
    let site = Site::new().await?;
    let guard = RwLock::new(&site.client, "/a/lock").read().await?;
    let session = guard.session().id().to_string();
    site.expect("evict /a/lock", 1, &["nothing was evicted", "Java", &session]).await?;
    let mut other = site.start("lock /a/lock --shared", Some("echo in; exec sleep 100"))?;
    other.line().await?;
    site.expect("evict /a/lock --force", 1, &["one of them", &session]).await?;
    site.expect("evict /a/lock --session 0x1 --force", 1, &["does not hold"]).await?;
    site.expect("evict /a --force", 1, &["nobody holds /a"]).await?;
    site.expect("evict /typo --force", 1, &["no such node"]).await?;

    assert_eq!(site.client.children("/a/lock").await?.len(), 2);
    let theirs = site.json("locks").await?[0]["holders"][1]["session"].take();
    let words = format!("evict /a/lock --session {} --force", theirs.as_str().context("none")?);
    assert_eq!(site.json(&words).await?[0]["session"], theirs);
    assert_eq!((other.code().await?, guard.is_held()), (Some(76), true));
    Ok(())
}

#[tokio::test]
async fn revoke_stops_only_a_command_that_is_revocable() -> Result<()> {
    let site = Site::new().await?;
    let script = "trap 'exit 3' TERM; echo in; while :; do sleep 0.05; done";
    let mut deaf = site.start("lock /deaf", Some(script))?;
    let mut willing = site.start("lock /willing --revocable", Some(script))?;
    tokio::try_join!(deaf.line(), willing.line())?;
    site.expect("revoke /willing --wait 1min", 0, &["asked"]).await?;
    assert_eq!(willing.code().await?, Some(3));
    site.expect("revoke /deaf --wait 200ms", 1, &["need not listen"]).await?;
    site.expect("locks /deaf", 0, &["[asked to let go]"]).await
}
