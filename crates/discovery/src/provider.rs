//! Chooses an instance of a service for each request.
//!
//! Picks are frequent and changes are rare. So the list of instances to choose from is kept ready, and a
//! pick only checks that the list is current and takes one from it, with no lock. The first pick after
//! a change makes the list anew, which is why a pick is never older than the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arc_swap::ArcSwap;
use zk_recipes_cache::{Entry, PathChildrenCache};
use zk_recipes_core::Client;
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{Instant, now, random};

use crate::ServiceInstance;
use crate::pool::Pool;

/// How a [`ServiceProvider`] chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "ProviderStrategy")]
#[non_exhaustive]
pub enum Strategy {
    /// Each in turn.
    #[default]
    RoundRobin,
    /// Any, at random.
    Random,
    /// The same one for as long as it can be chosen.
    Sticky,
}

/// Chooses an instance of a service for each request, from a local copy. Clones share their state.
///
/// ```
/// use zk_recipes_discovery::{ServiceInstance, ServiceRegistry, Strategy};
///
/// # async fn call(_: &ServiceInstance) -> Result<(), ()> { Ok(()) }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # let registry = ServiceRegistry::new(&client, "/services");
/// # let _api = registry.register(ServiceInstance::new("api", "10.0.0.5", 8080)).await?;
/// let api = registry.provider("api").await?.with_strategy(Strategy::Random);
///
/// let instance = api.pick().ok_or("no instance of api")?;
/// if call(&instance).await.is_err() {
///     api.report_failure(&instance);
/// }
/// # Ok(()) }
/// ```
///
/// A pick costs the same however many instances there are, except for the first after a change. It
/// never waits for a server, and stores nothing there. While ZooKeeper is away, through a disconnect or
/// an expiry, it goes on choosing from the last known instances.
#[derive(Clone, Debug)]
pub struct ServiceProvider {
    client: Client,
    instances: PathChildrenCache<ServiceInstance>,
    strategy: Strategy,
    weight: Rule<u32>,
    is_preferred: Rule<bool>,
    max_failures: u32,
    set_aside_for: Duration,
    shared: Arc<Shared>,
    /// Depends on the settings above, so a clone whose settings change gets its own.
    candidates: Arc<ArcSwap<Candidates>>,
}

/// What the user says of each instance.
#[derive(Clone)]
struct Rule<T>(Arc<dyn Fn(&ServiceInstance) -> T + Send + Sync>);

impl<T> fmt::Debug for Rule<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rule")
    }
}

/// What all clones share, whatever their settings.
#[derive(Debug)]
struct Shared {
    /// Rises with each pick.
    turn: AtomicU64,
    /// Rises with each reported failure.
    reports: AtomicU64,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    /// The id of the instance that the sticky strategy is using.
    sticky_id: Option<String>,
    /// By id: how many failures there were in a row, and when the last was.
    failures: BTreeMap<String, (u32, Instant)>,
}

/// The instances to choose from, and what that list was made from.
#[derive(Debug, Default)]
struct Candidates {
    pool: Arc<Pool>,
    /// The one in use, for the sticky strategy.
    sticky: Option<Arc<ServiceInstance>>,
    /// The cache's revision, or `None` before the first pick.
    revision: Option<u64>,
    reports: u64,
    set_aside: BTreeSet<String>,
    /// When the first of those that are set aside comes back.
    expires_at: Option<Instant>,
}

impl ServiceProvider {
    pub(crate) fn new(client: &Client, instances: PathChildrenCache<ServiceInstance>) -> Self {
        // A fleet of clients must not all start on the same instance.
        let turn = AtomicU64::new(random(client) >> 32);
        Self {
            client: client.clone(),
            instances,
            strategy: Strategy::default(),
            weight: Rule(Arc::new(|_| 1)),
            is_preferred: Rule(Arc::new(|_| true)),
            max_failures: 2,
            set_aside_for: Duration::from_secs(30),
            shared: Arc::new(Shared { turn, reports: 0.into(), history: Mutex::default() }),
            candidates: Arc::default(),
        }
    }

    /// How to choose; round robin by default.
    #[must_use]
    pub fn with_strategy(self, strategy: Strategy) -> Self {
        Self { strategy, candidates: Arc::default(), ..self }
    }

    /// Gives each instance a share of the picks and keys in proportion to its `weight`. One of weight 0 is never chosen.
    ///
    /// ```
    /// # use zk_recipes_discovery::{ServiceInstance, ServiceRegistry};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// # let registry = ServiceRegistry::new(&client, "/services");
    /// # let payload = serde_json::json!({ "cores": 8, "zone": "eu-2" });
    /// # let _api = registry.register(ServiceInstance::new("api", "10.0.0.5", 8080).with_payload(payload)).await?;
    /// let api = registry.provider("api").await?
    ///     .with_weights(|instance| instance.payload["cores"].as_u64().map_or(1, |cores| cores as u32))
    ///     .prefer(|instance| instance.payload["zone"] == "eu-1");
    ///
    /// assert_eq!(api.candidates().len(), 1); // none is in that zone, so the others stand in
    /// assert_eq!(api.pick_by_key("customer-42"), api.pick());
    /// # Ok(()) }
    /// ```
    ///
    /// This function and that of [`prefer`](Self::prefer) are asked when the instances change, and not for each pick.
    #[must_use]
    pub fn with_weights(
        self,
        weight: impl Fn(&ServiceInstance) -> u32 + Send + Sync + 'static,
    ) -> Self {
        Self { weight: Rule(Arc::new(weight)), candidates: Arc::default(), ..self }
    }

    /// Chooses only instances that are `preferred`, as those in one's own zone, unless none of them is there or all are set aside.
    #[must_use]
    pub fn prefer(
        self,
        preferred: impl Fn(&ServiceInstance) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_preferred: Rule(Arc::new(preferred)), candidates: Arc::default(), ..self }
    }

    /// Sets an instance aside for `time` after this many `failures`, each within `time` of the last.
    /// The default is 2 failures and 30 s.
    #[must_use]
    #[doc(alias = "DownInstancePolicy")]
    pub fn set_aside_after(self, failures: u32, time: Duration) -> Self {
        Self { max_failures: failures, set_aside_for: time, candidates: Arc::default(), ..self }
    }

    /// An [available](ServiceInstance::is_available) instance, if there is one. Those that are set
    /// aside are chosen only if all are.
    #[doc(alias = "getInstance")]
    pub fn pick(&self) -> Option<Arc<ServiceInstance>> {
        self.with_candidates(|candidates| {
            candidates.sticky.as_ref().or_else(|| self.choose(&candidates.pool)).cloned()
        })
    }

    /// The instance for `key`, whatever the strategy. When an instance comes, goes or is set aside, only its own keys move.
    ///
    /// The answer follows from the ids and weights of the [candidates](Self::candidates) alone, so it is the same in every process
    /// and release that has the same ones. Give an instance [an id](ServiceInstance::with_id) that outlasts a restart, and it gets its keys back. The first
    /// call after a change takes some milliseconds.
    pub fn pick_by_key(&self, key: &str) -> Option<Arc<ServiceInstance>> {
        self.with_candidates(|candidates| candidates.pool.by_key(key).cloned())
    }

    /// The instances that a pick chooses from now, for a way of choosing of your own. It costs as little as a pick.
    pub fn candidates(&self) -> Arc<[Arc<ServiceInstance>]> {
        self.with_candidates(|candidates| Arc::clone(&candidates.pool.instances))
    }

    /// Notes that a request to `instance` has failed.
    #[doc(alias = "noteError")]
    pub fn report_failure(&self, instance: &ServiceInstance) {
        let (mut history, now) = (self.history(), now(&self.client));
        history.failures.retain(|_, (_, last)| now - *last < self.set_aside_for);
        let (count, last) = history.failures.entry(instance.id.clone()).or_insert((0, now));
        (*count, *last) = (count.saturating_add(1), now);
        self.shared.reports.fetch_add(1, Ordering::Release);
    }

    /// All instances, whether they are up to date, and their changes.
    pub fn instances(&self) -> &PathChildrenCache<ServiceInstance> {
        &self.instances
    }

    /// The clock is read only while some instance is set aside.
    fn is_current(&self, candidates: &Candidates) -> bool {
        candidates.revision == Some(self.instances.revision())
            && candidates.reports == self.shared.reports.load(Ordering::Acquire)
            && candidates.expires_at.is_none_or(|expires_at| now(&self.client) < expires_at)
    }

    fn with_candidates<T>(&self, look: impl FnOnce(&Candidates) -> T) -> T {
        let candidates = self.candidates.load();
        if self.is_current(&candidates) {
            look(&candidates)
        } else {
            look(&self.update_candidates())
        }
    }

    fn choose<'a>(&self, pool: &'a Pool) -> Option<&'a Arc<ServiceInstance>> {
        if pool.instances.len() <= 1 {
            return pool.instances.first();
        }
        let turn = self.shared.turn.fetch_add(1, Ordering::Relaxed);
        match self.strategy {
            Strategy::Random => pool.at_random(turn),
            Strategy::RoundRobin | Strategy::Sticky => pool.in_turn(turn),
        }
    }

    #[cold]
    fn update_candidates(&self) -> Arc<Candidates> {
        // Of the threads that find the list outdated, one makes it anew and the others wait for it.
        let mut history = self.history();
        let old = self.candidates.load_full();
        if self.is_current(&old) {
            return old;
        }
        let (revision, now) = (Some(self.instances.revision()), now(&self.client));
        let failing = history.failures.iter().filter(|(_, (count, last))| {
            *count >= self.max_failures && now - *last < self.set_aside_for
        });
        let expires_at = failing.clone().map(|(_, (_, last))| *last + self.set_aside_for).min();
        let set_aside = failing.map(|(id, _)| id.clone()).collect();
        // Most reports of a failure set nothing aside, and those need no new list.
        let is_same = (revision, &set_aside) == (old.revision, &old.set_aside);
        let pool = if is_same { Arc::clone(&old.pool) } else { Arc::new(self.pool(&set_aside)) };
        let sticky = (self.strategy == Strategy::Sticky)
            .then(|| self.stick(&pool, &mut history.sticky_id))
            .flatten();
        let reports = self.shared.reports.load(Ordering::Acquire);
        let new = Arc::new(Candidates { pool, sticky, revision, reports, set_aside, expires_at });
        self.candidates.store(Arc::clone(&new));
        new
    }

    /// The instances of the best rank that there is. To work counts for more than to be preferred.
    fn pool(&self, set_aside: &BTreeSet<String>) -> Pool {
        let snapshot = self.instances.snapshot();
        let available =
            snapshot.iter().filter_map(Entry::shared_value).filter(|it| it.is_available());
        let ranked = available.filter_map(|instance| {
            let rank = (!set_aside.contains(&instance.id), (self.is_preferred.0)(&instance));
            let weight = (self.weight.0)(&instance);
            (weight > 0).then_some((rank, (instance, weight)))
        });
        let ranked = Vec::from_iter(ranked);
        let best = ranked.iter().map(|(rank, _)| *rank).max();
        Pool::new(
            ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|it| it.1).collect(),
        )
    }

    fn stick(&self, pool: &Pool, sticky_id: &mut Option<String>) -> Option<Arc<ServiceInstance>> {
        let in_use =
            pool.instances.iter().find(|instance| Some(&instance.id) == sticky_id.as_ref());
        let chosen = in_use.or_else(|| self.choose(pool))?;
        *sticky_id = Some(chosen.id.clone());
        Some(Arc::clone(chosen))
    }

    fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.shared.history)
    }
}
