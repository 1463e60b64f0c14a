//! What the test has asked of a proxy, shared with its threads.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::Duration;

use super::connection::Connection;
use super::lane::Lane;
use super::{Direction, Op};
use crate::lock;

#[derive(Debug, Default)]
pub(super) struct Faults {
    state: Mutex<State>,
    gate_moved: Condvar,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) gate: Gate,
    pub(super) delay: Duration,
    pub(super) lanes: [Lane; 2],
    pub(super) redirect: Option<SocketAddr>,
    pub(super) trap: Option<Trap>,
    pub(super) swap_session: bool,
    pub(super) never_resume: bool,
    pub(super) requests: HashMap<Op, u64>,
    pub(super) sessions: BTreeSet<i64>,
    pub(super) opened: u64,
    connections: Vec<Weak<Connection>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Gate {
    #[default]
    Open,
    Cut,
    Gone,
}

#[derive(Debug)]
pub(super) struct Trap {
    pub(super) op: Option<Op>,
    pub(super) skip: usize,
    pub(super) loss: Loss,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Loss {
    Request,
    Reply,
}

impl State {
    pub(super) fn lane(&mut self, direction: Direction) -> &mut Lane {
        &mut self.lanes[direction as usize]
    }
}

impl Faults {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Moves the gate, which also ends any hold.
    pub(super) fn set_gate(&self, gate: Gate) {
        let mut state = self.state();
        state.gate = gate;
        state.lanes.iter_mut().for_each(|lane| lane.is_held = false);
        self.gate_moved.notify_all();
    }

    pub(super) fn set_held(&self, direction: Direction, is_held: bool) {
        self.state().lane(direction).is_held = is_held;
        self.gate_moved.notify_all();
    }

    /// Waits out a hold, and says whether traffic may pass.
    pub(super) fn pass(&self, direction: Direction) -> bool {
        let state = self.gate_moved.wait_while(self.state(), |state| state.lane(direction).is_held);
        state.is_ok_and(|state| state.gate == Gate::Open)
    }

    pub(super) fn connections(&self) -> Vec<Arc<Connection>> {
        self.state().connections.iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn register(&self, connection: &Arc<Connection>) {
        let mut state = self.state();
        state.opened += 1;
        state.connections.retain(|known| known.strong_count() > 0);
        state.connections.push(Arc::downgrade(connection));
    }

    /// Counts a request, and springs the trap if it is the one to lose.
    pub(super) fn on_request(&self, op: Op) -> Option<Loss> {
        let mut state = self.state();
        *state.requests.entry(op).or_default() += 1;
        let trap = state.trap.as_mut().filter(|trap| trap.op.is_none_or(|wanted| wanted == op))?;
        if trap.skip > 0 {
            trap.skip -= 1;
            return None;
        }
        state.trap.take().map(|trap| trap.loss)
    }
}
