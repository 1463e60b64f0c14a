//! The checks that every lock, permit, term, shard and delivery shares.
//!
//! An overlap can only begin with a grant. So at each grant, all earlier holders are asked whether they still
//! hold, frozen ones too, and the chaos test's checker judges the answers. A hold that outlasts its node is a
//! violation as well, whether or not a rival has come, and so is one whose node is deleted under it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use zk_recipes::{Hold, HoldState, LossReason, SessionId};
use zk_recipes_sim::Tree;
use zk_recipes_tests::history::{CAPACITY, Sighting, late_writes, violations};

use crate::run::Run;

/// Fenced writes are children of this node, and hold the name of their resource.
pub const LEDGER: &str = "/ledger";

/// What a hold entitles its holder to.
pub struct Claim {
    pub resource: String,
    /// How much of [`CAPACITY`] it takes.
    pub share: u32,
    pub token: Option<i64>,
}

#[derive(Default)]
pub struct Holds(Mutex<State>);

#[derive(Default)]
struct State {
    /// By resource: the holds that have not been seen to end.
    open: BTreeMap<String, Vec<Open>>,
    /// By resource: the last hold that had a token.
    last: BTreeMap<String, Sighting>,
    excused: Excused,
    count: u64,
}

/// What has been ended or deleted by hand. That skips the timeout that leases rely on, so a hold that rests
/// on any of these promises nothing.
#[derive(Default)]
struct Excused {
    sessions: Vec<SessionId>,
    nodes: Vec<String>,
}

struct Open {
    sighting: Sighting,
    session: SessionId,
    nodes: Vec<String>,
    state: Box<dyn Fn() -> HoldState + Send>,
}

impl Claim {
    pub fn exclusive(resource: impl Into<String>, hold: &Hold) -> Self {
        Self { resource: resource.into(), share: CAPACITY, token: Some(hold.fencing_token().get()) }
    }

    pub fn shared(resource: impl Into<String>, share: u32) -> Self {
        Self { resource: resource.into(), share, token: None }
    }
}

impl Holds {
    /// Records a grant, and checks it against the holds that still stand.
    pub fn grant<K: 'static>(
        &self,
        run: &Run,
        worker: &str,
        claim: &Claim,
        hold: &Hold<K>,
    ) -> Result<()> {
        let State { open, last, excused, count } = &mut *self.0.lock().unwrap();
        let (Claim { resource, share, token }, session) = (claim, hold.session().id());
        *count += 1;
        if !hold.is_held() {
            return Ok(());
        }
        // Many grants may fall in one millisecond, and the nanoseconds keep them in order.
        let from = run.sim.now() + Duration::from_nanos(*count * 2);
        let until = from + Duration::from_nanos(1);
        let (resource, worker) = (resource.clone(), worker.to_owned());
        let sighting = Sighting {
            resource,
            worker,
            share: *share,
            token: *token,
            from,
            until,
            is_lost: false,
        };
        let on_server = |node| hold.session().client().absolute(node).into_owned();
        let (nodes, hold) = (hold.nodes().map(on_server).collect(), hold.clone());
        let open = open.entry(claim.resource.clone()).or_default();
        forget_ended(open, excused)?;
        open.push(Open { sighting, session, nodes, state: Box::new(move || hold.state()) });
        open.iter_mut().for_each(|hold| hold.sighting.until = until);

        let trusted = || open.iter().filter(|hold| !excused.covers(hold.session, &hold.nodes));
        let mut recent: Vec<_> = trusted().map(|hold| hold.sighting.clone()).collect();
        let Some(new) = recent.last().filter(|new| new.from == from).cloned() else {
            return Ok(());
        };
        let ended = last.get(&claim.resource).filter(|last| last.from < recent[0].from);
        recent.splice(..0, ended.cloned());
        if let Some(found) = violations(&recent).pop() {
            bail!(found);
        }
        if token.is_some() {
            last.insert(claim.resource.clone(), new);
        }
        trusted().try_for_each(|hold| hold.check_nodes(&run.sim.tree()))
    }

    /// Checks that whoever believes that it holds has its nodes.
    pub fn check(&self, tree: &Tree) -> Result<()> {
        let State { open, excused, .. } = &mut *self.0.lock().unwrap();
        open.values_mut().try_for_each(|holds| forget_ended(holds, excused))?;
        open.retain(|_, holds| !holds.is_empty());
        let mut trusted =
            open.values().flatten().filter(|it| !excused.covers(it.session, &it.nodes));
        trusted.try_for_each(|hold| hold.check_nodes(tree))
    }

    pub fn excuse_session(&self, session: SessionId) {
        self.0.lock().unwrap().excused.sessions.push(session);
    }

    pub fn excuse_node(&self, path: &str) {
        self.0.lock().unwrap().excused.nodes.push(path.to_owned());
    }

    /// Whether a hold stands, and nothing that it rests on has been ended by hand.
    pub fn can_trust<K>(&self, hold: &Hold<K>) -> bool {
        let nodes: Vec<_> = hold.nodes().map(str::to_owned).collect();
        hold.is_held() && !self.0.lock().unwrap().excused.covers(hold.session().id(), &nodes)
    }

    /// The workers that hold `resource` now.
    pub fn holders(&self, resource: &str) -> Vec<String> {
        let state = self.0.lock().unwrap();
        let held = state.open.get(resource).into_iter().flatten().filter(|hold| hold.is_held());
        held.map(|hold| hold.sighting.worker.clone()).collect()
    }

    pub fn last_token(&self, resource: &str) -> Option<i64> {
        self.0.lock().unwrap().last.get(resource)?.token
    }

    pub fn count(&self) -> u64 {
        self.0.lock().unwrap().count
    }
}

impl Excused {
    fn covers(&self, session: SessionId, nodes: &[String]) -> bool {
        self.sessions.contains(&session) || nodes.iter().any(|node| self.nodes.contains(node))
    }
}

fn forget_ended(holds: &mut Vec<Open>, excused: &Excused) -> Result<()> {
    for Open { sighting, session, nodes, state } in holds.extract_if(.., |hold| !hold.is_held()) {
        let is_deleted = state() == HoldState::Lost(LossReason::NodeDeleted);
        ensure!(
            !is_deleted || excused.covers(session, &nodes),
            "someone deleted {nodes:?} under {}",
            sighting.worker
        );
    }
    Ok(())
}

impl Open {
    fn is_held(&self) -> bool {
        !matches!((self.state)(), HoldState::Lost(_))
    }
    fn check_nodes(&self, tree: &Tree) -> Result<()> {
        let Sighting { worker, resource, .. } = &self.sighting;
        for path in &self.nodes {
            let owner = tree.get(path).map(|node| SessionId::from(node.stat.ephemeral_owner));
            ensure!(owner == Some(self.session), "{worker} holds {resource}, but {path} has gone");
        }
        Ok(())
    }
}

/// Checks that no fenced write landed after a later holder's.
pub fn check_ledger(tree: &Tree) -> Result<()> {
    let mut ledgers = BTreeMap::<_, Vec<_>>::new();
    for name in tree.children(LEDGER) {
        let resource = tree.get(&format!("{LEDGER}/{name}")).map(|node| node.value);
        ledgers.entry(resource.unwrap_or_default()).or_default().push(name);
    }
    for (resource, ledger) in ledgers {
        let late = late_writes(ledger);
        ensure!(late.is_empty(), "the fenced writes of {resource:?} are out of order: {late:?}");
    }
    Ok(())
}
