//! A queue's user that obeys lines of `COMMAND KIND PATH`. `scripts/test-release` builds it against the last release.

use anyhow::{Context, Result, bail};
use zk_recipes::Client;
use zk_recipes::queue::{Delivery, Kind, Queue, SimpleQueue};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(std::env::args().nth(1).context("give the hosts")?).await?;
    let mut held = None;
    for line in std::io::stdin().lines() {
        let line = line?;
        let [command, kind, path] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("{line:?}")
        };
        let (plain, simple) =
            (Queue::<String>::new(&client, path), SimpleQueue::<String>::new(&client, path));
        let answer = match (command, kind) {
            ("put", "simple") => simple.put("job").await.map(|()| String::new())?,
            ("put", _) => plain.put("job").await.map(|()| String::new())?,
            (_, "simple") => consume(&simple, command, &mut held).await?,
            _ => consume(&plain, command, &mut held).await?,
        };
        println!("{answer}");
    }
    Ok(())
}

async fn consume<K: Kind>(
    queue: &Queue<String, K>,
    command: &str,
    held: &mut Option<Delivery<String>>,
) -> Result<String> {
    let mut words = Vec::new();
    match command {
        "fail" => drop(queue.take().await?.fail("old").await?),
        "reject" => drop(queue.take().await?.reject("old").await?),
        "ack" => held.take().context("nothing is held")?.ack().await?,
        "try" => {
            *held = queue.try_take().await?;
            let Some(item) = held.as_ref().map(Delivery::item) else { return Ok("none".into()) };
            words.push(item.value.clone());
            words.extend(item.failure.iter().map(|it| format!("{} {}", it.count, it.reason)));
        }
        "drain" => {
            while let Some(delivery) = queue.try_take().await? {
                words.push(delivery.value().clone());
                delivery.ack().await?;
            }
        }
        _ => bail!("{command:?}"),
    }
    Ok(words.join(" "))
}
