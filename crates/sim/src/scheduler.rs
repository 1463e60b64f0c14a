//! Runs the tasks of simulated processes one at a time, in an order that only the seed decides.
//!
//! Tokio runs tasks in the order of their waking, and its `watch` channel wakes them at random. So each
//! task here gets a waker that only puts it in a queue, at a place that does not depend on who else was
//! woken first. A task is polled when it has the turn, and hands the turn on afterwards. The tasks of a
//! frozen process get no turn, and those of a killed one use theirs to drop their futures.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};

use rustc_hash::FxHashMap;

use crate::lock;
use crate::model::{Life, ProcessId};

/// How many tasks that become ready later may still run before one that is ready now.
const MAX_OVERTAKING: u64 = 8;

type TaskId = u64;

pub(crate) struct Scheduler(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    seed: u64,
    tasks: FxHashMap<TaskId, Task>,
    next_id: TaskId,
    /// The processes that are frozen or killed.
    stopped: FxHashMap<ProcessId, Life>,
    ready: BinaryHeap<Reverse<(u64, u64, TaskId)>>,
    turn: Option<TaskId>,
    turns_given: u64,
    /// The driver's task, unless it has been woken already.
    driver: Option<Waker>,
}

struct Task {
    process: ProcessId,
    /// Makes tokio poll the task.
    waker: Waker,
    is_queued: bool,
}

impl Scheduler {
    pub(crate) fn new(seed: u64) -> Arc<Self> {
        let seed = fastrand::Rng::with_seed(seed).u64(..);
        Arc::new(Self(Mutex::new(Queue { seed, ..Queue::default() })))
    }

    /// Runs `work` as a task of `process`, or gives `None` if that is killed first. The caller must be a
    /// tokio task that does nothing else.
    pub(crate) async fn run<F: Future + Unpin>(
        self: &Arc<Self>,
        process: ProcessId,
        mut work: F,
    ) -> Option<F::Output> {
        let id = poll_fn(|cx| Poll::Ready(lock(&self.0).add(process, cx.waker()))).await;
        let _entry = Entry { scheduler: self, id };
        let waker = Waker::from(Arc::new(TaskWaker { scheduler: Arc::downgrade(self), id }));
        poll_fn(move |_| {
            let queue = lock(&self.0);
            if queue.turn != Some(id) {
                return Poll::Pending;
            }
            if queue.life(process) == Life::Killed {
                return Poll::Ready(None);
            }
            drop(queue);
            let polled = std::pin::Pin::new(&mut work).poll(&mut Context::from_waker(&waker));
            if polled.is_pending() {
                lock(&self.0).give_next_turn();
            }
            polled.map(Some)
        })
        .await
    }

    /// Gives out a turn if nobody has one. Only the driver does this, once all of a batch of wake-ups
    /// are in.
    pub(crate) fn dispatch(&self, driver: &Waker) {
        let mut queue = lock(&self.0);
        queue.driver.get_or_insert_with(|| driver.clone());
        if queue.turn.is_none() {
            queue.give_next_turn();
        }
    }

    pub(crate) fn wake_driver(&self) {
        lock(&self.0).wake_driver();
    }

    pub(crate) fn set_life(&self, process: ProcessId, life: Life) {
        let mut queue = lock(&self.0);
        match life {
            Life::Running => queue.stopped.remove(&process),
            _ => queue.stopped.insert(process, life),
        };
        let own = queue.tasks.iter().filter(|(_, task)| task.process == process);
        for id in own.map(|(id, _)| *id).collect::<Vec<_>>() {
            // A task that has been given the turn, and has not used it, must not run frozen.
            if queue.turn == Some(id) && life == Life::Frozen {
                queue.turn = None;
            }
            queue.enqueue(id);
        }
        queue.wake_driver();
    }
}

impl Queue {
    fn life(&self, process: ProcessId) -> Life {
        self.stopped.get(&process).copied().unwrap_or(Life::Running)
    }

    fn add(&mut self, process: ProcessId, waker: &Waker) -> TaskId {
        self.next_id += 1;
        self.tasks.insert(self.next_id, Task { process, waker: waker.clone(), is_queued: false });
        self.enqueue(self.next_id);
        self.next_id
    }

    fn enqueue(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.is_queued) else { return };
        task.is_queued = true;
        let lot =
            fastrand::Rng::with_seed(self.seed ^ id.rotate_left(32) ^ self.turns_given).u64(..);
        self.ready.push(Reverse((self.turns_given + lot % MAX_OVERTAKING, lot, id)));
        if self.turn.is_none() {
            self.wake_driver();
        }
    }

    fn give_next_turn(&mut self) {
        self.turn = None;
        while let Some(Reverse((_, _, id))) = self.ready.pop() {
            let Some(task) = self.tasks.get_mut(&id) else { continue };
            task.is_queued = false;
            // Thawing queues all of a process's tasks again.
            if self.stopped.get(&task.process) != Some(&Life::Frozen) {
                self.turn = Some(id);
                self.turns_given += 1;
                return task.waker.wake_by_ref();
            }
        }
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}

/// Takes a task out of the queue however it ends, so that a panic or an abort does not keep the turn.
struct Entry<'a> {
    scheduler: &'a Scheduler,
    id: TaskId,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut queue = lock(&self.scheduler.0);
        queue.tasks.remove(&self.id);
        if queue.turn == Some(self.id) {
            // The task's end may yet wake others, so the driver chooses who is next.
            queue.turn = None;
            queue.wake_driver();
        }
    }
}

struct TaskWaker {
    scheduler: Weak<Scheduler>,
    id: TaskId,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(scheduler) = self.scheduler.upgrade() {
            lock(&scheduler.0).enqueue(self.id);
        }
    }
}
