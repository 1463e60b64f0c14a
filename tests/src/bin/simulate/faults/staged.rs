//! Faults that take several steps at the right moments, which chance alone seldom brings about.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Faults, Repair};
use crate::run::{moment, one_in, pick};
use crate::worker::Machine;

impl Faults {
    /// The hardest case for a lease. The leader has heard nothing of a worker
    /// for most of its session when a few of its writes get through. Its server is then cut off
    /// before it has reported them.
    pub(super) async fn last_gasp(&mut self, machine: &Machine) {
        let (run, timeout) = (Arc::clone(&self.run), self.run.settings.session_timeout);
        self.mend(|| true);
        sleep(timeout / 8).await;
        let Some(own) = machine.server(&run) else { return };
        let (replies, reports) = (machine.process.link().reversed(), own.peer_link());
        // A client that soon wakes to a reply keeps its connection. A new one would renew the session.
        replies.stall();
        sleep(timeout / 7).await;
        machine.process.freeze();
        replies.release();
        reports.reversed().stall();
        self.record(format!("{} freezes, and {own:?} hears no pings", machine.name()), None);
        sleep(timeout * 3 / 10 + run.up_to(0.15)).await;
        run.bell.notify_waiters();
        machine.process.thaw();
        run.note(format_args!("over: {} freezes", machine.name()));
        sleep(timeout / 8 + run.up_to(0.1)).await;
        run.bell.notify_waiters();
        sleep(moment() * 2).await;
        reports.stall();
        reports.reversed().release();
        sleep(moment()).await;
        let (name, repair) = self.partition(machine, own);
        self.record(name, repair);
        sleep(timeout / 2).await;
    }

    /// A worker wakes at about the time that the leader picks its session for expiry, and is then cut off.
    pub(super) async fn near_expiry(&mut self, machine: &Machine) {
        let run = Arc::clone(&self.run);
        self.mend(|| true);
        machine.process.freeze();
        self.record(format!("{} freezes for its session", machine.name()), None);
        let lateness = (run.settings.tick * 3 / 2).mul_f64(fastrand::f64());
        sleep(run.settings.session_timeout + lateness).await;
        machine.process.thaw();
        run.note(format_args!("over: {} freezes", machine.name()));
        for _ in 0..4 {
            run.bell.notify_waiters();
            sleep(moment() * 3).await;
        }
        machine.process.link().silence();
        let repair = Repair::Heal(machine.process.link());
        self.record(format!("{} is cut off", machine.name()), Some(repair));
        sleep(run.settings.session_timeout / 4).await;
    }

    /// A worker's requests are held up on one way to the leader, and arrive after it has carried on by
    /// another, or after it has closed its client.
    pub(super) async fn detour(&mut self, machine: &Arc<Machine>) {
        let run = Arc::clone(&self.run);
        self.mend(|| true);
        let Some(own) = machine.server(&run) else { return };
        let (name, direct) = (machine.name(), run.sim.link(&machine.process, &own));
        run.bell.notify_waiters();
        sleep(moment()).await;
        let held_up = if one_in(2) { own.peer_link() } else { direct.clone() };
        held_up.stall();
        self.record(format!("the requests of {name} are held up around {own:?}"), None);
        run.bell.notify_waiters();
        sleep(moment() * 2).await;
        run.bell.notify_waiters();
        if one_in(2) {
            machine.process.link().limit_bandwidth(pick([3_000, 30_000]));
            direct.limit_bandwidth(u64::MAX);
        }
        let step = run.settings.session_timeout / 100;
        for _ in 0..60 {
            if machine.server(&run).as_ref() != Some(&own) {
                break;
            }
            sleep(step).await;
        }
        if one_in(2) {
            sleep(step).await;
            machine.close();
            let repair = Repair::Reboot(Arc::clone(machine));
            self.record(format!("{name} closes its client"), Some(repair));
            sleep(step).await;
            run.bell.notify_waiters();
        }
        sleep(Duration::from_millis(fastrand::u64(..60))).await;
        held_up.heal();
        run.note(format_args!("over: the requests of {name} are held up"));
        sleep(moment()).await;
        machine.process.link().heal();
    }
}
