//! Host names whose lookups are slow or hang.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Sleep, sleep};
use zk_recipes::transport::{
    BoxFuture, ConnectError, ConnectOptions, Connected, Diagnosis, Endpoint, ErrorCode, Host,
    Incoming, Instant, RawConnection, Request, Response, SessionGrant, Transport, WatchId,
};
use zk_recipes::{Client, ClientBuilder, ConnectionState};
use zk_recipes_tests::{Result, reconnected};

const SECOND: Duration = Duration::from_secs(1);

/// Servers that grant every session and hold no node. The lookup of `slow-N` takes N seconds.
struct Network {
    start: tokio::time::Instant,
    random: Mutex<fastrand::Rng>,
    slow_lookups: AtomicUsize,
    closed_on: Arc<Mutex<Vec<String>>>,
    /// The host that refuses connections.
    down: Mutex<String>,
    /// `None` ends a connection.
    connections: Mutex<Vec<UnboundedSender<Option<Incoming>>>>,
}

impl Network {
    fn new(seed: u64, hosts: &str) -> (Arc<Self>, ClientBuilder) {
        let network = Arc::new(Self {
            start: tokio::time::Instant::now(),
            random: fastrand::Rng::with_seed(seed).into(),
            slow_lookups: 0.into(),
            closed_on: Arc::default(),
            down: Mutex::default(),
            connections: Mutex::default(),
        });
        (Arc::clone(&network), Client::builder().hosts(hosts).transport(network))
    }

    fn take_down_the_server_of(&self, client: &Client) {
        *self.down.lock().unwrap() = client.health().server.unwrap();
        self.connections.lock().unwrap().drain(..).for_each(|to| drop(to.send(None)));
    }
}

impl Transport for Network {
    fn now(&self) -> Instant {
        Instant::from_start(self.start.elapsed())
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        sleep(duration)
    }

    fn random(&self) -> u128 {
        self.random.lock().unwrap().u128(..)
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, Result<Vec<Endpoint>, String>> {
        Box::pin(async move {
            if let Some(seconds) = host.name.strip_prefix("slow-") {
                self.slow_lookups.fetch_add(1, SeqCst);
                sleep(SECOND * seconds.parse().unwrap()).await;
            }
            Ok(vec![Endpoint { host: host.clone(), address: None }])
        })
    }

    fn connect<'a>(
        &'a self,
        options: ConnectOptions<'a>,
    ) -> BoxFuture<'a, Result<Connected, ConnectError>> {
        Box::pin(async move {
            let host = options.endpoint.host.to_string();
            if host == *self.down.lock().unwrap() {
                return Err(ConnectError::Failed);
            }
            let (replies, incoming) = unbounded_channel();
            self.connections.lock().unwrap().push(replies.clone());
            let grant = SessionGrant {
                id: 1.into(),
                timeout: options.session_timeout,
                secret: Arc::new(()),
            };
            let closed_on = Arc::clone(&self.closed_on);
            Ok((grant, Box::new(Connection { host, replies, incoming, closed_on }) as _))
        })
    }

    fn diagnose<'a>(&'a self, _: &'a Endpoint) -> BoxFuture<'a, Diagnosis> {
        Box::pin(async { "it is down".into() })
    }
}

struct Connection {
    host: String,
    replies: UnboundedSender<Option<Incoming>>,
    incoming: UnboundedReceiver<Option<Incoming>>,
    closed_on: Arc<Mutex<Vec<String>>>,
}

impl RawConnection for Connection {
    fn send(&mut self, request: Request) {
        if matches!(request, Request::CloseSession) {
            self.closed_on.lock().unwrap().push(self.host.clone());
        }
        let reply = match request {
            Request::Multi(_) => Ok(Response::Outcomes(Vec::new())),
            Request::Sync | Request::CloseSession => Ok(Response::Done),
            Request::Exists(..) => Ok(Response::Stat(None)),
            _ => Err(ErrorCode::NO_NODE.into()),
        };
        let _ = self.replies.send(Some(Incoming::Reply(reply)));
    }

    fn remove_watch(&mut self, _: WatchId) {}

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Incoming>> {
        self.incoming.poll_recv(cx).map(Option::flatten)
    }
}

/// The seeds give the hosts their turns in different orders.
#[tokio::test(start_paused = true)]
async fn a_lookup_that_hangs_does_not_hold_up_the_other_hosts() -> Result<()> {
    for seed in 0..12 {
        let (network, builder) = Network::new(seed, "slow-10,a,b");
        let client = builder.connect().await?;
        let mut states = client.states();
        for _ in 0..3 {
            network.take_down_the_server_of(&client);
            reconnected(&mut states, ConnectionState::Suspended).await;
        }
        network.take_down_the_server_of(&client);
        client.close().await;
        let time = network.start.elapsed();
        assert!(time < 2 * SECOND, "seed {seed}: {time:?}");
        let down = network.down.lock().unwrap();
        assert!(network.closed_on.lock().unwrap().iter().any(|host| *host != *down), "seed {seed}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_slow_lookup_is_used_as_soon_as_it_answers() -> Result<()> {
    for (seed, seconds) in (0..4).zip([3, 3, 9, 9]) {
        let (network, builder) = Network::new(seed, &format!("slow-{seconds},slow-1000"));
        builder.connect().await?;
        assert!(network.start.elapsed() < SECOND * seconds + SECOND / 2);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lookups_that_hang_are_named_and_do_not_pile_up() -> Result<()> {
    let (network, builder) = Network::new(0, "slow-100000");
    let client = builder.clone().connect_lazy()?;
    sleep(600 * SECOND).await;
    assert_eq!(network.slow_lookups.load(SeqCst), 3);
    let error = builder.connection_timeout(SECOND).connect().await.unwrap_err();
    for message in [client.health().to_string(), error.to_string()] {
        assert!(message.contains("lookup of its name"), "{message}");
    }
    Ok(())
}

/// Given the name, the client library would look it up again. To the system `127.1` is a name.
#[tokio::test]
async fn a_name_with_one_address_is_reached_by_that_address() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let hosts = format!("127.1:{}", listener.local_addr()?.port());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let error =
        Client::builder().hosts(hosts).connection_timeout(SECOND).connect().await.unwrap_err();
    assert!(error.to_string().contains("at 127.0.0.1"), "{error}");
    Ok(())
}
