//! A service's life while ZooKeeper is away: starting, answering and stopping.

use std::time::Duration;

use futures_util::FutureExt;
use zk_recipes::ConnectionState::{Connected, Suspended};
use zk_recipes::ErrorKind::{HoldLost, InvalidInput, OutcomeUnknown, Timeout, Unavailable};
use zk_recipes::cache::{NodeCache, NodeState};
use zk_recipes::counter::{Count, SharedCount};
use zk_recipes::discovery::{GroupMember, ServiceInstance, ServiceRegistry};
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ClientBuilder, RetryPolicy};
use zk_recipes_testkit::{Proxy, eventually};
use zk_recipes_tests::{Result, Rig, kind, soon};

/// Its session outlasts any test, so a wait that ends has not been ended by an expiry.
fn impatient(rig: &Rig, proxy: &Proxy) -> ClientBuilder {
    Client::builder()
        .hosts(proxy.connect_string() + &rig.path)
        .session_timeout(Duration::from_secs(60))
        .connection_timeout(Duration::from_secs(1))
}

async fn connected(builder: ClientBuilder) -> Result<Client> {
    let client = builder.connect_lazy()?;
    eventually("it connects", async || client.state().is_connected()).await?;
    Ok(client)
}

fn instance() -> ServiceInstance {
    ServiceInstance::new("api", "10.0.0.5", 8080)
}

#[tokio::test]
async fn all_that_is_made_on_a_lazy_client_comes_to_life() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    proxy.cut();
    assert_eq!(kind(Client::builder().hosts("zk:port").connect_lazy()), InvalidInput);
    let client = impatient(&rig, &proxy).connect_lazy()?;
    let mut states = client.states();
    let config = NodeCache::<String>::new(&client, "/config")?;
    let registry = ServiceRegistry::new(&client, "/services");
    let registration = registry.register_lazy(instance())?;
    let provider = registry.provider_lazy("api")?;
    let member = GroupMember::join_lazy(&client, "/group", "me", String::from("eu"))?;
    let candidacy = LeaderLatch::new(&client, "/latch", "me").join()?;
    let count = SharedCount::open_lazy(&client, "/count", 4)?;

    assert_eq!(kind(client.get("/config").await), Unavailable);
    assert_eq!(kind(count.get()), Unavailable);
    assert_eq!((config.state(), provider.pick()), (NodeState::Loading, None));
    assert!(!registration.is_registered() && !candidacy.is_leader());
    assert!(client.health().to_string().contains(&proxy.connect_string()), "{}", client.health());

    proxy.heal();
    soon(async { tokio::try_join!(registration.ready(), member.ready(), candidacy.leadership()) })
        .await?;
    assert_eq!([states.next().await, states.next().await], [Some(Suspended), Some(Connected)]);
    eventually("it has an instance", async || provider.pick().is_some()).await?;
    eventually("it has the seed", async || count.get().is_ok_and(|it| it.value == Count(4)))
        .await?;
    config.ready().await?;
    assert_eq!(config.state(), NodeState::Absent);
    assert_eq!(rig.admin.exists(&rig.path).await?.map(|stat| stat.num_children >= 3), Some(true));
    Ok(())
}

#[tokio::test]
async fn calls_fail_at_once_in_a_long_outage_unless_a_policy_says_otherwise() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    let client = connected(impatient(&rig, &proxy)).await?;
    let patient = RetryPolicy::forever(Duration::from_secs(600));
    let patient = connected(impatient(&rig, &proxy).retry_policy(patient)).await?;
    proxy.cut();
    eventually("it notices", async || patient.state() == Suspended).await?;
    let mut waiting = Box::pin(patient.exists("/"));
    tokio::select! {
        outcome = &mut waiting => panic!("it gave up: {outcome:?}"),
        outcome = soon(client.get("/")) => assert_eq!(kind(outcome), Unavailable),
    }
    // They wait for nothing but a timer of no length, so they win against the shortest real pause.
    let mutex = Mutex::new(&client, "/lock");
    let calls = async { [kind(client.get("/").await), kind(mutex.try_lock().await)] };
    assert_eq!(tokio::time::timeout(Duration::from_millis(500), calls).await?, [Unavailable; 2]);
    assert!((&mut waiting).now_or_never().is_none());
    proxy.heal();
    assert!(soon(waiting).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_timeout_tells_a_busy_lock_from_an_outage() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    let client = connected(impatient(&rig, &proxy)).await?;
    let _held = Mutex::new(&rig.admin, rig.at("lock")).lock().await?;
    let (mutex, limit) = (Mutex::new(&client, "/lock"), Duration::from_millis(50));
    assert_eq!(kind(mutex.lock_timeout(limit).await), Timeout);

    proxy.silence();
    assert_eq!(kind(mutex.lock_timeout(limit).await), Unavailable);
    assert_eq!(client.state(), Connected, "the silence should not have been noticed yet");
    proxy.cut();
    assert_eq!(kind(mutex.lock_timeout(limit).await), Unavailable);
    proxy.heal();
    eventually("it is back", async || client.state().is_connected()).await?;
    assert_eq!(kind(mutex.lock_timeout(limit).await), Timeout);
    Ok(())
}

#[tokio::test]
async fn the_steps_of_a_shutdown_share_one_wait_and_say_what_is_unconfirmed() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    let client = connected(impatient(&rig, &proxy)).await?;
    let mut registration = ServiceRegistry::new(&client, "/services").register(instance()).await?;
    let guard = Mutex::new(&client, "/lock").lock().await?;
    let (hold, candidacy) = (guard.hold(), LeaderLatch::new(&client, "/latch", "me").join()?);
    candidacy.leadership().await?;

    proxy.cut();
    assert_eq!(kind(soon(registration.set_enabled(false)).await), OutcomeUnknown);
    let rest = async {
        let kinds = [
            kind(registration.unregister().await),
            kind(guard.release().await),
            kind(candidacy.resign().await),
        ];
        client.close().await;
        kinds
    };
    // Any one of them would take the connection timeout, if it waited on its own account.
    assert_eq!(tokio::time::timeout(Duration::from_millis(900), rest).await?, [OutcomeUnknown; 3]);
    assert_eq!(kind(hold.while_held(async {}).await), HoldLost);
    assert!(client.health().to_string().contains("no server confirmed the close"));
    Ok(())
}

#[tokio::test]
async fn what_was_not_confirmed_is_done_when_the_outage_ends() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    let client = connected(impatient(&rig, &proxy)).await?;
    let mut registration = ServiceRegistry::new(&client, "/services").register(instance()).await?;
    let guard = Mutex::new(&client, "/lock").lock().await?;
    let provider = ServiceRegistry::new(&rig.admin, rig.at("services")).provider("api").await?;
    proxy.cut();
    assert_eq!(kind(soon(registration.set_enabled(false)).await), OutcomeUnknown);
    assert_eq!(kind(guard.release().await), OutcomeUnknown);
    assert!(provider.pick().is_some());
    proxy.heal();
    eventually("it is drained", async || provider.pick().is_none()).await?;
    rig.until_children(&rig.at("lock"), 0).await
}

#[test]
fn a_timeout_needs_no_runtime_on_the_callers_thread() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let rig = runtime.block_on(Rig::new())?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    let _held = runtime.block_on(mutex.lock())?;
    let mut waiting = Box::pin(mutex.lock_timeout(Duration::from_millis(50)));
    let outcome = std::iter::repeat_with(|| {
        std::thread::yield_now();
        (&mut waiting).now_or_never()
    });
    assert_eq!(outcome.flatten().next().map(kind), Some(Timeout));
    Ok(())
}
