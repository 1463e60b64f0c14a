//! One member's life: it joins on each session, keeps a slot for each shard of its plan, and leaves.
//!
//! Membership lasts as long as the session, and not only its lease. So an outage that ends the holds but
//! leaves the session alive moves no shard: each slot just takes its lock again.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{info, warn};
use zk_recipes_core::recipe::{OwnedNode, Session, run_again, spawn};
use zk_recipes_core::{Error, ErrorKind, Result, path};

use crate::layout::Presence;
use crate::plan::Plan;
use crate::slot::{Job, Slot};
use crate::{Shards, count, member_id, planner};

struct Member {
    job: Arc<Job>,
    /// The slots' tasks, including those that are still draining.
    tasks: TaskTracker,
    /// Drops all work where it waits.
    abort: CancellationToken,
    /// Takes the first error of any slot.
    failure: mpsc::Sender<Error>,
    /// This session's claim on the id, which the slots share.
    id_node: Mutex<Option<Arc<OwnedNode>>>,
}

/// Serves until `shutdown` or an error, and then drains every shard and leaves.
pub(crate) async fn run(job: Job, shutdown: impl Future<Output = ()>) -> Result<()> {
    let (failure, mut failures) = mpsc::channel(1);
    let member = Member {
        job: Arc::new(job),
        tasks: TaskTracker::new(),
        abort: CancellationToken::new(),
        failure,
        id_node: Mutex::new(None),
    };
    let _abort_if_dropped = member.abort.clone().drop_guard();
    let client = &member.job.shards.client;
    // Dropping `serve` tells the planner and asks the slots to drain, so successors queue meanwhile.
    let outcome = tokio::select! {
        biased;
        () = shutdown => Ok(()),
        Some(error) = failures.recv() => Err(error),
        outcome = client.on_live_session(|session| Box::pin(member.serve(session))) => outcome,
    };
    member.tasks.close();
    member.tasks.wait().await;
    let removed = match member.swap_id_node(None).and_then(Arc::into_inner) {
        Some(node) => node.remove().await,
        None => Ok(()),
    };
    outcome.and(removed)
}

impl Member {
    /// Is a member on one session. It returns only with an error.
    async fn serve(&self, session: Session) -> Result<()> {
        let Job { shards, id, .. } = &*self.job;
        let layout = &shards.layout;
        self.swap_id_node(None);
        let id_node = Arc::new(member_id::claim(&session, &path::join(&layout.ids(), id)).await?);
        self.swap_id_node(Some(Arc::clone(&id_node)));
        count::agree(&session, layout, shards.count).await?;
        let presence = self.announce(&session).await?;
        info!(path = layout.root, id, session = %session.id(), "joined");

        tokio::select! {
            biased;
            gone = member_id::defend(&id_node) => gone?,
            Err(error) = self.stay(presence, &id_node) => return Err(error),
            Err(error) = planner::take_turns(shards, id) => return Err(error),
        }
        warn!(path = layout.root, id, "joining again, since the node for its id was deleted");
        let error = Error::new(ErrorKind::HoldLost, "join", &layout.root);
        Err(run_again(error.because("the node for its id was deleted")))
    }

    /// Makes the node that tells the planner of this member.
    async fn announce(&self, session: &Session) -> Result<OwnedNode> {
        let Job { shards: Shards { layout, count, grace, .. }, id, .. } = &*self.job;
        let name = Presence { count: *count, grace: *grace, id }.name();
        session.create_unique(&layout.members(), &name, "").await
    }

    /// Follows its plan, and asks for a new one if that or its own node goes.
    async fn stay(&self, mut presence: OwnedNode, id_node: &Arc<OwnedNode>) -> Result<Infallible> {
        loop {
            tokio::select! {
                biased;
                gone = presence.deleted() => gone?,
                gone = self.follow_plan(id_node) => gone?,
            }
            // The new node comes before the old one goes, or the planner could delete the plan again.
            presence = self.announce(id_node.session()).await?;
        }
    }

    /// Keeps one slot for each shard of the plan. Returns if there was a plan and is none now.
    async fn follow_plan(&self, id_node: &Arc<OwnedNode>) -> Result<()> {
        let (session, Job { shards, id, .. }) = (id_node.session(), &*self.job);
        let path = shards.layout.plan(id);
        let (mut slots, mut had_plan) = (BTreeMap::new(), false);
        loop {
            let found = session.get_and_watch(&path).await?;
            match found.as_ref().and_then(|(node, _)| Plan::parse(&node.value, shards.count)) {
                Some(plan) => {
                    self.apply(&plan.shards, &mut slots, id_node);
                    had_plan = true;
                }
                None if had_plan => return Ok(()),
                None => {}
            }
            match found {
                Some((_, changed)) => drop(changed.await),
                None => drop(session.wait_for_node(&path, |stat| stat).await?),
            }
        }
    }

    /// Dropping a slot's entry asks it to drain.
    fn apply(
        &self,
        planned: &BTreeSet<u32>,
        slots: &mut BTreeMap<u32, DropGuard>,
        id_node: &Arc<OwnedNode>,
    ) {
        slots.retain(|index, _| planned.contains(index));
        for index in planned {
            slots.entry(*index).or_insert_with(|| self.start(*index, Arc::clone(id_node)));
        }
    }

    fn start(&self, index: u32, id_node: Arc<OwnedNode>) -> DropGuard {
        let (drain, abort, failure) =
            (CancellationToken::new(), self.abort.clone(), self.failure.clone());
        let slot = Slot { job: Arc::clone(&self.job), index, id_node, drain: drain.clone() };
        let task = async move {
            tokio::select! {
                biased;
                () = abort.cancelled() => {}
                outcome = slot.run() => drop(outcome.map_err(|error| failure.try_send(error))),
            }
        };
        spawn(&self.job.shards.client, self.tasks.track_future(task));
        drain.drop_guard()
    }

    fn swap_id_node(&self, node: Option<Arc<OwnedNode>>) -> Option<Arc<OwnedNode>> {
        std::mem::replace(&mut self.id_node.lock().unwrap_or_else(PoisonError::into_inner), node)
    }
}
