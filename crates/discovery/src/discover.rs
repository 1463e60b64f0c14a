//! Feeds tower's load balancers. The changes of a service's cache become tower's inserts and removals,
//! and an instance that is disabled counts as removed.

use std::convert::Infallible;
use std::future::ready;

use futures_util::StreamExt;
use tower::discover;
use zk_recipes_cache::{Change, Entry};
use zk_recipes_core::{Result, Updates};

use crate::{ServiceInstance, ServiceRegistry};

impl ServiceRegistry {
    /// A service's available instances as a [`tower::discover::Discover`], keyed by their nodes' names.
    /// `connect` makes the tower service for each one, and again whenever it changes.
    ///
    /// ```
    /// use tower::balance::p2c::Balance;
    /// use tower::load::Constant;
    /// use tower::{ServiceExt, service_fn};
    /// use zk_recipes_discovery::{ServiceInstance, ServiceRegistry};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// # let registry = ServiceRegistry::new(&client, "/services");
    /// # let _api = registry.register(ServiceInstance::new("api", "10.0.0.5", 8080)).await?;
    /// let instances = registry.discover("api", |instance| {
    ///     let port = instance.port;
    ///     service_fn(move |()| async move { Ok::<_, tower::BoxError>(port) })
    /// })?;
    /// let balancer = Balance::new(Constant::new(instances, 1));
    /// assert_eq!(balancer.oneshot(()).await?, Some(8080));
    /// # Ok(()) }
    /// ```
    ///
    /// For tonic, make an `Endpoint` in `connect`, and pass each insert and removal on to the sender
    /// of `Channel::balance_channel`, as `tests/tests/tonic.rs` in the repository does.
    /// While ZooKeeper is away, the set stays as it is.
    pub fn discover<S: Send + 'static>(
        &self,
        name: &str,
        mut connect: impl FnMut(&ServiceInstance) -> S + Send + 'static,
    ) -> Result<Updates<Result<discover::Change<String, S>, Infallible>>> {
        let changes = self.follow(name)?.changes().filter_map(move |change| {
            let (old, new) = match &change {
                Change::Added(new) => (None, available(new)),
                Change::Updated { old, new } => (available(old), available(new)),
                Change::Removed(old) => (available(old), None),
                Change::Status(_) => (None, None),
            };
            ready(match (old, new) {
                _ if old == new => None,
                (_, Some((key, instance))) => {
                    Some(Ok(discover::Change::Insert(key.to_owned(), connect(instance))))
                }
                (old, None) => old.map(|(key, _)| Ok(discover::Change::Remove(key.to_owned()))),
            })
        });
        Ok(Updates::new(changes))
    }
}

fn available(entry: &Entry<ServiceInstance>) -> Option<(&str, &ServiceInstance)> {
    entry
        .value()
        .filter(|instance| instance.is_available())
        .map(|instance| (entry.name(), instance))
}
