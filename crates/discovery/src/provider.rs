//! Chooses an instance of a service for each request.
//!
//! Picks are frequent and changes are rare. So the list of instances to choose from is kept ready, and a
//! pick only checks that the list is current and takes one from it, with no lock. The first pick after
//! a change makes the list anew, which is why a pick is never older than the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arc_swap::ArcSwap;
use zk_recipes_cache::{Entry, PathChildrenCache};
use zk_recipes_core::Client;
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{Instant, now, random};

use crate::ServiceInstance;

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
    max_failures: u32,
    set_aside_for: Duration,
    shared: Arc<Shared>,
    /// Depends on the settings above, so a clone whose settings change gets its own.
    candidates: Arc<ArcSwap<Candidates>>,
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
    instances: Arc<[Arc<ServiceInstance>]>,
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
        let candidates = self.candidates.load();
        if self.is_current(&candidates) {
            self.choose(&candidates.instances)
        } else {
            self.choose(&self.update_candidates().instances)
        }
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

    fn choose(&self, instances: &[Arc<ServiceInstance>]) -> Option<Arc<ServiceInstance>> {
        if instances.len() <= 1 {
            return instances.first().cloned();
        }
        let turn = self.shared.turn.fetch_add(1, Ordering::Relaxed);
        let index = match self.strategy {
            // Seeded by the turn, so that there is no generator to lock. The odd factor spreads
            // consecutive turns over all seeds.
            Strategy::Random => fastrand::Rng::with_seed(turn.wrapping_mul(0x9e37_79b9_7f4a_7c15))
                .usize(..instances.len()),
            Strategy::RoundRobin | Strategy::Sticky => turn as usize % instances.len(),
        };
        instances.get(index).cloned()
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
        let instances = if (revision, &set_aside) == (old.revision, &old.set_aside) {
            Arc::clone(&old.instances)
        } else {
            self.list(&set_aside, &mut history.sticky_id).into()
        };
        let reports = self.shared.reports.load(Ordering::Acquire);
        let new = Arc::new(Candidates { instances, revision, reports, set_aside, expires_at });
        self.candidates.store(Arc::clone(&new));
        new
    }

    /// For the sticky strategy the list has only the instance in use.
    fn list(
        &self,
        set_aside: &BTreeSet<String>,
        sticky_id: &mut Option<String>,
    ) -> Vec<Arc<ServiceInstance>> {
        let snapshot = self.instances.snapshot();
        let available =
            snapshot.iter().filter_map(Entry::shared_value).filter(|it| it.is_available());
        let (failing, healthy): (Vec<_>, Vec<_>) =
            available.partition(|instance| set_aside.contains(&instance.id));
        let usable = if healthy.is_empty() { failing } else { healthy };
        if self.strategy != Strategy::Sticky {
            return usable;
        }
        let in_use = usable.iter().find(|instance| Some(&instance.id) == sticky_id.as_ref());
        let chosen = in_use.cloned().or_else(|| self.choose(&usable));
        if let Some(chosen) = &chosen {
            *sticky_id = Some(chosen.id.clone());
        }
        Vec::from_iter(chosen)
    }

    fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.shared.history)
    }
}
