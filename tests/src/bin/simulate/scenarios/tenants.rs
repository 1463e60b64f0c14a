//! Locks that are taken through views of different roots, and views that close under their holders and waiters.

use std::sync::Arc;

use anyhow::{Result, ensure};
use zk_recipes::lock::Mutex;
use zk_recipes::recipe::unless;
use zk_recipes::{ErrorKind, Hold};

use super::Scenario;
use crate::holds::Claim;
use crate::run::{one_in, pick};
use crate::worker::Worker;

pub struct Tenants;

impl Tenants {
    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (root, path) = pick([("/red", "/lock"), ("/blue", "/lock"), ("/", "/red/lock")]);
        let (view, lock) =
            (worker.client.scoped(root)?, [root.trim_end_matches('/'), path].concat());
        let use_lock = async {
            let Some(guard) = unless(ErrorKind::Closed, Mutex::new(&view, path).lock().await)?
            else {
                return Ok(None);
            };
            ensure!(
                guard.nodes().all(|node| node.starts_with(path)),
                "{guard:?} is another view's"
            );
            worker.granted(&Claim::exclusive(lock, &guard), &guard)?;
            worker.run.pause().await;
            Ok(Some(guard))
        };
        let close = async {
            if one_in(3) {
                worker.run.pause().await;
                view.close().await;
            }
        };
        let (guard, ()) = tokio::join!(biased; use_lock, close);
        let is_held = guard?.as_deref().is_some_and(Hold::is_held);
        ensure!(
            !is_held || view.state() != zk_recipes::ConnectionState::Closed,
            "a closed view holds {path}"
        );
        Ok(())
    }

    async fn crowd(self: Arc<Self>, worker: Worker) -> Result<()> {
        worker.crowd(&self, Self::step).await
    }
}

impl Scenario for Tenants {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("tenant", &self, Self::step);
        if one_in(3) {
            worker.repeat("tenants", &self, Self::crowd);
        }
    }
}
