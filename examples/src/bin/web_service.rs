//! An axum service that starts, serves and stops whether or not ZooKeeper is there.
//!
//! | Path | Gives |
//! |---|---|
//! | `/` | A greeting from the live configuration |
//! | `/peer` | The address of an instance of this service |
//! | `/orders/KEY` | 200 after work under that order's lock, 409 if it is busy, 503 in an outage |
//! | `/ready` | The readiness probe |
//! | `/health` | How the connection stands, for people |

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use zk_recipes::cache::{NodeCache, NodeState};
use zk_recipes::discovery::{ServiceInstance, ServiceProvider, ServiceRegistry};
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ErrorKind, Json, path};
use zk_recipes_examples::{hosts, shutdown_signal};

#[derive(serde::Deserialize)]
struct Config {
    greeting: String,
}

#[derive(Clone)]
struct App {
    client: Client,
    config: NodeCache<Json<Config>>,
    peers: ServiceProvider,
}

type Reply = (StatusCode, String);

async fn greet(State(app): State<App>) -> String {
    app.config.get().map_or("Hello".into(), |config| config.greeting.clone())
}

async fn peer(State(app): State<App>) -> Result<String, StatusCode> {
    app.peers.pick().and_then(|peer| peer.uri()).ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

async fn order(State(app): State<App>, Path(key): Path<String>) -> Reply {
    let lock = Mutex::new(&app.client, path::join("/orders", &path::escape(&key)));
    let charge = async {
        let guard = lock.lock_timeout(Duration::from_secs(1)).await?;
        guard.run(async |hold| format!("charged with token {}", hold.fencing_token())).await
    };
    match charge.await {
        Ok(receipt) => (StatusCode::OK, receipt),
        Err(error) if error.kind() == ErrorKind::Timeout => (StatusCode::CONFLICT, "busy".into()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

/// Ready means "has a configuration to serve with". An outage or a bad edit reaches all replicas at
/// once, so neither may take out one that has.
async fn ready(State(app): State<App>) -> Reply {
    match app.config.state() {
        NodeState::Loading => (StatusCode::SERVICE_UNAVAILABLE, "not loaded yet".into()),
        NodeState::Unusable { error, last_good: None } => {
            (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
        }
        NodeState::Unusable { error, .. } => (StatusCode::OK, format!("outdated: {error}")),
        NodeState::Absent | NodeState::Present(_) => (StatusCode::OK, "ready".into()),
    }
}

async fn health(State(app): State<App>) -> String {
    app.client.health().to_string()
}

#[tokio::main]
async fn main() -> Result<()> {
    let shutdown = shutdown_signal()?;
    let client = Client::builder()
        .hosts(hosts().await?)
        .namespace("examples/web")
        .connection_timeout(Duration::from_secs(3))
        .connect_lazy()?;
    let registry = ServiceRegistry::new(&client, "/services");
    let (config, peers) = (NodeCache::new(&client, "/config")?, registry.provider_lazy("greeter")?);
    let routes = Router::new()
        .route("/", get(greet))
        .route("/peer", get(peer))
        .route("/orders/{key}", get(order))
        .route("/ready", get(ready))
        .route("/health", get(health))
        .with_state(App { client: client.clone(), config, peers });

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let instance = ServiceInstance::new("greeter", "127.0.0.1", address.port());
    let mut registration = registry.register_lazy(instance)?;
    println!("listening on http://{address}");

    // In an outage each step says what it could not confirm, and the next one goes ahead.
    let report =
        |outcome: zk_recipes::Result<()>| outcome.unwrap_or_else(|error| println!("{error}"));
    let (drained, stop) = tokio::sync::oneshot::channel();
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(async { stop.await.unwrap_or(()) });
    let (served, ()) = tokio::join!(server, async {
        shutdown.await;
        report(registration.set_enabled(false).await);
        let _ = drained.send(());
    });
    report(registration.unregister().await);
    client.close().await;
    println!("stopped");
    Ok(served?)
}
