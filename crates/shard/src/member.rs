//! One member's life: it joins on each session, keeps a slot for each shard of its plan, and leaves.
//!
//! Membership lasts as long as the session, and not only its lease. So an outage that ends the holds but
//! leaves the session alive moves no shard: each slot just takes its lock again. A member runs in a task of
//! its own, so that it goes on planning and following its plan whether or not its caller polls it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, info, warn};
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{OwnedNode, Session, report, run_again, sleep, spawn};
use zk_recipes_core::{Error, ErrorKind, Result, path};

use crate::layout::Presence;
use crate::offer::Offer;
use crate::plan::Plan;
use crate::room::Room;
use crate::slot::{Job, Slot};
use crate::stepping_back::Verdict;
use crate::{Shards, count, member_id, planner, stepping_back};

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
    verdicts: mpsc::UnboundedSender<(u32, Verdict)>,
    offer: watch::Sender<Offer>,
}

/// Serves until `shutdown` or an error, and then drains every shard and leaves.
pub(crate) async fn run(job: Job, shutdown: impl Future<Output = ()>) -> Result<()> {
    let (client, path) = (job.shards.client.clone(), job.shards.layout.root.clone());
    let (stop, abort) = (CancellationToken::new(), CancellationToken::new());
    let _abort_if_dropped = abort.clone().drop_guard();
    let living = live(job, stop.clone(), abort.clone());
    let mut task =
        spawn(&client, async move { abort.run_until_cancelled(living).await }.in_current_span());
    let outcome = tokio::select! {
    biased;
    () = shutdown => {
    stop.cancel();
    task.await
    }
    outcome = &mut task => outcome,
    };
    let ended = |cause| Error::new(ErrorKind::Closed, "join", path).because(cause);
    outcome.map_err(ended)?.unwrap_or(Ok(()))
}

async fn live(job: Job, stop: CancellationToken, abort: CancellationToken) -> Result<()> {
    let ((failure, mut failures), (verdicts, judged)) =
        (mpsc::channel(1), mpsc::unbounded_channel());
    let member = Member {
        job: Arc::new(job),
        tasks: TaskTracker::new(),
        abort,
        failure,
        id_node: Mutex::new(None),
        verdicts,
        offer: watch::Sender::default(),
    };
    let (shards, client) = (&member.job.shards, &member.job.shards.client);
    // Dropping `serve` tells the planner and asks the slots to drain, so successors queue meanwhile.
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
            never = stepping_back::while_unfit(client, &member.offer) => match never {},
        never = stepping_back::after_failures(shards, &member.offer, judged) => match never {},
        Some(error) = failures.recv() => Err(error),
        outcome = client.on_live_session("join", &shards.layout.root, |session| Box::pin(member.serve(session))) => outcome,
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
        let mut room = Room::new(&session, &layout.longest_owner(shards.count));
        self.take_room(&mut room, 0);
        let presence = self.announce(&session).await?;
        info!(path = layout.root, id, session = %session.id(), "joined");

        tokio::select! {
            biased;
            gone = member_id::defend(&id_node) => gone?,
            Err(error) = self.stay(presence, &id_node, &mut room) => return Err(error),
            Err(error) = planner::take_turns(shards, id) => return Err(error),
        }
        warn!(path = layout.root, id, "joining again, since the node for its id was deleted");
        let error = Error::new(ErrorKind::HoldLost, "join", &layout.root);
        Err(run_again(error.because("the node for its id was deleted")))
    }

    /// Makes the node that tells the planner of this member.
    async fn announce(&self, session: &Session) -> Result<(OwnedNode, Offer)> {
        let Job { shards: Shards { layout, count, grace, .. }, id, .. } = &*self.job;
        let (name, offer) =
            (Presence { count: *count, grace: *grace, id }.name(), self.offer.borrow().clone());
        Ok((session.create_unique(&layout.members(), &name, offer.to_string()).await?, offer))
    }

    /// Follows its plan, and asks for a new one if that or its own node goes.
    async fn stay(
        &self,
        mut presence: (OwnedNode, Offer),
        id_node: &Arc<OwnedNode>,
        room: &mut Room,
    ) -> Result<Infallible> {
        loop {
            tokio::select! {
                biased;
                gone = self.keep_offer(&mut presence) => gone?,
                gone = self.follow_plan(id_node, room) => gone?,
            }
            // The new node comes before the old one goes, or the planner could delete the plan again.
            presence = self.announce(id_node.session()).await?;
        }
    }

    /// Replaces its node whenever its offer changes, which the planner sees as it sees a join. Returns if
    /// someone deletes the node.
    async fn keep_offer(&self, presence: &mut (OwnedNode, Offer)) -> Result<()> {
        let (session, mut offers) = (presence.0.session().clone(), self.offer.subscribe());
        loop {
            let (node, announced) = presence;
            tokio::select! {
                biased;
                gone = node.deleted() => return gone,
                _ = offers.wait_for(|offer| offer != announced) => {}
            }
            *presence = self.announce(&session).await?;
            // Each change makes the planner work, and shards tend to fail together.
            sleep(session.client(), session.timeout() / 50).await;
        }
    }

    /// Keeps one slot for each shard of the plan that there is room for. Returns if there was a plan and is
    /// none now.
    async fn follow_plan(&self, id_node: &Arc<OwnedNode>, room: &mut Room) -> Result<()> {
        let (session, Job { shards, id, .. }) = (id_node.session(), &*self.job);
        let path = shards.layout.plan(id);
        let (mut slots, mut last_plan, mut is_full) = (BTreeMap::new(), None, None);
        loop {
            let found = session.get_and_watch(&path).await?;
            let plan = found.as_ref().and_then(|(node, _)| Plan::parse(&node.value, shards.count));
            if plan.is_none() && last_plan.is_some() {
                return Ok(());
            }
            last_plan = plan;
            let mut changed = pin!(async {
                match found {
                    Some((_, changed)) => drop(changed.await),
                    None => drop(session.wait_for_node(&path, |stat| stat).await?),
                }
                Ok::<_, Error>(())
            });
            let planned = last_plan.iter().flat_map(|plan| plan.shards.iter().copied());
            loop {
                let limit = self.take_room(room, planned.clone().count());
                self.apply(
                    &planned.clone().take(limit.unwrap_or(usize::MAX)).collect(),
                    &mut slots,
                    id_node,
                );
                let full = || {
                    report(
                        &shards.client,
                        &format!(
                            "shards {:?}: this member has {}, and its client has no room for more",
                            shards.layout.root,
                            slots.len()
                        ),
                    )
                };
                is_full = (limit == Some(slots.len())).then(|| is_full.unwrap_or_else(full));
                // Another fleet of this client may give up some room.
                let later = limit.map(|_| sleep(&shards.client, session.timeout()));
                tokio::select! {
                    biased;
                    changed = &mut changed => break changed?,
                    Some(()) = OptionFuture::from(later) => {}
                }
            }
        }
    }

    /// Takes room for up to `wanted` shards. Gives the most that would fit unless that is all, and offers it.
    fn take_room(&self, room: &mut Room, wanted: usize) -> Option<usize> {
        let limit = Some(room.take(wanted)).filter(|most| *most < self.job.shards.count as usize);
        self.offer.send_if_modified(|offer| std::mem::replace(&mut offer.limit, limit) != limit);
        limit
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
        let (job, verdicts) = (Arc::clone(&self.job), self.verdicts.clone());
        let slot = Slot { job, index, id_node, drain: drain.clone(), verdicts };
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
        std::mem::replace(&mut lock(&self.id_node), node)
    }
}
