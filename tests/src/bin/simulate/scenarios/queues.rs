//! Every kind of queue. No acknowledged put may be lost or stranded, no item stored twice or held by two, and
//! none delivered after its ack or before its time.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::queue::{ById, ByPriority, Delayed, Fifo, Item, Kind, Put, Queue, Simple};
use zk_recipes::recipe::wall_clock;
use zk_recipes::{Hold, Transaction};

use super::Scenario;
use crate::holds::Claim;
use crate::plot::eventually;
use crate::run::{Run, one_in, pick};
use crate::worker::Worker;

const PATH: &str = "/jobs";

type PutOne<K> = fn(&Queue<String, K>, String, SystemTime) -> Put;

pub struct Jobs<K> {
    put: PutOne<K>,
    capacity: usize,
    /// By number. Job 7 has the value `<7>`, which can be searched for in a node's data.
    jobs: Mutex<Vec<Job>>,
}

#[derive(Default)]
struct Job {
    /// Whether it was stored, if its producer was told.
    is_stored: Option<bool>,
    /// The name of its node, once it has been delivered.
    name: Option<String>,
    /// The acks that have begun, and are not known to have failed.
    possible_acks: u32,
    is_acked: bool,
}

/// One worker's handle on the queue.
struct Handle<K> {
    shared: Arc<Jobs<K>>,
    queue: Queue<String, K>,
}

pub fn any_kind(_: &Run) -> Arc<dyn Scenario> {
    match fastrand::u8(..6) {
        0 => Jobs::<ByPriority>::with(|queue, job, _| queue.put(job, fastrand::i32(-2..3))),
        1 => Jobs::<Delayed>::with(|queue, job, due| queue.put(job, due)),
        2 => Jobs::<ById>::with(|queue, job, _| queue.put(job, pick(["a", "b"]))),
        3 => Jobs::<Simple>::with(|queue, job, _| queue.put(job)),
        _ => Jobs::<Fifo>::with(|queue, job, _| queue.put(job)),
    }
}

impl<K: Kind> Jobs<K> {
    fn with(put: PutOne<K>) -> Arc<dyn Scenario> {
        Arc::new(Self { put, capacity: pick([3, 1000]), jobs: Mutex::default() })
    }

    fn check_drained(&self, run: &Run) -> Result<()> {
        let tree = run.sim.tree();
        let stranded = tree.children(PATH);
        ensure!(stranded.is_empty(), "items are stranded in the queue: {stranded:?}");
        let letters = tree.children("/jobs-dead").into_iter();
        let letters = letters.filter_map(|name| tree.get(&format!("/jobs-dead/{name}")));
        let dead: String =
            letters.map(|node| String::from_utf8_lossy(&node.value).into_owned()).collect();
        for (number, job) in self.jobs.lock().unwrap().iter().enumerate() {
            let letters = dead.matches(&format!("<{number}>")).count();
            let is_owed = job.is_stored == Some(true) || job.name.is_some();
            ensure!(!is_owed || job.possible_acks > 0 || letters > 0, "job {number} is lost");
            ensure!(
                letters + usize::from(job.is_acked) <= 1 || !run.has_new_servers(),
                "job {number} has ended more than once"
            );
            ensure!(
                job.is_stored != Some(false) || job.name.is_none(),
                "job {number} was delivered, though its put had failed"
            );
        }
        Ok(())
    }
}

impl<K: Kind> Handle<K> {
    fn jobs(&self) -> MutexGuard<'_, Vec<Job>> {
        self.shared.jobs.lock().unwrap()
    }

    async fn produce(self: Arc<Self>, worker: Worker) -> Result<()> {
        self.jobs().push(Job::default());
        let number = self.jobs().len() - 1;
        let due = wall_clock(&worker.client) + worker.run.up_to(pick([0.0, 0.5]));
        let outcome = (self.shared.put)(&self.queue, format!("<{number}>"), due).await;
        let is_stored = outcome
            .as_ref()
            .map_or_else(|error| (!error.is_outcome_unknown()).then_some(false), |()| Some(true));
        worker.note(format_args!("puts job {number}: {is_stored:?}"));
        self.jobs()[number].is_stored = is_stored;
        Ok(outcome?)
    }

    /// Checks a delivery, works on it for a while, and gives its job's number.
    async fn work(&self, worker: &Worker, item: &Item<String>, hold: &Hold) -> Result<usize> {
        let number: usize = item.value.trim_matches(['<', '>']).parse()?;
        let is_due = item.due.is_none_or(|due| due <= wall_clock(&worker.client));
        ensure!(is_due, "job {number} has come before its time");
        {
            let job = &mut self.jobs()[number];
            let first = job.name.get_or_insert_with(|| item.name.clone());
            ensure!(*first == item.name, "job {number} is stored as {first} and {}", item.name);
            ensure!(
                !job.is_acked || !worker.run.holds.can_trust(hold),
                "job {number} has come after its ack"
            );
        }
        worker.hold(Claim::exclusive(format!("job {number}"), hold), hold).await?;
        Ok(number)
    }

    async fn take_and_settle(&self, worker: &Worker) -> Result<()> {
        let delivery = self.queue.take().await?;
        let number = self.work(worker, delivery.item(), &delivery).await?;
        let choice = if worker.run.is_healed() { u8::MAX } else { fastrand::u8(..12) };
        match choice {
            0 => return Ok(()),
            1 => return Ok(delivery.release().await?),
            2 | 3 => return Ok(delivery.fail("try again").await.map(drop)?),
            4 => return Ok(delivery.reject("hopeless").await.map(drop)?),
            _ => self.jobs()[number].possible_acks += 1,
        }
        // If this were applied twice, the second time would be refused, and that fails the run.
        let outcome = if choice < 8 && worker.run.has_new_servers() {
            delivery.ack_with(Transaction::new().create(format!("/done-{number}"), "")).await
        } else {
            delivery.ack().await
        };
        worker.note(format_args!(
            "acks job {number}: {:?}",
            outcome.as_ref().map_err(|it| it.kind())
        ));
        let job = &mut self.jobs()[number];
        job.is_acked |= outcome.is_ok();
        job.possible_acks -= u32::from(outcome.as_ref().is_err_and(|it| !it.is_outcome_unknown()));
        Ok(outcome?)
    }

    async fn consume(self: Arc<Self>, worker: Worker) -> Result<()> {
        if one_in(3) {
            let handler = async |item, hold| {
                let worked = self.work(&worker, &item, &hold).await;
                let number = worker.check(worked).filter(|_| worker.run.is_healed() || !one_in(4));
                self.jobs()[number.ok_or("try again")?].possible_acks += 1;
                Ok::<_, &str>(())
            };
            let consumer = self.queue.consumer().concurrency(fastrand::usize(1..=3));
            return Ok(consumer.run_until(worker.stay(), handler).await?);
        }
        loop {
            self.take_and_settle(&worker).await?;
        }
    }
}

impl<K: Kind> Scenario for Jobs<K> {
    fn start(self: Arc<Self>, worker: &Worker) {
        let timeout = worker.run.settings.session_timeout;
        let queue = Queue::new(&worker.client, PATH).capacity(self.capacity).max_tries(2);
        let queue = queue.retry_pause(timeout / 100, timeout);
        let handle = Arc::new(Handle { shared: self, queue });
        worker.repeat("put", &handle, Handle::produce);
        (0..fastrand::u8(1..=2)).for_each(|_| worker.keep("consume", &handle, Handle::consume));
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || self.check_drained(run)))
    }
}
