//! Decides which waiting requests travel as one, since a server spends about the same on a request whether it has one
//! step or fifty. This module does no I/O and reads no clock.
//!
//! The requests that wait are sent in *rounds*: first the reads that depend on no write, since a server holds a read up
//! until its client's earlier writes are on disk; then the requests that go alone; then the writes as one transaction; and
//! then the other reads. That changes their order, and so does a refusal, which rolls the whole transaction back: each of
//! its writes is then sent again alone, and gets its own answer. No caller can tell, because of two rules.
//!
//! 1. **A request stays behind those that it [depends on](super::footprint).**
//! 2. **Nothing takes effect behind a merged transaction that it depends on, until that has succeeded.** A write or a
//!    watch waits for the answer. A plain read is sent at once, and sent again if the transaction is refused.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::connection::Job;
use super::footprint::{Footprint, SharedZxid, path_of};
use super::origin::Origin;
use crate::transport::{Read, Request, Response, ServerVersion, Write};
use crate::types::{CreateMode, Outcome};

pub(super) const MOST_MERGED: usize = 128;
/// Beyond this, a request or its reply costs more than merging saves.
const LARGEST_PART: usize = 8 << 10;
const LARGEST_TRANSACTION: usize = 64 << 10;
/// About what a server spends on a request.
const COST_OF_A_REQUEST: Duration = Duration::from_micros(25);
/// Merged writes can cost a round trip, to read a token or to wait for the answer. So it takes this many, or on a slow
/// link as many as would cost the server that long, up to the second number.
const WORTH_A_ROUND_TRIP: (usize, usize) = (8, MOST_MERGED);
/// After a refusal, so many writes of that kind go alone. Each further one doubles that, up to the second number.
const ALONE_AFTER_REFUSAL: (u32, u32) = (64, 4096);

/// A job that may be sent, and what its sender keeps with it.
pub(super) type Part<T> = (Job, T);

/// One request on the wire.
pub(super) struct Flight<T> {
    pub(super) request: Request,
    pub(super) parts: Vec<Part<T>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Alone,
    Writes,
    Reads(Reads),
}

/// How plain reads travel together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reads {
    Multi(Read),
    /// One serves them all.
    Syncs,
    OneByOne,
}

impl Lane {
    pub(super) fn is_merged(self) -> bool {
        !matches!(self, Self::Alone | Self::Reads(Reads::OneByOne))
    }
}

/// Writes that are refused for the same sort of reason.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Set,
    Delete,
    Container,
    Create,
    Conditional,
    Transaction,
}

/// How many writes of a kind are still to go alone, and how many after its next refusal.
struct Penalty {
    left: u32,
    next: u32,
}

/// What one connection knows of its merged transactions.
pub(super) struct Merger {
    version: ServerVersion,
    largest_request: usize,
    /// Those that have had no answer, by number.
    unanswered: VecDeque<(u64, Footprint)>,
    sent: u64,
    /// A server that allows no ephemeral nodes says so only to a single create, and ends the session over a transaction.
    allows_ephemerals: bool,
    penalties: FxHashMap<Kind, Penalty>,
}

pub(super) struct Round<T> {
    early: Groups<T>,
    alone: Vec<Part<T>>,
    writes: Vec<Part<T>>,
    late: Groups<T>,
    write_bytes: usize,
    zxid: SharedZxid,
    of_alone: Footprint,
    of_writes: Footprint,
}

/// Reads, in the order of sending.
struct Groups<T> {
    groups: Vec<(Reads, Vec<Part<T>>)>,
    /// For each origin, the group of its last read.
    last: FxHashMap<Origin, usize>,
}

impl<T> Default for Round<T> {
    fn default() -> Self {
        let reads = || Groups { groups: Vec::new(), last: FxHashMap::default() };
        let (alone, writes, write_bytes, zxid, of_alone, of_writes) = Default::default();
        Self {
            early: reads(),
            alone,
            writes,
            late: reads(),
            write_bytes,
            zxid,
            of_alone,
            of_writes,
        }
    }
}

impl Merger {
    pub(super) fn new(version: ServerVersion, largest_request: usize) -> Self {
        let largest_request = LARGEST_TRANSACTION.min(largest_request / 2);
        Self {
            version,
            largest_request,
            unanswered: VecDeque::new(),
            sent: 0,
            allows_ephemerals: false,
            penalties: FxHashMap::default(),
        }
    }

    /// Where `job` goes in a round that has nothing else. Its request and reply are expected to take `bytes`.
    pub(super) fn lane(&self, job: &Job, bytes: usize) -> Lane {
        let is_small = bytes <= LARGEST_PART;
        let can_merge_reads = is_small && self.version >= ServerVersion::V3_6;
        match &job.request {
            Request::Get(_, None) if can_merge_reads => Lane::Reads(Reads::Multi(Read::Data)),
            Request::Children(_, None) if can_merge_reads => {
                Lane::Reads(Reads::Multi(Read::Children))
            }
            Request::Sync => Lane::Reads(Reads::Syncs),
            Request::Get(_, None)
            | Request::Children(_, None)
            | Request::Exists(_, None)
            | Request::GetAcl(_)
            | Request::MultiRead(..) => Lane::Reads(Reads::OneByOne),
            request @ (Request::Write(_) | Request::Multi(_))
                if is_small
                    && !(job.was_rolled_back || job.goes_alone)
                    && self.penalties.get(&Kind::of(request)).is_none_or(|it| it.left == 0)
                    && request.writes().iter().all(|write| self.can_be_a_step(job, write)) =>
            {
                Lane::Writes
            }
            _ => Lane::Alone,
        }
    }

    fn can_be_a_step(&self, job: &Job, write: &Write) -> bool {
        let Write::Create { mode, .. } = write else { return true };
        // The rest of its crowd could not share its zxid, and would have to wait for the answer.
        let is_in_a_crowd = *mode == CreateMode::EphemeralSequential && job.origin.is_strand();
        self.version > ServerVersion::V3_4
            && !is_in_a_crowd
            && mode.ttl().is_none()
            && (self.allows_ephemerals || !mode.is_ephemeral())
    }

    /// Whether `job` may join `round` in that `lane`. If not, it has to wait for the next round, or for an answer.
    pub(super) fn admits<T>(&self, round: &Round<T>, job: &Job, lane: Lane) -> bool {
        if let Lane::Reads(_) = lane {
            return true;
        }
        let is_full = || {
            round.writes.len() >= MOST_MERGED
                || round.write_bytes + job.request.size() > self.largest_request
        };
        let fits = match lane {
            Lane::Writes if round.writes.is_empty() => true,
            Lane::Writes => !is_full() && round.zxid.allows(&job.request),
            _ => !round.of_writes.holds_back(job),
        };
        fits && !round.late.last.contains_key(&job.origin) && !self.rests_on_unanswered(job)
    }

    fn rests_on_unanswered(&self, job: &Job) -> bool {
        self.unanswered.iter().any(|(_, footprint)| footprint.holds_back(job))
    }

    /// Adds a job that `round` [admits](Self::admits).
    pub(super) fn add<T>(&self, round: &mut Round<T>, lane: Lane, job: Job, kept: T) {
        match lane {
            Lane::Alone => {
                round.of_alone.add(&job);
                round.alone.push((job, kept));
            }
            Lane::Writes => {
                round.write_bytes += job.request.size();
                round.zxid.add(&job.request);
                round.of_writes.add(&job);
                round.writes.push((job, kept));
            }
            Lane::Reads(reads) => {
                let is_late = round.late.last.contains_key(&job.origin)
                    || round.of_alone.holds_back(&job)
                    || round.of_writes.holds_back(&job)
                    || self.rests_on_unanswered(&job);
                if is_late { &mut round.late } else { &mut round.early }.push(reads, job, kept);
            }
        }
    }

    /// The requests that carry a round, in the order of sending. `round_trip` is that of an idle link, and
    /// `has_more` says whether jobs are left that may have to wait for this round's answer.
    pub(super) fn close<T>(
        &mut self,
        round: Round<T>,
        round_trip: Duration,
        has_more: bool,
    ) -> Vec<Flight<T>> {
        let Round { early, alone, writes, mut late, of_writes, .. } = round;
        for (job, _) in alone.iter().filter(|(job, _)| !job.request.writes().is_empty()) {
            let penalty = self.penalties.get_mut(&Kind::of(&job.request));
            penalty.into_iter().for_each(|it| it.left = it.left.saturating_sub(1));
        }
        let mut flights = Vec::new();
        early.close(&mut flights);
        flights.extend(alone.into_iter().map(Flight::single));
        let steps = || writes.iter().flat_map(|(job, _)| job.request.writes());
        let fewest = match !has_more && steps().all(|step| matches!(step, Write::Set { .. })) {
            true => 2,
            false => requests_per(round_trip).clamp(WORTH_A_ROUND_TRIP.0, WORTH_A_ROUND_TRIP.1),
        };
        if writes.len() >= fewest {
            self.sent += 1;
            self.unanswered.push_back((self.sent, of_writes));
            flights.push(Flight {
                request: Request::Multi(steps().cloned().collect()),
                parts: writes,
            });
        } else {
            flights.extend(writes.into_iter().map(Flight::single));
        }
        for (job, _) in late.groups.iter_mut().flat_map(|(_, parts)| parts) {
            job.rests_on = self.note_read(job);
        }
        late.close(&mut flights);
        flights
    }

    pub(super) fn note_success(&mut self, request: &Request) {
        let is_ephemeral =
            |write: &Write| matches!(write, Write::Create { mode, .. } if mode.is_ephemeral());
        self.allows_ephemerals =
            self.allows_ephemerals || request.writes().iter().any(is_ephemeral);
    }

    /// Takes in the answer to the oldest merged transaction, and gives its number. `culprit` is the request that was refused.
    pub(super) fn settle(&mut self, culprit: Option<&Request>) -> u64 {
        match culprit {
            Some(request) => {
                let first = Penalty { left: 0, next: ALONE_AFTER_REFUSAL.0 };
                let penalty = self.penalties.entry(Kind::of(request)).or_insert(first);
                let next = (penalty.next * 2).min(ALONE_AFTER_REFUSAL.1);
                *penalty = Penalty { left: penalty.next, next };
            }
            None => {
                let served = self.penalties.values_mut().filter(|it| it.left == 0);
                served.for_each(|it| it.next = (it.next - 1).max(ALONE_AFTER_REFUSAL.0));
            }
        }
        self.unanswered.pop_front().map_or(0, |(number, _)| number)
    }

    /// The number of the last transaction that a read depends on. The read may be sent again, so what its task does
    /// next depends on that transaction too.
    fn note_read(&mut self, job: &Job) -> Option<u64> {
        let (number, footprint) = self.unanswered.iter_mut().rfind(|(_, it)| it.holds_back(job))?;
        footprint.add_origin(job.origin);
        Some(*number)
    }
}

impl<T> Round<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.alone.is_empty()
            && self.writes.is_empty()
            && self.early.groups.is_empty()
            && self.late.groups.is_empty()
    }
}

impl<T> Groups<T> {
    fn push(&mut self, reads: Reads, job: Job, kept: T) {
        let last = self.last.entry(job.origin).or_default();
        let has_room = |(kind, parts): &(_, Vec<_>)| *kind == reads && parts.len() < MOST_MERGED;
        *last += self.groups[*last..].iter().rposition(has_room).unwrap_or_else(|| {
            self.groups.push((reads, Vec::new()));
            self.groups.len() - 1 - *last
        });
        self.groups[*last].1.push((job, kept));
    }

    fn close(self, flights: &mut Vec<Flight<T>>) {
        for (reads, parts) in self.groups {
            match reads {
                Reads::Multi(read) if parts.len() > 1 => {
                    let paths = parts.iter().flat_map(|(job, _)| path_of(&job.request));
                    let request = Request::MultiRead(read, paths.map(str::to_owned).collect());
                    flights.push(Flight { request, parts });
                }
                Reads::Syncs => flights.push(Flight { request: Request::Sync, parts }),
                _ => flights.extend(parts.into_iter().map(Flight::single)),
            }
        }
    }
}

impl<T> Flight<T> {
    pub(super) fn single(part: Part<T>) -> Self {
        Self { request: part.0.request.clone(), parts: vec![part] }
    }
}

impl Kind {
    fn of(request: &Request) -> Self {
        match request {
            Request::Write(Write::Set { version: None, .. }) => Self::Set,
            Request::Write(Write::Delete { version: None, .. }) => Self::Delete,
            Request::Write(Write::Create { mode: CreateMode::Container, .. }) => Self::Container,
            Request::Write(Write::Create { .. }) => Self::Create,
            Request::Write(_) => Self::Conditional,
            _ => Self::Transaction,
        }
    }
}

/// About how many requests a server handles in this `time`.
pub(super) fn requests_per(time: Duration) -> usize {
    time.div_duration_f64(COST_OF_A_REQUEST) as usize
}

/// What `request` would have got alone, from the next `outcomes` of the transaction that it was part of.
pub(super) fn response_to(
    request: &Request,
    outcomes: &mut impl Iterator<Item = Outcome>,
) -> Response {
    if let Request::Multi(writes) = request {
        return Response::Outcomes(outcomes.take(writes.len()).collect());
    }
    match outcomes.next() {
        Some(Outcome::Created(path)) => Response::Created(path, None),
        Some(Outcome::Set(stat)) => Response::Stat(Some(stat)),
        _ => Response::Done,
    }
}
