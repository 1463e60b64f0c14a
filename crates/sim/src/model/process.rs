//! What the model knows of a process: whether it runs, what it has sent, and which of its requests or
//! replies are to be lost.

use zk_recipes_core::transport::{Request, Write};

use super::{Address, World};

pub(crate) type ProcessId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Running,
    Frozen,
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Request,
    Reply,
}

/// A kind of request, for [`Process::lose_reply`](crate::Process::lose_reply) and
/// [`lose_request`](crate::Process::lose_request).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// Any request, the client's own heartbeats too.
    Any,
    /// A read of data, a stat, children or an ACL, or the adding of a watch.
    Read,
    /// A create, alone or in a transaction.
    Create,
    /// A write of a node's data, alone or in a transaction.
    Set,
    /// A delete, alone or in a transaction.
    Delete,
    /// A transaction that does more than check.
    Transaction,
}

impl Op {
    fn matches(self, request: &Request) -> bool {
        let has = |is_wanted: fn(&Write) -> bool| request.writes().iter().any(is_wanted);
        match self {
            Self::Any => true,
            Self::Read => !needs_quorum(request) && !matches!(request, Request::Sync),
            Self::Create => has(|write| matches!(write, Write::Create { .. })),
            Self::Set => has(|write| matches!(write, Write::Set { .. })),
            Self::Delete => has(|write| matches!(write, Write::Delete { .. })),
            Self::Transaction => {
                matches!(request, Request::Multi(_))
                    && has(|write| !matches!(write, Write::Check { .. }))
            }
        }
    }
}

pub(super) fn needs_quorum(request: &Request) -> bool {
    matches!(
        request,
        Request::Write(_) | Request::Multi(_) | Request::SetAcl(..) | Request::CloseSession
    )
}

/// What a [`Process`](crate::Process) has sent and received. Pings and handshakes count only as bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The connections that it has tried to open.
    pub connections: u64,
    /// Its requests, with the removals of watches.
    pub requests: u64,
    /// Those of them that need the quorum.
    pub writes: u64,
    /// The watch events that have reached it.
    pub events: u64,
    /// About how many bytes it has sent.
    pub bytes_sent: u64,
    /// About how many bytes have reached it.
    pub bytes_received: u64,
}

pub(super) struct ProcessState {
    pub(super) name: String,
    pub(super) life: Life,
    pub(super) clock_rate: f64,
    pub(super) traffic: Traffic,
    pub(super) losses: Vec<(Op, Loss)>,
}

impl ProcessState {
    pub(super) fn take_loss(&mut self, request: &Request) -> Option<Loss> {
        let index = self.losses.iter().position(|(op, _)| op.matches(request))?;
        Some(self.losses.remove(index).1)
    }
}

impl World {
    pub(crate) fn add_process(&mut self, name: String) -> ProcessId {
        let (life, traffic) = (Life::Running, Traffic::default());
        self.processes.push(ProcessState {
            name,
            life,
            clock_rate: 1.0,
            traffic,
            losses: Vec::new(),
        });
        self.processes.len() - 1
    }

    /// Says whether that changed anything.
    pub(crate) fn set_life(&mut self, id: ProcessId, life: Life) -> bool {
        if [life, Life::Killed].contains(&self.processes[id].life) {
            return false;
        }
        trace!(self, "fault: {} is {life:?}", self.processes[id].name);
        self.processes[id].life = life;
        let own = self.connections.iter().filter(|(_, connection)| connection.process == id);
        for socket in own.map(|(socket, _)| *socket).collect::<Vec<_>>() {
            match life {
                Life::Running => self.thaw_connection(socket),
                Life::Frozen => {}
                Life::Killed => self.kill_connection(socket),
            }
        }
        true
    }

    pub(crate) fn set_clock_rate(&mut self, id: ProcessId, rate: f64) {
        trace!(self, "fault: the clock of {} runs at {rate}", self.processes[id].name);
        self.processes[id].clock_rate = rate;
    }

    pub(crate) fn plan_loss(&mut self, id: ProcessId, op: Op, loss: Loss) {
        trace!(self, "fault: {} will lose a {loss:?} of {op:?}", self.processes[id].name);
        self.processes[id].losses.push((op, loss));
    }

    pub(crate) fn traffic(&self, id: ProcessId) -> Traffic {
        self.processes[id].traffic
    }

    pub(crate) fn sessions_of(&self, id: ProcessId) -> Vec<i64> {
        let sessions = self.committed.tree.data.sessions.iter();
        sessions.filter(|(_, session)| session.process == id).map(|(id, _)| *id).collect()
    }

    /// Why a process may have failed to connect to a server.
    pub(crate) fn diagnose(&self, id: ProcessId, server: usize) -> &'static str {
        let (process, address) = (Address::Process(id), Address::Server(server));
        let (there, back) =
            (self.network.route(process, address), self.network.route(address, process));
        if self.processes[id].life == Life::Killed {
            "this process has been killed"
        } else if there.is_cut {
            "the link is cut"
        } else if there.is_stalled || back.is_stalled || self.servers[server].is_frozen {
            "no answer"
        } else if self.servers[server].is_down() {
            "the server is down"
        } else {
            "accepts connections but opens no session; it may lack a quorum"
        }
    }
}
