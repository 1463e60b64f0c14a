//! Three servers that reach each other only through proxies, so that a test controls every link.

use std::time::Duration;

use crate::port::Port;
use crate::wait::patiently;
use crate::{Direction, Error, Proxy, Result, ServerBuilder, TestObserver, TestServer};

const SIZE: usize = 3;

/// Three real servers whose links to each other can be cut or held.
///
/// ```
/// use zk_recipes_testkit::TestEnsemble;
///
/// # #[tokio::main] async fn main() -> Result<(), zk_recipes_testkit::Error> {
/// let ensemble = TestEnsemble::start().await?;
/// let hosts = ensemble.connect_string(); // give this to the service under test
///
/// let old = ensemble.leader().await?;
/// let new = ensemble.depose_leader().await?;
/// assert_ne!(old, new);
/// ensemble.heal();
/// # assert_eq!(hosts.split(',').count(), 3); Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestEnsemble {
    servers: [TestServer; SIZE],
    routes: Vec<Route>,
    observer: Option<TestObserver>,
    ports: [PeerPorts; SIZE + 1],
}

#[derive(Debug)]
struct PeerPorts {
    quorum: Port,
    election: Port,
    observer_master: Port,
}

impl PeerPorts {
    fn reserve() -> Result<Self> {
        Ok(Self {
            quorum: Port::reserve()?,
            election: Port::reserve()?,
            observer_master: Port::reserve()?,
        })
    }

    /// The value of a `server.N` line that leads straight to these ports.
    fn line(&self) -> String {
        format!("{}:{}", self.quorum.address, self.election.number())
    }
}

/// How one server reaches another.
#[derive(Debug)]
struct Route {
    from: usize,
    to: usize,
    quorum: Proxy,
    election: Proxy,
}

impl TestEnsemble {
    /// Starts three servers and waits until all of them serve.
    pub async fn start() -> Result<Self> {
        Self::start_with(ServerBuilder::default()).await
    }

    /// Like [`start`](Self::start), with these options for every server.
    pub async fn start_with(options: ServerBuilder) -> Result<Self> {
        Self::start_voters(options, false).await
    }

    /// Like [`start_with`](Self::start_with), and adds an [`observer`](Self::observer) whose
    /// ObserverMaster is one of the followers. It needs ZooKeeper 3.6.
    pub async fn start_with_observer(options: ServerBuilder) -> Result<Self> {
        let mut ensemble = Self::start_voters(options.clone(), true).await?;
        let master = ensemble.follower().await?;
        if ensemble.servers[master].version().await? < (3, 6) {
            return Err(Error("an ObserverMaster needs ZooKeeper 3.6 or later".into()));
        }
        let target = ensemble.ports[master].observer_master.address;
        let link = Proxy::between_servers(Port::reserve()?, target, None)?;
        // An observer looks for every master at its own `observerMasterPort`, so all lead to `link`.
        let mut options = with_observer(options, &ensemble.ports[SIZE])
            .setting("peerType", "observer")
            .setting("observerMasterPort", link.address().port());
        for (index, ports) in ensemble.ports[..SIZE].iter().enumerate() {
            options = options.setting(format!("server.{}", index + 1), ports.line());
        }
        let server = launch_member(options, SIZE)?;
        server.wait_until_serving().await?;
        ensemble.observer = Some(TestObserver { server, master, link });
        Ok(ensemble)
    }

    async fn start_voters(options: ServerBuilder, has_observer: bool) -> Result<Self> {
        let reserve = PeerPorts::reserve;
        let ports = [reserve()?, reserve()?, reserve()?, reserve()?];
        let mut routes = Vec::new();
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            let (to_a, to_b) = (Port::reserve()?, Port::reserve()?);
            let (a_via, b_via) = (to_a.address, to_b.address);
            for (from, to, port, way_back) in [(a, b, to_b, a_via), (b, a, to_a, b_via)] {
                // A server names its own election port when it dials, and may be called back there.
                let alias = (ports[from].election.address, way_back);
                let election =
                    Proxy::between_servers(port, ports[to].election.address, Some(alias))?;
                let quorum =
                    Proxy::between_servers(Port::reserve()?, ports[to].quorum.address, None)?;
                routes.push(Route { from, to, quorum, election });
            }
        }
        let launch = |index: usize| {
            let own = &ports[index];
            let mut options = options.clone().setting(format!("server.{}", index + 1), own.line());
            if has_observer {
                options = with_observer(options, &ports[SIZE])
                    .setting("observerMasterPort", own.observer_master.number());
            }
            for route in routes.iter().filter(|route| route.from == index) {
                let peer =
                    format!("{}:{}", route.quorum.address(), route.election.address().port());
                options = options.setting(format!("server.{}", route.to + 1), peer);
            }
            launch_member(options, index)
        };
        let ensemble =
            Self { servers: [launch(0)?, launch(1)?, launch(2)?], routes, observer: None, ports };
        ensemble.wait_until_serving().await?;
        Ok(ensemble)
    }

    /// The servers, to stop, restart or connect to one by one.
    pub fn servers(&self) -> &[TestServer; SIZE] {
        &self.servers
    }

    /// The observer, if the ensemble was started with one.
    pub fn observer(&self) -> Option<&TestObserver> {
        self.observer.as_ref()
    }

    /// The hosts to give a client that may use any of the three servers.
    pub fn connect_string(&self) -> String {
        self.servers.each_ref().map(TestServer::connect_string).join(",")
    }

    /// Waits until each of the three servers serves.
    pub async fn wait_until_serving(&self) -> Result<()> {
        for server in &self.servers {
            server.wait_until_serving().await?;
        }
        Ok(())
    }

    /// Waits for a server that calls itself leader, and gives its index.
    pub async fn leader(&self) -> Result<usize> {
        self.find("leader", None).await
    }

    /// Waits for a server that calls itself follower, and gives its index.
    pub async fn follower(&self) -> Result<usize> {
        self.find("follower", None).await
    }

    /// Silences the links between two servers. Neither is told, so each serves its clients until
    /// `syncLimit` runs out, which takes 10 s with the default options.
    pub fn cut(&self, a: usize, b: usize) {
        self.hold(a, b);
        self.hold(b, a);
    }

    /// Holds back what server `from` sends to server `to`. The other direction goes on working.
    pub fn hold(&self, from: usize, to: usize) {
        self.lanes(from, to).for_each(|(proxy, direction)| proxy.hold(direction));
    }

    /// Delivers what was held on its way from `from` to `to`, and lets later traffic follow.
    pub fn release(&self, from: usize, to: usize) {
        self.lanes(from, to).for_each(|(proxy, direction)| proxy.release(direction));
    }

    /// Cuts a server from both others.
    pub fn isolate(&self, server: usize) {
        (0..SIZE).for_each(|other| self.cut(server, other));
    }

    /// Makes the followers elect a new leader, whose index this returns, while the old one is
    /// isolated and still believes that it leads.
    pub async fn depose_leader(&self) -> Result<usize> {
        let old = self.leader().await?;
        self.isolate(old);
        self.proxies(|route| route.to == old).for_each(Proxy::hang_up_on_callers);
        self.find("leader", Some(old)).await
    }

    /// Mends every link between servers.
    pub fn heal(&self) {
        self.proxies(|_| true).for_each(Proxy::heal);
        self.observer.iter().for_each(|observer| observer.link.heal());
    }

    /// Whatever carries bytes from one server to another, whichever of them dialled.
    fn lanes(&self, from: usize, to: usize) -> impl Iterator<Item = (&Proxy, Direction)> {
        let dialled_by =
            |caller, callee| self.proxies(move |route| (route.from, route.to) == (caller, callee));
        let outward = dialled_by(from, to).map(|proxy| (proxy, Direction::ToServer));
        outward.chain(dialled_by(to, from).map(|proxy| (proxy, Direction::ToClient)))
    }

    fn proxies(&self, wanted: impl Fn(&Route) -> bool) -> impl Iterator<Item = &Proxy> {
        self.routes
            .iter()
            .filter(move |route| wanted(route))
            .flat_map(|route| [&route.quorum, &route.election])
    }

    async fn find(&self, mode: &str, except: Option<usize>) -> Result<usize> {
        let searching = async {
            loop {
                for index in (0..SIZE).filter(|index| Some(*index) != except) {
                    if self.servers[index].mode().await.as_deref() == Some(mode) {
                        return index;
                    }
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        patiently(&format!("a server is {mode}"), searching).await
    }
}

fn with_observer(options: ServerBuilder, ports: &PeerPorts) -> ServerBuilder {
    options.setting(format!("server.{}", SIZE + 1), format!("{}:observer", ports.line()))
}

fn launch_member(options: ServerBuilder, index: usize) -> Result<TestServer> {
    let server = options.id(index + 1).prepare()?;
    server.launch()?;
    Ok(server)
}
