//! What can go wrong, and the schedule by which it does.
//!
//! Each run uses only some kinds of fault. With all of them at once, sessions would expire so often that they
//! would sweep away the orphaned node or the lost watch of a milder fault.

mod staged;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use zk_recipes_sim::{Link, Op, Server};

use crate::run::{Run, moment, one_in, pick};
use crate::scenarios::Scenario;
use crate::worker::Machine;

#[derive(Clone, Copy)]
enum Kind {
    ClientLink,
    ServerLink,
    LostMessage,
    DroppedFuture,
    FrozenWorker,
    EndedWorker,
    ClockDrift,
    ForcedExpiry,
    DeletedNode,
    ServerDown,
    Outage,
    DeposedLeader,
    Partition,
    Throttling,
    LastGasp,
    NearExpiry,
    Detour,
}

/// Those that come more than once are the more likely.
const KINDS: [Kind; 23] = {
    use Kind::*;
    [
        ClientLink,
        ClientLink,
        ClientLink,
        ServerLink,
        ServerLink,
        LostMessage,
        LostMessage,
        LostMessage,
        DroppedFuture,
        DroppedFuture,
        FrozenWorker,
        EndedWorker,
        ClockDrift,
        ForcedExpiry,
        DeletedNode,
        ServerDown,
        Outage,
        DeposedLeader,
        Partition,
        Throttling,
        LastGasp,
        NearExpiry,
        Detour,
    ]
};

/// What ends a fault.
enum Repair {
    Heal(Link),
    HealAll(Vec<Link>),
    /// A link that is stalled one way may deliver its backlog, and stall the answers to it.
    HealOrTurn(Link),
    Thaw(Arc<Machine>),
    Reboot(Arc<Machine>),
    ThawServer(Server),
    StopThrottling(Server),
    Restart(Vec<Server>),
}

/// The workers of a run, and the faults that are in force.
pub struct Faults {
    pub machines: Vec<Arc<Machine>>,
    pub count: u64,
    run: Arc<Run>,
    scenarios: Vec<Arc<dyn Scenario>>,
    /// Each with the name of its fault.
    repairs: Vec<(String, Repair)>,
}

impl Faults {
    pub fn new(run: &Arc<Run>, scenarios: &[Arc<dyn Scenario>]) -> Self {
        let (run, scenarios) = (Arc::clone(run), scenarios.to_vec());
        Self { machines: Vec::new(), count: 0, run, scenarios, repairs: Vec::new() }
    }

    pub fn boot_workers(&mut self) {
        let boot = |index| Machine::boot(&self.run, &format!("w{index}"), &self.scenarios);
        self.machines = (0..self.run.settings.workers).map(boot).collect();
    }

    /// Strikes in bursts this many times, and then mends everything.
    pub async fn rage(&mut self, bursts: u32) {
        let mut kinds: Vec<_> = KINDS.into_iter().filter(|_| one_in(2)).collect();
        kinds.push(pick(KINDS));
        let long_waits = pick([2, 4, 16]);
        for _ in 0..bursts {
            self.run.bell.notify_waiters();
            for _ in 0..fastrand::u8(1..=4) {
                sleep(moment()).await;
                if self.run.settings.has_faults {
                    self.strike(pick(&kinds)).await;
                }
            }
            while !self.repairs.is_empty() || one_in(4) {
                let sessions = if one_in(long_waits) { 2.0 } else { pick([0.003, 0.1]) };
                sleep(self.run.up_to(sessions)).await;
                if one_in(3) {
                    self.run.bell.notify_waiters();
                    sleep(moment()).await;
                }
                self.mend(|| !one_in(3));
                if one_in(4) {
                    break;
                }
            }
            sleep(self.run.up_to(pick([0.003, 0.1]))).await;
        }
        while !self.repairs.is_empty() {
            self.mend(|| true);
        }
        self.run.sim.heal();
        self.machines.iter().for_each(|machine| machine.drop_step_after(0));
    }

    async fn strike(&mut self, kind: &Kind) {
        let (machine, servers) = (Arc::clone(pick(&self.machines)), self.run.sim.servers());
        let server = machine.server(&self.run).filter(|_| !one_in(3));
        let (worker, server) = (machine.name(), server.unwrap_or_else(|| pick(&servers).clone()));
        let (process, sim) = (&machine.process, &self.run.sim);
        let (name, repair) = match kind {
            Kind::ClientLink if one_in(2) => self.break_link(process.link(), worker, "the servers"),
            Kind::ClientLink => self.break_link(sim.link(process, &server), worker, &server.host()),
            Kind::ServerLink if servers.len() > 1 => {
                let one = sim.leader().filter(|_| !one_in(4)).unwrap_or(server);
                let other = pick(servers.iter().filter(|it| **it != one).collect::<Vec<_>>());
                if one_in(3) {
                    self.break_link(pick([&one, other]).peer_link(), "a server", "the others")
                } else {
                    self.break_link(sim.link(&one, other), &one.host(), &other.host())
                }
            }
            Kind::LostMessage => {
                let op =
                    pick([Op::Any, Op::Read, Op::Create, Op::Set, Op::Delete, Op::Transaction]);
                let is_request = one_in(3);
                if is_request {
                    process.lose_request(op)
                } else {
                    process.lose_reply(op)
                };
                let lost = if is_request { "request" } else { "reply" };
                (format!("{worker} is to lose a {lost} of kind {op:?}"), None)
            }
            Kind::DroppedFuture if one_in(3) => {
                machine.drop_steps();
                (format!("{worker} is to drop all its steps"), None)
            }
            Kind::DroppedFuture => {
                machine.drop_step_after(fastrand::u32(1..10));
                (format!("{worker} is to drop a step"), None)
            }
            Kind::FrozenWorker => {
                process.freeze();
                (format!("{worker} freezes"), Some(Repair::Thaw(Arc::clone(&machine))))
            }
            Kind::EndedWorker if one_in(3) => {
                machine.close();
                (format!("{worker} closes its client"), Some(Repair::Reboot(Arc::clone(&machine))))
            }
            Kind::EndedWorker => {
                process.kill();
                (format!("{worker} is killed"), Some(Repair::Reboot(Arc::clone(&machine))))
            }
            // A lease allows for a clock that is a twentieth slow.
            Kind::ClockDrift => {
                let rate = pick([0.951, 0.98, 1.02, 1.2]);
                process.set_clock_rate(rate);
                (format!("the clock of {worker} runs at {rate}"), None)
            }
            Kind::ForcedExpiry => {
                let Some(session) = fastrand::choice(process.sessions()) else { return };
                self.run.holds.excuse_session(session);
                sim.expire_session(session);
                (format!("session {session} of {worker} is ended by hand"), None)
            }
            Kind::DeletedNode => {
                let Some(path) = self.delete_node() else { return };
                (format!("{path} is deleted by hand"), None)
            }
            Kind::ServerDown if one_in(2) => {
                server.freeze();
                (format!("{server:?} freezes"), Some(Repair::ThawServer(server)))
            }
            Kind::ServerDown | Kind::ServerLink => {
                server.crash();
                (format!("{server:?} crashes"), Some(Repair::Restart(vec![server])))
            }
            Kind::Outage => {
                servers.iter().for_each(Server::crash);
                ("all servers crash".into(), Some(Repair::Restart(servers)))
            }
            Kind::Partition => self.partition(&machine, server),
            Kind::Throttling => {
                let share = pick([0.05, 0.3, 1.0]);
                server.throttle(share);
                (format!("{server:?} throttles {share}"), Some(Repair::StopThrottling(server)))
            }
            Kind::NearExpiry => return self.near_expiry(&machine).await,
            Kind::Detour => return self.detour(&machine).await,
            Kind::LastGasp => return self.last_gasp(&machine).await,
            Kind::DeposedLeader => {
                let Some(leader) = sim.depose_leader().filter(|_| servers.len() > 1) else {
                    return;
                };
                (format!("{leader:?} is deposed"), Some(Repair::Heal(leader.peer_link())))
            }
        };
        self.record(name, repair);
    }

    /// Cuts a worker and one server off from all other servers. The two still hear each other.
    fn partition(&self, machine: &Machine, own: Server) -> (String, Option<Repair>) {
        let sim = &self.run.sim;
        let others = sim.servers().into_iter().filter(|server| *server != own);
        let mut links: Vec<_> = others.map(|other| sim.link(&machine.process, &other)).collect();
        links.push(own.peer_link());
        links.iter().for_each(Link::silence);
        (format!("{} and {own:?} are cut off", machine.name()), Some(Repair::HealAll(links)))
    }

    /// Deletes an ephemeral node whose name is unique, so that a late delete cannot hit its successor.
    fn delete_node(&self) -> Option<String> {
        let (tree, operator) = (self.run.sim.tree(), self.run.sim.process("operator"));
        // Two callers inside the mutex of Curator's semaphore wait for each other, even if both are Java's.
        let is_gate = |path: &str| self.run.settings.has_java && path.contains("/locks/");
        let paths: Vec<_> =
            tree.paths().filter(|path| path.contains("/_c_") && !is_gate(path)).collect();
        let path = fastrand::choice(paths)?.to_owned();
        self.run.holds.excuse_node(&path);
        let (builder, target) = (operator.builder(), path.clone());
        let builder = builder.session_timeout(self.run.settings.session_timeout);
        operator.spawn(async move { builder.connect().await?.delete(&target).await });
        Some(path)
    }

    fn break_link(&self, link: Link, from: &str, to: &str) -> (String, Option<Repair>) {
        let fault = match fastrand::u8(..10) {
            0 => {
                link.cut();
                "is cut".into()
            }
            1 => {
                link.reset();
                return (format!("the link from {from} to {to} is reset"), None);
            }
            2 | 3 => {
                link.silence();
                "is silent".into()
            }
            4 | 5 => {
                let delay = self.run.up_to(pick([0.005, 0.05, 0.3])) + Duration::from_millis(1);
                link.delay(delay);
                format!("takes {} ms", delay.as_millis())
            }
            6 => {
                let rate = pick([1_000, 30_000]);
                link.limit_bandwidth(rate);
                format!("carries {rate} B/s")
            }
            _ => {
                let (link, from, to) = pick([(link.reversed(), to, from), (link, from, to)]);
                link.stall();
                let name = format!("the link from {from} to {to} stalls one way");
                return (name, Some(Repair::HealOrTurn(link)));
            }
        };
        (format!("the link from {from} to {to} {fault}"), Some(Repair::Heal(link)))
    }

    fn record(&mut self, name: String, repair: Option<Repair>) {
        self.count += 1;
        self.run.note(format_args!("fault: {name}"));
        self.repairs.extend(repair.map(|repair| (name, repair)));
    }

    fn mend(&mut self, is_due: impl Fn() -> bool) {
        let due: Vec<_> = self.repairs.extract_if(.., |_| is_due()).collect();
        for (name, repair) in due {
            match repair {
                Repair::HealOrTurn(link) if one_in(2) => {
                    link.reversed().stall();
                    link.release();
                    self.record(format!("{name}: now the other way"), Some(Repair::Heal(link)));
                    continue;
                }
                Repair::Heal(link) | Repair::HealOrTurn(link) => link.heal(),
                Repair::HealAll(links) => links.iter().for_each(Link::heal),
                Repair::Thaw(machine) => machine.process.thaw(),
                Repair::Reboot(old) => {
                    old.process.kill();
                    for machine in self.machines.iter_mut().filter(|it| Arc::ptr_eq(it, &old)) {
                        *machine = Machine::boot(&self.run, old.name(), &self.scenarios);
                    }
                }
                Repair::ThawServer(server) => server.thaw(),
                Repair::StopThrottling(server) => server.throttle(0.0),
                Repair::Restart(servers) => servers.iter().for_each(Server::restart),
            }
            self.run.note(format_args!("over: {name}"));
        }
    }
}
