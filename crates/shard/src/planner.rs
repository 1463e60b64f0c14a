//! The planner: the one member that watches who is in the fleet, and writes each member's plan.
//!
//! With one planner, a change wakes only the members whose shards move. Its writes are fenced by its lock,
//! and all that it knows is on the server, so any member can take over at any point.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{OptionFuture, try_join};
use futures_util::{StreamExt, TryStreamExt, stream};
use tracing::{debug, warn};
use zk_recipes_core::recipe::{HoldOptions, Instant, Session, now, run_again, sleep, unless};
use zk_recipes_core::{Error, ErrorKind, Hold, Node, Outcome, Result, Transaction, path};
use zk_recipes_lock::Mutex;

use crate::Shards;
use crate::layout::Presence;
use crate::offer::Offer;
use crate::plan::{Members, Plan, Plans, revise};

/// How many plans are read at a time.
const IN_FLIGHT: usize = 64;

/// Waits in line to be the planner, plans, and after any fault waits again.
pub(crate) async fn take_turns(shards: &Shards, id: &str) -> Result<Infallible> {
    let line = Mutex::new(&shards.client, shards.layout.planner())
        .with_identity(id)
        .for_recipe("lock-", HoldOptions::new("shard_planner"));
    let turn = |_| async {
        // Giving up the lock voids any write that is still on its way, so the next planner reads the truth.
        let guard = line.lock().await?;
        let planner = Planner { shards, hold: &guard, plans: Plans::new(), due: BTreeMap::new() };
        let Err(error) = guard.while_held(planner.run()).await.and_then(|ended| ended);
        debug!(path = shards.layout.root, "planning has ended: {error}");
        Err(match error.kind() {
            ErrorKind::HoldLost
            | ErrorKind::SessionLost
            | ErrorKind::OutcomeUnknown
            | ErrorKind::NoNode => run_again(error),
            _ => error,
        })
    };
    shards.client.on_live_session("plan", &shards.layout.root, turn).await
}

/// The members' offers by their ids, each with the czxid of the node that it was read from.
#[derive(Default)]
struct Offers(BTreeMap<String, (i64, Offer)>);

impl Offers {
    /// Reads the members' nodes that are called `names`. A member that changes its offer has two nodes for a
    /// moment, and the newer counts. If a node cannot be read, its member's last offer stands.
    async fn read(&mut self, session: &Session, shards: &Shards, names: Vec<String>) -> Result<()> {
        let read = |name: String| async move {
            let read = session.client().get(&path::join(&shards.layout.members(), &name)).await;
            Ok::<_, Error>((
                name,
                unless(ErrorKind::NotAuthorized, unless(ErrorKind::NoNode, read))?,
            ))
        };
        let mut reads = stream::iter(names).map(read).buffered(IN_FLIGHT);
        while let Some((name, node)) = reads.try_next().await? {
            let Some(member) = Presence::parse(&name) else { continue };
            let known = self.0.entry(member.id.to_owned()).or_default();
            if let Some(node) = node.flatten().filter(|node| node.stat.czxid > known.0) {
                *known = (node.stat.czxid, Offer::parse(&node.value, shards.count));
            }
        }
        Ok(())
    }

    /// The members whose nodes are called `names`. It forgets all others.
    fn of<'a>(&'a mut self, names: &'a BTreeSet<String>) -> Members<'a> {
        let present = names.iter().filter_map(|name| Presence::parse(name));
        let graces = BTreeMap::from_iter(present.map(|member| (member.id, member.grace)));
        self.0.retain(|id, _| graces.contains_key(id.as_str()));
        graces
            .into_iter()
            .filter_map(|(id, grace)| Some((id, (grace, &self.0.get(id)?.1))))
            .collect()
    }
}

struct Planner<'a> {
    shards: &'a Shards,
    hold: &'a Hold,
    /// What is on the server.
    plans: Plans,
    /// When the grace of each member that is away runs out.
    due: BTreeMap<String, Instant>,
}

impl Planner<'_> {
    async fn run(mut self) -> Result<Infallible> {
        let (Shards { client, layout, count, .. }, session) = (self.shards, self.hold.session());
        let folder = session.client().children(&layout.plans()).await;
        let mut unread =
            BTreeSet::from_iter(unless(ErrorKind::NoNode, folder)?.unwrap_or_default());
        let (members_path, mut names) = (layout.members(), BTreeSet::new());
        let mut offers = Offers::default();
        loop {
            let changed = session.wait_for_children(&members_path, |listed| {
                Some(BTreeSet::from_iter(listed.iter().cloned())).filter(|listed| *listed != names)
            });
            let next_due = self.due.values().min().map(|due| sleep(client, *due - now(client)));
            let listed = tokio::select! {
                biased;
                listed = changed => listed?,
                Some(()) = OptionFuture::from(next_due) => names.clone(),
            };
            // A member whose plan is deleted or spoilt makes a new node, so each new node's plan is read.
            let newcomers = listed.difference(&names).filter_map(|name| Presence::parse(name));
            unread.extend(newcomers.map(|member| member.id.to_owned()));
            let new_nodes = Vec::from_iter(listed.difference(&names).cloned());
            let plans = std::mem::take(&mut unread);
            try_join(offers.read(session, self.shards, new_nodes), self.read(plans)).await?;
            names = listed;

            let members = offers.of(&names);
            let time = now(client);
            let is_overdue = |id: &str| self.due.get(id).is_some_and(|due| *due <= time);
            let new = revise(*count, &self.plans, &members, is_overdue);
            self.write(&new).await?;
            self.due.retain(|id, _| new.get(id).is_some_and(|plan| plan.is_away));
            for (id, plan) in new.iter().filter(|(_, plan)| plan.is_away) {
                self.due.entry(id.clone()).or_insert(time + plan.grace);
            }
            self.plans = new;
        }
    }

    /// Reads the plans of `ids`, and what is left of the grace of those that an earlier planner saw go.
    async fn read(&mut self, ids: BTreeSet<String>) -> Result<()> {
        let reads = stream::iter(ids).map(|id| self.read_one(id)).buffered(IN_FLIGHT);
        let found: Vec<_> = reads.try_collect().await?;
        let mut server_time = None;
        for (id, Node { value: plan, stat }) in found {
            if plan.is_away && !self.due.contains_key(&id) {
                let time = match server_time {
                    Some(time) => time,
                    None => *server_time.insert(self.server_time().await?),
                };
                let spent = Duration::from_millis(time.saturating_sub(stat.mtime).max(0) as u64);
                let due = now(&self.shards.client) + plan.grace.saturating_sub(spent);
                self.due.insert(id.clone(), due);
            }
            self.plans.insert(id, plan);
        }
        Ok(())
    }

    /// Leaves a valid plan at the member's path. It is not made in the transaction that fills it,
    /// because ZooKeeper 3.4 cannot create a node in one.
    async fn read_one(&self, id: String) -> Result<(String, Node<Plan>)> {
        let (client, path) = (self.hold.session().client(), self.shards.layout.plan(&id));
        loop {
            let Some(Node { value, stat }) = unless(ErrorKind::NoNode, client.get(&path).await)?
            else {
                unless(ErrorKind::NodeExists, client.create(&path, "").with_parents().await)?;
                continue;
            };
            if let Some(value) = Plan::parse(&value, self.shards.count) {
                return Ok((id, Node { value, stat }));
            }
            warn!(path, "replacing a plan that cannot be read");
            self.hold.commit(Transaction::new().set(&path, "")).await?;
        }
    }

    /// The time on the clock that stamped the plans, which this machine's need not agree with.
    async fn server_time(&self) -> Result<i64> {
        let touch = Transaction::new().set(self.shards.layout.plans(), "");
        Ok(match self.hold.commit(touch).await?.first() {
            Some(Outcome::Set(stat)) => stat.mtime,
            _ => 0,
        })
    }

    /// Writes what differs, in one transaction if that fits in a request.
    async fn write(&self, new: &Plans) -> Result<()> {
        let gone = self.plans.keys().filter(|id| !new.contains_key(*id)).map(|id| (id, None));
        let changed = new.iter().filter(|(id, plan)| self.plans.get(*id) != Some(plan));
        let steps: Vec<_> = gone.chain(changed.map(|(id, plan)| (id, Some(plan)))).collect();
        let mut batches = vec![steps.as_slice()];
        while let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            let transaction = batch.iter().fold(Transaction::new(), |all, (id, plan)| {
                let path = self.shards.layout.plan(id);
                match plan {
                    Some(plan) => all.set(&path, plan.to_string()),
                    None => all.delete(&path),
                }
            });
            match self.hold.commit(transaction).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && batch.len() > 1 => {
                    let (first, second) = batch.split_at(batch.len() / 2);
                    batches.extend([second, first]);
                }
                written => drop(written?),
            }
        }
        Ok(())
    }
}
