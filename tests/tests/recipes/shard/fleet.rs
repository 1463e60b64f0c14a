//! Members that record each stretch of work, so that tests can count moves and see any overlap.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use zk_recipes::shard::{Shard, Shards, WorkOutput};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Result, soon};

#[derive(Clone, Default)]
pub struct Fleet(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    working: BTreeMap<u32, (String, Shard)>,
    last_tokens: BTreeMap<u32, i64>,
    starts: usize,
    faults: Vec<String>,
}

/// Lasts as long as one run of the work.
struct Stretch(Fleet, u32);

impl Drop for Stretch {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().working.remove(&self.1);
    }
}

/// Dropping it drops the member's future.
pub struct Member {
    shutdown: Option<oneshot::Sender<()>>,
    task: AbortOnDropHandle<zk_recipes::Result<()>>,
}

impl Member {
    pub fn begin_to_leave(&mut self) {
        self.shutdown = None;
    }

    pub async fn leave(mut self) -> zk_recipes::Result<()> {
        self.begin_to_leave();
        self.ended().await
    }

    pub async fn ended(self) -> zk_recipes::Result<()> {
        soon(self.task).await.unwrap()
    }
}

impl Fleet {
    /// A member whose work drains at once.
    pub fn join(&self, shards: Shards, id: &str) -> Member {
        self.join_with(shards, id, |shard| async move { shard.draining().await })
    }

    pub fn join_with<F>(
        &self,
        shards: Shards,
        id: &str,
        work: impl Fn(Shard) -> F + Send + Sync + 'static,
    ) -> Member
    where
        F: Future<Output: WorkOutput> + Send + 'static,
    {
        let (shutdown, asked) = oneshot::channel();
        let (fleet, id, name) = (self.clone(), id.to_owned(), id.to_owned());
        let recorded = move |shard: Shard| {
            let (stretch, work) = (fleet.begin(&name, &shard), work(shard));
            async move {
                let _stretch = stretch;
                work.await
            }
        };
        let task = tokio::spawn(async move { shards.run_until(id, asked, recorded).await });
        Member { shutdown: Some(shutdown), task: AbortOnDropHandle::new(task) }
    }

    fn begin(&self, id: &str, shard: &Shard) -> Stretch {
        let (mut ledger, index) = (self.0.lock().unwrap(), shard.index());
        let token = shard.fencing_token().get();
        ledger.starts += 1;
        if let Some((other, _)) = ledger.working.insert(index, (id.to_owned(), shard.clone())) {
            ledger.faults.push(format!("{id} began shard {index} beside {other}"));
        }
        if ledger.last_tokens.insert(index, token) >= Some(token) {
            ledger.faults.push(format!("the token of shard {index} did not rise"));
        }
        Stretch(self.clone(), index)
    }

    /// How often any work has been started.
    pub fn starts(&self) -> usize {
        self.0.lock().unwrap().starts
    }

    /// Who works on each shard. It fails the test if two ever did.
    pub fn owners(&self) -> BTreeMap<u32, String> {
        let ledger = self.0.lock().unwrap();
        assert_eq!(ledger.faults, [""; 0]);
        ledger.working.iter().map(|(index, (id, _))| (*index, id.clone())).collect()
    }

    pub fn shard(&self, index: u32) -> Shard {
        self.0.lock().unwrap().working[&index].1.clone()
    }

    /// Waits until each member works on this many shards, and nobody on any other.
    pub async fn until(&self, split: &[(&str, usize)]) -> Result<()> {
        let is_reached = async || {
            let owners = self.owners();
            let of = |id: &str| owners.values().filter(|owner| *owner == id).count();
            owners.len() == split.iter().map(|(_, count)| count).sum::<usize>()
                && split.iter().all(|(id, count)| of(id) == *count)
        };
        Ok(eventually(&format!("the split is {split:?}"), is_reached).await?)
    }
}
