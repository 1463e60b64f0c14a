//! Registers services and looks them up, in Curator's layout. A registration is a [`PersistentNode`]
//! that holds the instance's JSON, and following a service is a cache of its node's children.

use zk_recipes_cache::PathChildrenCache;
use zk_recipes_core::recipe::{decode, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Json, Result, path};

use crate::{PersistentNode, ServiceInstance, ServiceProvider, payload};

/// The services under one base path, whether Rust, Curator or Spring Cloud registered them.
///
/// ```
/// use zk_recipes_discovery::{ServiceInstance, ServiceRegistry};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let registry = ServiceRegistry::new(&client, "/services");
/// let mut registration = registry.register(ServiceInstance::new("api", "10.0.0.5", 8080)).await?;
/// assert_eq!(registry.services().await?, ["api"]);
///
/// registration.set_enabled(false).await?; // drain before shutting down
/// registration.unregister().await?;
/// # Ok(()) }
/// ```
///
/// A registration is left alone by a disconnect, and comes back after an expiry or a deletion. One
/// malformed instance hides no others. All calls are cancel-safe.
///
/// # On the server
///
/// Each instance is an ephemeral node `<base>/<name>/<id>` that holds a [`ServiceInstance`] as JSON.
/// A name may have several parts, as Spring Cloud allows: `/team/api` is at `<base>/team/api`.
#[derive(Clone, Debug)]
#[doc(alias = "ServiceDiscovery")]
pub struct ServiceRegistry {
    client: Client,
    base: String,
}

/// A service's instances at one time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// Those that could be read, disabled or not, in the order of their nodes' names.
    pub instances: Vec<ServiceInstance>,
    /// Why each of the others could not.
    pub unreadable: Vec<Error>,
}

/// Keeps an instance registered. Dropping it unregisters.
#[derive(Debug)]
#[must_use = "dropping it unregisters the instance"]
pub struct Registration {
    node: PersistentNode,
    instance: ServiceInstance,
}

impl ServiceRegistry {
    /// The registry at `base`. Spring Cloud's is at `/services`.
    pub fn new(client: &Client, base: impl AsRef<str>) -> Self {
        Self { client: client.clone(), base: base.as_ref().to_owned() }
    }

    /// Registers an instance, and waits until others can see it. While another live session has the
    /// same id, it waits for that one to go.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the name is no path, the id is not one node's name, or the
    /// [payload](ServiceInstance::with_payload) has a form that no Java reader takes. `Conflict` if
    /// this client has registered that id already. Also those of [`PersistentNode::ready`].
    #[doc(alias = "registerService")]
    pub async fn register(&self, instance: ServiceInstance) -> Result<Registration> {
        let registration = self.register_lazy(instance)?;
        registration.ready().await.map(|()| registration)
    }

    /// Like [`register`](Self::register), but returns at once, and registers when a server answers.
    /// A refusal is logged, and [`Registration::ready`] gives it.
    pub fn register_lazy(&self, instance: ServiceInstance) -> Result<Registration> {
        let path = path::child(&self.path_of(&instance.name)?, &instance.id)?;
        check_payload("register", &path, &instance)?;
        let node = PersistentNode::ephemeral(&self.client, path, Json(&instance))?;
        Ok(Registration { node, instance })
    }

    /// The names of the services, sorted. As with Curator, a name of several parts is listed by its first.
    #[doc(alias = "queryForNames")]
    pub async fn services(&self) -> Result<Vec<String>> {
        self.sorted_children(&self.base).await
    }

    /// Reads a service's instances once.
    #[doc(alias = "queryForInstances")]
    pub async fn instances(&self, name: &str) -> Result<Listing> {
        let (service, mut listing) = (self.path_of(name)?, Listing::default());
        for (id, node) in self.client.get_children(&service, |_| true).await? {
            match node.and_then(|node| decode(&path::join(&service, &id), node.value)) {
                Ok(instance) => listing.instances.push(instance),
                Err(error) => listing.unreadable.push(error),
            }
        }
        Ok(listing)
    }

    /// Starts to follow a service's instances.
    #[doc(alias = "ServiceCache")]
    pub fn follow(&self, name: &str) -> Result<PathChildrenCache<ServiceInstance>> {
        PathChildrenCache::new(&self.client, self.path_of(name)?)
    }

    /// A provider of a service's instances, once it has loaded them.
    ///
    /// # Errors
    ///
    /// `NotAuthorized` if the service may not be listed.
    pub async fn provider(&self, name: &str) -> Result<ServiceProvider> {
        let provider = self.provider_lazy(name)?;
        provider.instances().catch_up().await.map(|()| provider)
    }

    /// Like [`provider`](Self::provider), but returns at once. It picks nothing until its
    /// [instances](ServiceProvider::instances) have loaded.
    pub fn provider_lazy(&self, name: &str) -> Result<ServiceProvider> {
        Ok(ServiceProvider::new(&self.client, self.follow(name)?))
    }

    fn path_of(&self, name: &str) -> Result<String> {
        path::validate(&self.base)?;
        let name = name.strip_prefix('/').unwrap_or(name);
        let name = name.strip_suffix('/').unwrap_or(name);
        name.split('/').try_for_each(|part| path::child("/", part).map(drop))?;
        Ok(path::join(&self.base, name))
    }

    async fn sorted_children(&self, parent: &str) -> Result<Vec<String>> {
        let mut names =
            unless(ErrorKind::NoNode, self.client.children(parent).await)?.unwrap_or_default();
        names.sort();
        Ok(names)
    }
}

impl Registration {
    /// The instance as it is, or is about to be, registered.
    pub fn instance(&self) -> &ServiceInstance {
        &self.instance
    }

    /// Whether its node is there, as far as this client knows.
    pub fn is_registered(&self) -> bool {
        self.node.is_present()
    }

    /// Waits until others can see the instance. See [`PersistentNode::ready`].
    pub async fn ready(&self) -> Result<()> {
        self.node.ready().await
    }

    /// Changes the instance, and waits until that is stored.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `change` alters the name or id or leaves a payload that no Java reader takes,
    /// and those of [`PersistentNode::set`].
    #[doc(alias = "updateService")]
    pub async fn update(&mut self, change: impl FnOnce(&mut ServiceInstance)) -> Result<()> {
        let mut changed = self.instance.clone();
        change(&mut changed);
        if (&changed.name, &changed.id) != (&self.instance.name, &self.instance.id) {
            let cause = "the name and id are its path; register another instance";
            return Err(
                Error::new(ErrorKind::InvalidInput, "update", self.node.path()).because(cause)
            );
        }
        check_payload("update", self.node.path(), &changed)?;
        self.node.set_desired(Json(&changed))?;
        self.instance = changed;
        self.node.stored().await
    }

    /// Sets whether providers may choose the instance. It stays listed either way. It fails as
    /// [`update`](Self::update) does, so in a shutdown log the error and go on.
    pub async fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        self.update(|instance| instance.set_enabled(enabled)).await
    }

    /// Removes the instance, and waits for that. See [`PersistentNode::remove`].
    #[doc(alias = "unregisterService")]
    pub async fn unregister(self) -> Result<()> {
        self.node.remove().await
    }
}

fn check_payload(operation: &'static str, path: &str, instance: &ServiceInstance) -> Result<()> {
    let refusal = |flaw| Error::new(ErrorKind::InvalidInput, operation, path).because(flaw);
    payload::flaw(&instance.payload).map_or(Ok(()), |flaw| Err(refusal(flaw)))
}
