//! A whole service: it registers itself, follows its configuration, runs a singleton job, takes a
//! lock for each order, and shuts down cleanly on SIGTERM.

use std::time::Duration;

use tokio::time::sleep;
use zk_recipes::cache::NodeCache;
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};
use zk_recipes::leader::LeaderSelector;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, Json};
use zk_recipes_examples::{hosts, shutdown_signal};

#[derive(serde::Deserialize)]
struct Config {
    discount: u32,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    let client =
        Client::builder().hosts(hosts().await?).namespace("examples/shop").connect().await?;

    let config = NodeCache::<Json<Config>>::new(&client, "/config")?;
    config.ready().await?;
    let instance = ServiceInstance::new("shop", "127.0.0.1", 8080);
    let _registration = ServiceRegistry::new(&client, "/services").register(instance).await?;

    let selector = LeaderSelector::new(&client, "/stocktaking", client.identity()).requeue();
    let stocktaking = selector.run(async |term| {
        loop {
            println!("taking stock with token {}", term.fencing_token());
            sleep(Duration::from_secs(2)).await;
        }
    });

    tokio::select! {
        () = shutdown => println!("shutting down"),
        ended = stocktaking => ended?.into_result()?,
        () = take_orders(&client, &config) => {}
    }
    client.close().await;
    Ok(())
}

async fn take_orders(client: &Client, config: &NodeCache<Json<Config>>) {
    for order in 1..=u64::MAX {
        let discount = config.get().map_or(0, |config| config.discount);
        let lock = Mutex::new(client, format!("/orders/{order}"));
        let charged = lock.run(async |hold| {
            println!("order {order}: {discount}% off, token {}", hold.fencing_token());
            sleep(Duration::from_millis(500)).await;
        });
        if let Err(error) = charged.await {
            println!("order {order} was interrupted: {error}");
        }
    }
}
