//! Drives the real [`Proof`], [`Lease`] and [`Schedule`] against a model of a client, the servers
//! between it and the leader, and the leader. Links keep their order and stall at random, each
//! direction by itself, and so does the client. Its server loses some notes, and the leader is slow to close
//! a session that it has picked.

use std::collections::BTreeMap;
use std::time::Duration;

use super::lease::{Handshake, Lease, Proof, Reach, Schedule, first_lease};
use crate::transport::Instant;

/// All times are in milliseconds.
const TICK: u64 = 2_000;
const RUNS: u64 = 4_000;

#[derive(Clone, Copy)]
enum Message {
    Request(Exchange),
    Reply(Exchange),
    Ping,
    /// The answer to a ping, if the client has been active since the last.
    Report,
}

#[derive(Clone, Copy)]
struct Exchange {
    reach: Reach,
    sent: u64,
    /// When its heartbeat started and was synced, if it is part of one.
    heartbeat: Option<(u64, u64)>,
}

enum Event {
    /// Place 0 is the client, and the last is the leader.
    Arrive(usize, Message),
    PingFrom(usize),
    Heartbeat,
    Call,
}

/// One direction of a link, or the client's process.
#[derive(Default)]
struct Stalls {
    spans: Vec<(u64, u64)>,
    last: u64,
}

impl Stalls {
    fn random(random: &mut fastrand::Rng, timeout: u64) -> Self {
        let mut span = |_| {
            let (start, longest) = (random.u64(..4 * timeout), timeout >> random.u8(..4));
            (start, start + if random.u8(..8) == 0 { 9 * timeout } else { random.u64(..longest) })
        };
        let mut spans: Vec<_> = (0..2).map(&mut span).collect();
        spans.retain(|_| random.bool());
        spans.sort_unstable();
        Self { spans, last: 0 }
    }

    /// When something that is ready at `time` gets through.
    fn pass(&mut self, time: u64) -> u64 {
        let after = |time, &(start, end)| if (start..end).contains(&time) { end } else { time };
        self.last = self.spans.iter().fold(time.max(self.last), after);
        self.last
    }
}

#[derive(Clone, Copy)]
struct Setup {
    ticks: u64,
    /// The servers between the client and the leader.
    hops: usize,
    /// How many of them the client allows for.
    assumed_hops: usize,
    /// The latency of the client's own link, each way.
    latency: u64,
    has_faults: bool,
}

#[derive(Default)]
struct Findings {
    expiries: u64,
    /// Runs in which the lease outlasted the session.
    overlaps: u64,
    /// The same for the rule "T/2 after the last acknowledged write was sent".
    overlaps_by_last_write: u64,
    /// The least that was ever left of the lease, as a share of T.
    least_left: f64,
    most_writes_in_a_timeout: usize,
}

struct Run {
    setup: Setup,
    events: BTreeMap<(u64, usize), Event>,
    scheduled: usize,
    /// For each link: towards the leader, and towards the client.
    links: Vec<[Stalls; 2]>,
}

fn at(millis: u64) -> Instant {
    Instant::from_start(Duration::from_millis(millis))
}

fn millis(instant: Instant) -> u64 {
    (instant - at(0)).as_micros().div_ceil(1000) as u64
}

impl Run {
    fn schedule(&mut self, time: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    fn send(&mut self, now: u64, from: usize, to: usize, message: Message) {
        let link = from.min(to);
        let latency = if link == 0 { self.setup.latency } else { 1 };
        let arrival = self.links[link][usize::from(to < from)].pass(now + latency);
        self.schedule(arrival, Event::Arrive(to, message));
    }

    fn request(&mut self, now: u64, reach: Reach, heartbeat: Option<(u64, u64)>) {
        self.send(now, 0, 1, Message::Request(Exchange { reach, sent: now, heartbeat }));
    }
}

fn run(setup: Setup, seed: u64, findings: &mut Findings) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (timeout, leader) = (setup.ticks * TICK, setup.hops + 1);
    let length = Duration::from_millis(timeout);
    let mut stalls =
        || if setup.has_faults { Stalls::random(&mut random, timeout) } else { Stalls::default() };
    let links = (0..leader).map(|_| [stalls(), stalls()]).collect();
    let mut process = stalls();
    let mut run = Run { setup, events: BTreeMap::new(), scheduled: 0, links };
    (2..=leader).for_each(|place| run.schedule(random.u64(..TICK / 2), Event::PingFrom(place)));
    let calls = if setup.has_faults { random.usize(..30) } else { 0 };
    (0..calls).for_each(|_| run.schedule(random.u64(..5 * timeout), Event::Call));

    // The handshake reached the leader at time 0. A real leader rounds an expiry up to its next tick,
    // which may add nothing, so this one does not.
    let (mut expiry, mut is_noted) = (timeout, vec![false; leader]);
    let closing_time = if random.bool() { random.u64(..timeout / 4) } else { 0 };
    let (loses_notes, mut was_lost) = (random.bool(), false);
    let handshake = Handshake { sent: at(0), answered: at(0), lease: first_lease(length, at(0)) };
    let (mut proof, mut lease) =
        (Proof::new(length, setup.assumed_hops, handshake), Lease::default());
    let mut schedule = Schedule::new(length, setup.assumed_hops, at(0));
    let (mut promised, mut by_last_write, mut writes) = (0_u64, 0, Vec::new());
    run.request(0, Reach::Quorum, None);
    run.schedule(millis(schedule.due()), Event::Heartbeat);

    while let Some(((now, _), event)) = run.events.pop_first() {
        if now > 7 * timeout {
            break;
        }
        let is_for_client = matches!(event, Event::Arrive(0, _) | Event::Heartbeat | Event::Call);
        if is_for_client && process.pass(now) > now {
            run.schedule(process.last, event);
            continue;
        }
        match event {
            Event::Heartbeat => {
                run.request(now, Reach::Leader, None);
                run.request(now, Reach::Leader, Some((now, now)));
            }
            Event::Call => {
                run.request(
                    now,
                    [Reach::Server, Reach::Leader, Reach::Quorum][random.usize(..3)],
                    None,
                );
            }
            Event::PingFrom(place) => {
                run.send(now, place, place - 1, Message::Ping);
                run.schedule(now + TICK / 2 + random.u64(..20), Event::PingFrom(place));
            }
            Event::Arrive(place, Message::Ping) => {
                if std::mem::take(&mut is_noted[place]) {
                    run.send(now, place, place + 1, Message::Report);
                }
            }
            Event::Arrive(place, Message::Report) if place < leader => is_noted[place] = true,
            Event::Arrive(_, Message::Report) if now < expiry => expiry = now + timeout,
            Event::Arrive(_, Message::Report) => {}
            Event::Arrive(place, Message::Request(exchange)) => {
                if place == 1 {
                    was_lost = loses_notes && !was_lost && random.bool();
                    is_noted[1] |= !was_lost;
                }
                if place < leader && exchange.reach > Reach::Server {
                    run.send(now, place, place + 1, Message::Request(exchange));
                // The leader checks a write against its session, which does not extend the session.
                } else if exchange.reach < Reach::Quorum || now < expiry + closing_time {
                    run.send(now, place, place - 1, Message::Reply(exchange));
                }
            }
            Event::Arrive(place @ 1.., reply) => run.send(now, place, place - 1, reply),
            Event::Arrive(_, Message::Reply(Exchange { reach, sent, heartbeat })) => {
                if let Some(until) = proof.record(reach, at(sent), at(now)) {
                    if promised > 0 {
                        let left = promised.saturating_sub(now) as f64 / timeout as f64;
                        findings.least_left = findings.least_left.min(left);
                    }
                    lease.extend(at(now), until);
                    let epoch = lease.fresh_epoch(at(0), Duration::ZERO).unwrap();
                    promised = millis(at(0) + lease.remaining(epoch, at(0)));
                }
                if reach == Reach::Quorum {
                    by_last_write = sent + timeout / 2;
                    writes.push(sent);
                }
                match heartbeat {
                    Some((started, _)) if reach == Reach::Leader => {
                        run.request(now, Reach::Quorum, Some((started, now)));
                    }
                    Some((started, synced)) => {
                        schedule.record(at(started), at(synced), at(now));
                        run.schedule(millis(schedule.due()).max(now), Event::Heartbeat);
                    }
                    None => {}
                }
            }
        }
    }
    findings.expiries += u64::from(expiry < 7 * timeout);
    findings.overlaps += u64::from(promised > expiry + closing_time);
    findings.overlaps_by_last_write += u64::from(by_last_write > expiry + closing_time);
    let within =
        |first: &u64| writes.iter().filter(|sent| (*first..first + timeout).contains(sent)).count();
    let most = writes.iter().map(within).max().unwrap_or(0);
    findings.most_writes_in_a_timeout = findings.most_writes_in_a_timeout.max(most);
}

fn runs(setup: Setup) -> Findings {
    let mut findings = Findings { least_left: 1.0, ..Findings::default() };
    (0..if setup.has_faults { RUNS } else { 5 }).for_each(|seed| run(setup, seed, &mut findings));
    findings
}

const FAULTY: Setup = Setup { ticks: 2, hops: 1, assumed_hops: 1, latency: 1, has_faults: true };

#[test]
fn the_lease_never_outlasts_the_session_where_the_last_write_would() {
    for (ticks, hops) in [(2, 1), (3, 1), (5, 1), (2, 2), (5, 2)] {
        let findings = runs(Setup { ticks, hops, assumed_hops: hops, ..FAULTY });
        assert!(findings.expiries > RUNS / 4, "{ticks} ticks, {hops} hops");
        assert_eq!(findings.overlaps, 0, "{ticks} ticks, {hops} hops");
        assert!(findings.overlaps_by_last_write > 0, "{ticks} ticks, {hops} hops");
    }
}

#[test]
fn a_proof_for_one_hop_is_not_enough_behind_an_observer_master() {
    assert!(runs(Setup { hops: 2, ..FAULTY }).overlaps > 0);
}

#[test]
fn an_idle_holder_keeps_a_reserve_with_at_most_eight_writes_in_each_timeout() {
    // The last has a round trip of a tenth of the timeout.
    for (hops, latency, reserve) in [(1, 1, 0.54), (2, 1, 0.27), (1, 500, 0.1)] {
        let healthy = Setup { ticks: 5, hops, assumed_hops: hops, latency, has_faults: false };
        let findings = runs(healthy);
        assert_eq!(findings.expiries, 0);
        assert!(findings.least_left >= reserve, "{hops} hops: {}", findings.least_left);
        assert!((4..=8).contains(&findings.most_writes_in_a_timeout));
    }
}
