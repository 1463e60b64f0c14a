//! Three worker processes book a batch of orders under one lock. One is killed while it holds the
//! lock, and one is cut off. Every order is still booked exactly once.

use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ErrorKind, Hold, Transaction};
use zk_recipes_testkit::{Proxy, eventually};

const ORDERS: usize = 10;
const SESSION: Duration = Duration::from_secs(4);
/// Each worker's name, and the turn on which it is slow enough to be caught holding the lock.
const WORKERS: [(&str, usize); 3] = [("worker-a", 2), ("worker-b", 3), ("worker-c", 0)];
const SLOW: &str = "is slow with";

#[tokio::main]
async fn main() -> Result<()> {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [hosts, name, slow_turn] => work(hosts, name, slow_turn.parse()?).await,
        _ => direct().await,
    }
}

async fn work(hosts: &str, name: &str, slow_turn: usize) -> Result<()> {
    let client =
        Client::builder().hosts(hosts).session_timeout(SESSION).identity(name).connect().await?;
    let mutex = Mutex::new(&client, "/lock");
    for turn in 1.. {
        match mutex
            .run(|hold| book_one(&client, hold, turn == slow_turn))
            .await
            .and_then(|booked| booked)
        {
            Ok(true) => {}
            Ok(false) => break,
            Err(error)
                if matches!(error.kind(), ErrorKind::HoldLost | ErrorKind::OutcomeUnknown) =>
            {
                println!("is told that it has lost the lock, and drops its order");
            }
            Err(error) => return Err(error.into()),
        }
    }
    client.close().await;
    Ok(())
}

/// Books the first open order, if there is one. Only the lock stops it from being booked twice.
async fn book_one(client: &Client, hold: Hold, is_slow: bool) -> zk_recipes::Result<bool> {
    for number in 1..=ORDERS {
        let (order, token) = (format!("/orders/{number}"), hold.fencing_token());
        if client.get(&order).await?.value.is_empty() {
            if is_slow {
                println!("{SLOW} order {number}, holding token {token}");
                tokio::time::sleep(SESSION * 10).await;
            }
            hold.commit(Transaction::new().set(&order, token.to_string())).await?;
            println!("books order {number} with token {token}");
            return Ok(true);
        }
    }
    Ok(false)
}

async fn direct() -> Result<()> {
    let hosts = zk_recipes_examples::hosts().await?;
    let folder =
        format!("/zk-recipes-demo-{}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros());
    let client = Client::builder().hosts(&hosts).namespace(&folder).connect().await?;
    let outcome = stage(&client).await;
    client.close().await;
    let outside = Client::connect(&hosts).await?;
    outside.delete(&folder).recursive().await?;
    outside.close().await;
    outcome
}

async fn stage(client: &Client) -> Result<()> {
    for number in 1..=ORDERS {
        client.create(format!("/orders/{number}"), "").with_parents().await?;
    }
    let server = client.health().server.context("not connected")?;
    let link = link_to(&server).await?;
    println!("{ORDERS} orders, three worker processes, and one lock on ZooKeeper at {server}\n");

    // The workers line up behind us, so that each gets its turns.
    let (mutex, (reporter, mut reports)) = (Mutex::new(client, "/lock"), mpsc::channel(16));
    let (gate, mut workers) = (mutex.lock().await?, Vec::new());
    for (name, slow_turn) in WORKERS {
        let host = if name == "worker-b" { link.connect_string() } else { server.clone() };
        workers.push(start_worker(
            &(host + client.namespace()),
            name,
            slow_turn,
            reporter.clone(),
        )?);
        eventually("the worker lines up", async || {
            mutex.contenders().await.is_ok_and(|all| all.len() > workers.len())
        })
        .await?;
    }
    drop((gate, reporter));

    let began = Instant::now();
    let tell = |name: &str, event: &str| {
        println!("{:5.1}s  {name}  {event}", began.elapsed().as_secs_f32())
    };
    while let Some((name, event)) = reports.recv().await {
        tell(name, &event);
        match (name, event.starts_with(SLOW)) {
            ("worker-a", true) => {
                workers[0].kill().await?;
                tell(name, "IS KILLED; its lock goes when its session expires");
            }
            ("worker-b", true) => {
                link.silence();
                tell(name, "IS CUT OFF from ZooKeeper");
            }
            ("worker-c", _) => link.heal(),
            _ => {}
        }
    }
    verify(client).await
}

async fn link_to(server: &str) -> Result<Proxy> {
    // A name may have addresses on which the server does not listen.
    Ok(Proxy::start(tokio::net::TcpStream::connect(server).await?.peer_addr()?)?)
}

fn start_worker(
    hosts: &str,
    name: &'static str,
    slow_turn: usize,
    reporter: mpsc::Sender<(&'static str, String)>,
) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut worker = command
        .args([hosts, name, &slow_turn.to_string()])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(worker.stdout.take().context("no pipe")?).lines();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            let _ = reporter.send((name, line)).await;
        }
    });
    Ok(worker)
}

async fn verify(client: &Client) -> Result<()> {
    client.sync().await?;
    let mut last_token = 0;
    for number in 1..=ORDERS {
        let order = client.get_as::<String>(&format!("/orders/{number}")).await?;
        ensure!(order.stat.version == 1, "order {number} was booked {} times", order.stat.version);
        let token: i64 = order.value.parse()?;
        ensure!(token > last_token, "order {number} has token {token}, after {last_token}");
        last_token = token;
    }
    println!("\nVerified: all {ORDERS} orders were booked exactly once, with rising tokens.");
    Ok(())
}
