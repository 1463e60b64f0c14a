//! Every kind of queue. No acknowledged put may be lost or stranded, no item stored twice or held by two, and
//! none delivered after its ack or before its time. A poison item gets no more than its tries, and in strict order
//! nothing passes the head. Java may share a simple queue, whose folder is then replaced and whose names repeat.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::queue::{ById, ByPriority, Delayed, Fifo, Item, Kind, Put, Queue, Simple};
use zk_recipes::recipe::{unless, wall_clock};
use zk_recipes::{CreateMode, ErrorKind, Hold, Transaction, path};

use super::Scenario;
use crate::holds::Claim;
use crate::plot::eventually;
use crate::run::{Run, Settings, one_in, pick};
use crate::worker::Worker;

const PATH: &str = "/jobs";
const TRIES: u32 = 2;

type PutOne<K> = fn(&Queue<String, K>, String, SystemTime) -> Put;

pub struct Jobs<K> {
    put: PutOne<K>,
    capacity: usize,
    rules: Rules,
    /// How often Java has deleted by a name that may have been another item's by then.
    javas_own_losses: AtomicUsize,
    /// By number. Job 7 has the value `<7>`, which can be searched for in a node's data.
    jobs: Mutex<Vec<Job>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rules {
    Default,
    StrictOrder,
    /// One worker acts as `SimpleDistributedQueue` does.
    BesideJava,
}

#[derive(Default)]
struct Job {
    /// The deliveries that were failed or dropped.
    spent_tries: u32,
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

pub fn any_kind(run: &Run) -> Arc<dyn Scenario> {
    let rules = pick([Rules::Default, Rules::Default, Rules::StrictOrder]);
    // Behind an observer, Java's own late delete could hit any item.
    let Settings { has_java, has_faults, observers, .. } = run.settings;
    if has_java && has_faults && observers == 0 && run.has_new_servers() {
        return Jobs::<Simple>::with(Rules::BesideJava, |queue, job, _| queue.put(job));
    }
    match fastrand::u8(..6) {
        0 => Jobs::<ByPriority>::with(Rules::Default, |queue, job, _| {
            queue.put(job, fastrand::i32(-2..3))
        }),
        1 => Jobs::<Delayed>::with(Rules::Default, |queue, job, due| queue.put(job, due)),
        2 => Jobs::<ById>::with(rules, |queue, job, _| queue.put(job, pick(["a", "b"]))),
        3 => Jobs::<Simple>::with(rules, |queue, job, _| queue.put(job)),
        _ => Jobs::<Fifo>::with(rules, |queue, job, _| queue.put(job)),
    }
}

/// No handler ever succeeds with such a job.
fn is_poison(number: usize) -> bool {
    number % 7 == 3
}

impl<K: Kind> Jobs<K> {
    fn with(rules: Rules, put: PutOne<K>) -> Arc<dyn Scenario> {
        let (jobs, javas_own_losses) = Default::default();
        Arc::new(Self { put, capacity: pick([3, 1000]), rules, javas_own_losses, jobs })
    }

    fn check_drained(&self, run: &Run) -> Result<()> {
        let tree = run.sim.tree();
        let stranded = tree.children(PATH);
        ensure!(stranded.is_empty(), "items are stranded in the queue: {stranded:?}");
        let notes = tree.children("/jobs-locks/failures");
        ensure!(notes.is_empty(), "notes outlast their items: {notes:?}");
        let mut excuses = self.javas_own_losses.load(Relaxed);
        let letters = tree.children("/jobs-dead").into_iter();
        let letters = letters.filter_map(|name| tree.get(&format!("/jobs-dead/{name}")));
        let dead: String =
            letters.map(|node| String::from_utf8_lossy(&node.value).into_owned()).collect();
        for (number, job) in self.jobs.lock().unwrap().iter().enumerate() {
            let letters = dead.matches(&format!("<{number}>")).count();
            let is_owed = job.is_stored == Some(true) || job.name.is_some();
            if is_owed && job.possible_acks == 0 && letters == 0 {
                excuses =
                    excuses.checked_sub(1).with_context(|| format!("job {number} is lost"))?;
            }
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
            ensure!(
                job.spent_tries < TRIES || !worker.run.holds.can_trust(hold),
                "job {number} has come after its last try"
            );
        }
        if self.shared.rules == Rules::StrictOrder {
            let place = |name: &str| name[name.len() - path::SEQUENCE_DIGITS..].to_owned();
            let passed = worker
                .run
                .sim
                .tree()
                .children(PATH)
                .into_iter()
                .find(|it| place(it) < place(&item.name));
            ensure!(passed.is_none(), "{} has passed {passed:?}", item.name);
        }
        let claim = Claim::exclusive(format!("job {number}"), hold);
        if self.shared.rules == Rules::BesideJava {
            // Once Java has taken the item, a fenced write would end the hold, which the checker takes for a fault.
            worker.granted(&claim, hold)?;
            worker.run.pause().await;
        } else {
            worker.hold(claim, hold).await?;
        }
        Ok(number)
    }

    async fn take_and_settle(&self, worker: &Worker) -> Result<()> {
        let delivery = self.queue.take().await?;
        let number = self.work(worker, delivery.item(), &delivery).await?;
        let choice = if worker.run.is_healed() { u8::MAX } else { fastrand::u8(..12) };
        let choice = if is_poison(number) { choice % 5 } else { choice };
        self.jobs()[number].spent_tries += u32::from(matches!(choice, 0 | 2..=4));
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

    /// Offers an item or polls one. An empty folder is first replaced, as the servers do with a container.
    async fn act_as_java(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (client, folder) =
            (&worker.client, || worker.run.sim.tree().get(PATH).map(|it| it.stat.czxid));
        let (before, names) = (folder(), unless(ErrorKind::NoNode, client.children(PATH).await)?);
        let Some(first) = names.iter().flatten().min().map(|name| path::join(PATH, name)) else {
            self.jobs().push(Job::default());
            let number = self.jobs().len() - 1;
            let steps = names.map_or_else(Transaction::new, |_| Transaction::new().delete(PATH));
            let steps = steps.create_in_mode(PATH, "", CreateMode::Container);
            let mode = CreateMode::PersistentSequential;
            let offered =
                client.commit(steps.create_in_mode("/jobs/qn-", format!("<{number}>"), mode)).await;
            self.jobs()[number].is_stored = offered.ok().map(|_| true);
            return Ok(());
        };
        let Some(node) = unless(ErrorKind::NoNode, client.get_as::<String>(&first).await)? else {
            return Ok(());
        };
        self.jobs()[node.value.trim_matches(['<', '>']).parse::<usize>()?].possible_acks += 1;
        self.shared.javas_own_losses.fetch_add(1, Relaxed);
        client.delete(first).if_exists().await?;
        self.shared.javas_own_losses.fetch_sub(usize::from(folder() == before), Relaxed);
        Ok(())
    }

    async fn consume(self: Arc<Self>, worker: Worker) -> Result<()> {
        let consumed = self.consume_until_an_error(&worker).await;
        let kind =
            consumed.as_ref().err().and_then(|it| it.downcast_ref().map(zk_recipes::Error::kind));
        if self.shared.rules == Rules::BesideJava && kind == Some(ErrorKind::Conflict) {
            Ok(())
        } else {
            consumed
        }
    }

    async fn consume_until_an_error(&self, worker: &Worker) -> Result<()> {
        if one_in(3) {
            let handler = async |item, hold| {
                let worked = self.work(worker, &item, &hold).await;
                let number = worker.check(worked).ok_or("try again")?;
                if is_poison(number) || (!worker.run.is_healed() && one_in(4)) {
                    self.jobs()[number].spent_tries += 1;
                    return Err("try again");
                }
                self.jobs()[number].possible_acks += 1;
                Ok::<_, &str>(())
            };
            let consumer = self.queue.consumer().concurrency(fastrand::usize(1..=3));
            return Ok(consumer.run_until(worker.stay(), handler).await?);
        }
        loop {
            self.take_and_settle(worker).await?;
        }
    }
}

impl<K: Kind> Scenario for Jobs<K> {
    fn start(self: Arc<Self>, worker: &Worker) {
        let timeout = worker.run.settings.session_timeout;
        let queue = Queue::new(&worker.client, PATH).capacity(self.capacity).max_tries(TRIES);
        let queue = queue.retry_pause(timeout / 100, timeout);
        let queue = if self.rules == Rules::StrictOrder { queue.strict_order() } else { queue };
        let handle = Arc::new(Handle { shared: self, queue });
        if handle.shared.rules == Rules::BesideJava && worker.is_java() {
            return (0..3)
                .for_each(|_| worker.repeat("poll or offer", &handle, Handle::act_as_java));
        }
        worker.repeat("put", &handle, Handle::produce);
        (0..fastrand::u8(1..=2)).for_each(|_| worker.keep("consume", &handle, Handle::consume));
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || self.check_drained(run)))
    }
}
