//! Every kind of hold, against each fault that gives other libraries two holders.

use std::any::Any;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use zk_recipes::barrier::Barrier;
use zk_recipes::cache::{NodeCache, Status};
use zk_recipes::leader::{ActiveStandby, LeaderLatch, LeaderSelector};
use zk_recipes::lock::{Mutex, RwLock, Semaphore};
use zk_recipes::{Acl, AuthId, Client, ErrorKind, Hold, LossReason, Permission, Transaction};
use zk_recipes_testkit::{TestEnsemble, TestServer, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, alone, connect_with, is_pending, kind, soon};

const KINDS: [&str; 6] = ["mutex", "write", "semaphore", "latch", "selector", "active"];

/// A hold of any kind, with whatever keeps it.
struct Held {
    hold: Box<dyn AnyHold>,
    _keeper: Box<dyn Any + Send>,
}

trait AnyHold: Send + Sync {
    fn is_held(&self) -> bool;
    fn lost(&self) -> BoxFuture<'_, LossReason>;
    fn write(&self) -> BoxFuture<'_, zk_recipes::Result<()>>;
    fn node(&self) -> &str;
}

impl<K> AnyHold for Hold<K> {
    fn is_held(&self) -> bool {
        self.is_held()
    }

    fn lost(&self) -> BoxFuture<'_, LossReason> {
        self.lost().boxed()
    }

    fn write(&self) -> BoxFuture<'_, zk_recipes::Result<()>> {
        self.commit(Transaction::new().check_exists("/")).map(|done| done.map(drop)).boxed()
    }

    fn node(&self) -> &str {
        self.nodes().next().unwrap()
    }
}

fn held<K: 'static>(hold: Hold<K>, keeper: impl Any + Send) -> Held {
    Held { hold: Box::new(hold), _keeper: Box::new(keeper) }
}

async fn take(kind: &str, client: &Client, root: &str) -> Result<Held> {
    let path = format!("{root}/{kind}");
    Ok(match kind {
        "mutex" => Mutex::new(client, path).lock().await.map(|guard| held(guard.hold(), guard))?,
        "write" => {
            RwLock::new(client, path).write().await.map(|guard| held(guard.hold(), guard))?
        }
        "semaphore" => Semaphore::new(client, path, 2)
            .acquire(2)
            .await
            .map(|guard| held(guard.hold(), guard))?,
        "active" => ActiveStandby::new(client, path, "id")
            .stand_by()
            .await
            .map(|won| held(Hold::clone(&won), won))?,
        "latch" => {
            let candidacy = LeaderLatch::new(client, path, "id").join()?;
            let term = candidacy.leadership().await?;
            held(Hold::clone(&term), (term, candidacy))
        }
        _ => {
            let (selector, (terms, mut elected), mut task) =
                (LeaderSelector::new(client, path, "id"), mpsc::channel(1), JoinSet::new());
            task.spawn(async move {
                selector.run(|term| terms.send(term).then(|_| pending::<()>())).await
            });
            held(Hold::clone(&elected.recv().await.unwrap()), task)
        }
    })
}

async fn take_all(client: &Client, root: &str) -> Result<Vec<Held>> {
    try_join_all(KINDS.map(|kind| take(kind, client, root))).await
}

/// `holder` has every kind when `fault` strikes, and must be told before `rival` is granted any.
async fn no_overlap(
    holder: &Client,
    rival: &Client,
    root: &str,
    fault: impl Future<Output = Result<()>>,
) -> Result<()> {
    let holds = take_all(holder, root).await?;
    let handover = async |(name, old): (&str, &Held)| {
        let mut granted = Box::pin(take(name, rival, root));
        tokio::select! {
            biased;
            new = &mut granted => panic!("{name}: a rival came first ({}), with is_held() {}", new.is_ok(), old.hold.is_held()),
            _ = old.hold.lost() => {}
        }
        let new = granted.await?;
        assert!(!old.hold.is_held(), "{name}");
        assert_eq!(kind(old.hold.write().await), ErrorKind::HoldLost);
        anyhow::Ok(new.hold.write().await?)
    };
    let mut handovers = Box::pin(try_join_all(KINDS.into_iter().zip(&holds).map(handover)));
    assert!(is_pending(&mut handovers).await && holds.iter().all(|held| held.hold.is_held()));
    soon(async { tokio::try_join!(fault, handovers) }).await.map(drop)
}

#[tokio::test]
async fn when_the_holders_link_goes_silent() -> Result<()> {
    let _alone = alone().await;
    let rig = Rig::new().await?;
    let (holder, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let fault = async {
        proxy.silence();
        Ok(())
    };
    no_overlap(&holder, &rig.admin, &rig.path, fault).await
}

#[tokio::test]
async fn when_the_holders_follower_is_cut_from_the_leader() -> Result<()> {
    let _alone = alone().await;
    let ensemble = TestEnsemble::start().await?;
    let (follower, leader) = (ensemble.follower().await?, ensemble.leader().await?);
    let holder =
        connect_with(&ensemble.servers()[follower].connect_string(), SHORT_SESSION).await?;
    let rival = Client::connect(ensemble.servers()[leader].connect_string()).await?;
    let cache: NodeCache = NodeCache::new(&holder, "/config")?;
    cache.ready().await?;
    let fault = async {
        ensemble.isolate(follower);
        Ok(())
    };
    no_overlap(&holder, &rival, "/held", fault).await?;
    assert_eq!(cache.status(), Status::Stale, "a cache must not believe that follower either");
    Ok(())
}

#[tokio::test]
async fn when_the_holders_server_is_a_deposed_leader() -> Result<()> {
    let _alone = alone().await;
    let ensemble = TestEnsemble::start().await?;
    let (follower, leader) = (ensemble.follower().await?, ensemble.leader().await?);
    let holder = connect_with(&ensemble.servers()[leader].connect_string(), SHORT_SESSION).await?;
    let rival = Client::connect(ensemble.servers()[follower].connect_string()).await?;
    no_overlap(&holder, &rival, "/held", async { Ok(ensemble.depose_leader().await.map(drop)?) })
        .await
}

#[tokio::test]
async fn when_the_holders_node_is_deleted_it_hears_so_from_a_watch() -> Result<()> {
    let _alone = alone().await;
    let rig = Rig::new().await?;
    let holder = connect_with(&rig.server.connect_string(), Duration::from_secs(60)).await?;
    let holds = take_all(&holder, &rig.path).await?;
    // The latch also watches for a request to hand over.
    rig.until_watches(KINDS.len() + 2).await?;
    for held in holds {
        rig.admin.delete(held.hold.node()).await?;
        // The event comes before this reply, and long before any heartbeat is due.
        holder.sync().await?;
        assert_eq!(
            tokio::time::timeout(Duration::from_secs(5), held.hold.lost()).await?,
            LossReason::NodeDeleted
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_holder_that_was_frozen_knows_on_its_first_look() -> Result<()> {
    let _alone = alone().await;
    let rig = Rig::new().await?;
    let holds =
        take_all(&connect_with(&rig.server.connect_string(), SHORT_SESSION).await?, &rig.path)
            .await?;
    // Joining the thread stops this runtime, and so all of the holder's tasks, until the rival holds.
    let (hosts, root) = (rig.server.connect_string(), rig.path.clone());
    let rival =
        async move { soon(take_all(&Client::connect(hosts).await?, &root)).await.map(drop) };
    std::thread::spawn(|| tokio::runtime::Runtime::new()?.block_on(rival)).join().unwrap()?;
    assert!(holds.iter().all(|held| !held.hold.is_held()));
    Ok(())
}

#[tokio::test]
async fn holds_last_through_a_rolling_restart_and_end_without_a_quorum() -> Result<()> {
    let _alone = alone().await;
    // The default session then has two ticks, the fewest that a server grants.
    let ensemble =
        TestEnsemble::start_with(TestServer::builder().setting("tickTime", 5000)).await?;
    let client = Client::connect(ensemble.connect_string()).await?;
    let holds = take_all(&client, "/held").await?;
    for server in ensemble.servers() {
        server.restart().await?;
        ensemble.wait_until_serving().await?;
        eventually("it is connected", async || client.state().is_connected()).await?;
    }
    for held in &holds {
        zk_recipes::recipe::unless(ErrorKind::OutcomeUnknown, held.hold.write().await)?;
        assert!(held.hold.is_held());
    }

    ensemble.servers()[..2].iter().for_each(|server| server.stop());
    for held in &holds {
        assert_eq!(soon(held.hold.lost()).await, LossReason::LeaseLapsed);
    }
    Ok(())
}

#[tokio::test]
async fn refusals_that_a_cut_off_follower_makes_by_itself_renew_no_lease() -> Result<()> {
    let _alone = alone().await;
    let ensemble =
        TestEnsemble::start_with(TestServer::builder().setting("enableEagerACLCheck", true))
            .await?;
    let (follower, leader) = (ensemble.follower().await?, ensemble.leader().await?);
    let holder =
        connect_with(&ensemble.servers()[follower].connect_string(), SHORT_SESSION).await?;
    let rival = Client::connect(ensemble.servers()[leader].connect_string()).await?;
    holder.create("/forbidden", "").acl([Acl::new(Permission::READ, AuthId::anyone())]).await?;
    let (writer, mut task) = (holder.clone(), JoinSet::new());
    task.spawn(async move {
        while writer.set("/forbidden", "").await.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    let fault = async {
        ensemble.isolate(follower);
        Ok(())
    };
    no_overlap(&holder, &rival, "/held", fault).await
}

#[tokio::test]
async fn a_deposed_leader_is_not_believed_about_what_is_absent() -> Result<()> {
    let _alone = alone().await;
    let ensemble = TestEnsemble::start().await?;
    let behind =
        Client::connect(ensemble.servers()[ensemble.leader().await?].connect_string()).await?;
    let cache: NodeCache = NodeCache::new(&behind, "/barrier")?;
    cache.ready().await?;
    let ahead =
        Client::connect(ensemble.servers()[ensemble.depose_leader().await?].connect_string())
            .await?;
    Barrier::new(&ahead, "/barrier").set().await?;

    let barrier = Barrier::new(&behind, "/barrier");
    let waits = tokio::join!(
        is_pending(barrier.remove()),
        is_pending(barrier.wait()),
        is_pending(cache.catch_up())
    );
    assert_eq!(waits, (true, true, true));
    Ok(())
}
