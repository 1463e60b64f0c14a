//! Snapshots of a tree whose coins move from node to node in transactions. Each must show every coin once.

use std::sync::Arc;

use anyhow::{Result, ensure};
use zk_recipes::recipe::unless;
use zk_recipes::{Client, ErrorKind, Transaction};

use super::Scenario;
use crate::worker::Worker;

const BANK: &str = "/bank";
const PURSES: usize = 6;
const COINS: usize = 3;

pub struct Bank;

fn purse(index: usize) -> String {
    format!("{BANK}/{}/{index}", index % 2)
}

/// The first purse has all the coins until it is written to.
fn coins(path: &str, data: &[u8]) -> usize {
    data.first().map_or(if path == purse(0) { COINS } else { 0 }, |count| usize::from(*count))
}

async fn open(client: &Client) -> Result<()> {
    for index in 0..PURSES {
        let create = client.create(purse(index), "").with_parents().idempotent();
        unless(ErrorKind::NodeExists, create.await)?;
    }
    Ok(())
}

impl Bank {
    /// A coin goes to another purse, or where transactions can create nodes, becomes a node and is paid in later.
    async fn pay(self: Arc<Self>, worker: Worker) -> Result<()> {
        let client = &worker.client;
        open(client).await?;
        for _ in 0..8 {
            let from = fastrand::usize(..PURSES);
            let (from, to) = (purse(from), purse((from + fastrand::usize(1..PURSES)) % PURSES));
            let (payer, payee) = (client.get(&from).await?, client.get(&to).await?);
            let credit = |steps: Transaction| {
                steps.set_if_version(
                    &to,
                    [coins(&to, &payee.value) as u8 + 1].as_slice(),
                    payee.stat.version,
                )
            };
            let steps = match (client.children(&from).await?.first(), coins(&from, &payer.value)) {
                (Some(loose), _) => credit(Transaction::new().delete(format!("{from}/{loose}"))),
                (None, 0) => continue,
                (None, count) => {
                    let left = [count as u8 - 1];
                    let debit = Transaction::new().set_if_version(
                        &from,
                        left.as_slice(),
                        payer.stat.version,
                    );
                    match worker.run.has_new_servers() && fastrand::bool() {
                        true => debit.create(format!("{to}/{}", fastrand::u64(..)), [1].as_slice()),
                        false => credit(debit),
                    }
                }
            };
            unless(ErrorKind::NoNode, unless(ErrorKind::BadVersion, client.commit(steps).await))?;
        }
        Ok(())
    }

    async fn audit(self: Arc<Self>, worker: Worker) -> Result<()> {
        open(&worker.client).await?;
        let nodes = worker.client.subtree(BANK).snapshot().await?;
        let total: usize = nodes.iter().map(|node| coins(&node.path, &node.data)).sum();
        let children: i32 = nodes.iter().map(|node| node.stat.num_children).sum();
        ensure!(
            total == COINS && children as usize + 1 == nodes.len(),
            "the bank never was {nodes:?}"
        );
        Ok(())
    }
}

impl Scenario for Bank {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("payment", &self, Self::pay);
        worker.repeat("snapshot", &self, Self::audit);
    }
}
