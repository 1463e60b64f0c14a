//! Decides which waiting requests travel as one, since a server spends about the same on a request whether it has one
//! step or fifty. This module does no I/O and reads no clock.
//!
//! The requests that wait are sent in *rounds*: first those that go alone, then the writes as one transaction, then the
//! reads as multi-reads. That changes their order, and so does a refusal, which rolls the whole transaction back: each of
//! its writes is then sent again alone, and gets its own answer. No caller can tell, because of two rules.
//!
//! 1. **A request stays behind those that it depends on:** its task's earlier ones, and writes that touch a node which it
//!    touches. A create or a delete touches its parent too. Any others are concurrent, and could have come in either order.
//! 2. **Nothing takes effect behind a merged transaction that it depends on, until that has succeeded.** A write or a
//!    watch waits for the answer. A plain read is sent at once, and sent again if the transaction is refused.
//!
//! The steps of a transaction share a zxid, and recipes order nodes by theirs. So it never has two writes to one node, two
//! contenders for one lock, or an ephemeral and a persistent sibling, such as a barrier's member and its flag.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::connection::Job;
use crate::transport::{Read, Request, Response, ServerVersion, Write};
use crate::types::{CreateMode, Outcome, path};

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

/// The hashes of tasks and nodes. A collision only makes a request wait.
type Footprint = FxHashSet<u64>;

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
    /// With the kind of multi-read that it can join.
    Reads(Option<Read>),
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
    /// For each [`kind`] of write: how many are still to go alone, and how many after the next refusal.
    alone: [(u32, u32); KINDS],
}

pub(super) struct Round<T> {
    alone: Vec<Part<T>>,
    writes: Vec<Part<T>>,
    reads: Vec<(Option<Read>, Vec<Part<T>>)>,
    write_bytes: usize,
    footprint: Footprint,
    /// The [`marks`] that no further write of the transaction may have.
    excluded: Footprint,
    /// For each task that has reads, the place in `reads` of its last.
    readers: FxHashMap<u64, usize>,
}

impl<T> Default for Round<T> {
    fn default() -> Self {
        let (alone, writes, reads, write_bytes, footprint, excluded, readers) = Default::default();
        Self { alone, writes, reads, write_bytes, footprint, excluded, readers }
    }
}

impl Merger {
    pub(super) fn new(version: ServerVersion, largest_request: usize) -> Self {
        let largest_request = LARGEST_TRANSACTION.min(largest_request / 2);
        let alone = [(0, ALONE_AFTER_REFUSAL.0); KINDS];
        Self {
            version,
            largest_request,
            unanswered: VecDeque::new(),
            sent: 0,
            allows_ephemerals: false,
            alone,
        }
    }

    /// Where `job` goes in a round that has nothing else. Its request and reply are expected to take `bytes`.
    pub(super) fn lane(&self, job: &Job, bytes: usize) -> Lane {
        let is_small = bytes <= LARGEST_PART;
        let read = |read| {
            Lane::Reads(Some(read).filter(|_| is_small && self.version >= ServerVersion::V3_6))
        };
        match &job.request {
            Request::Get(_, None) => read(Read::Data),
            Request::Children(_, None) => read(Read::Children),
            Request::Exists(_, None)
            | Request::GetAcl(_)
            | Request::MultiRead(..)
            | Request::Sync => Lane::Reads(None),
            request @ (Request::Write(_) | Request::Multi(_))
                if is_small && !job.was_rolled_back && self.alone[kind(request)].0 == 0 =>
            {
                let can_merge = request.writes().iter().all(|write| self.can_be_a_step(write));
                if can_merge { Lane::Writes } else { Lane::Alone }
            }
            _ => Lane::Alone,
        }
    }

    fn can_be_a_step(&self, write: &Write) -> bool {
        let Write::Create { mode, .. } = write else { return true };
        self.version > ServerVersion::V3_4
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
            Lane::Writes => {
                !is_full() && marks(&job.request).all(|(own, _)| !round.excluded.contains(&own))
            }
            _ => !depends_on(job, &round.footprint),
        };
        fits && !round.readers.contains_key(&hash(job.task))
            && !self.unanswered.iter().any(|(_, footprint)| depends_on(job, footprint))
    }

    /// The requests that carry a round, in the order of sending. `round_trip` is that of an idle link, and
    /// `has_more` says whether jobs are left that may have to wait for this round's answer.
    pub(super) fn close<T>(
        &mut self,
        round: Round<T>,
        round_trip: Duration,
        has_more: bool,
    ) -> Vec<Flight<T>> {
        let Round { alone, writes, reads, footprint, .. } = round;
        for (job, _) in alone.iter().filter(|(job, _)| !job.request.writes().is_empty()) {
            let (left, _) = &mut self.alone[kind(&job.request)];
            *left = left.saturating_sub(1);
        }
        let single = |part: Part<T>| Flight { request: part.0.request.clone(), parts: vec![part] };
        let mut flights = Vec::from_iter(alone.into_iter().map(single));
        let steps = || writes.iter().flat_map(|(job, _)| job.request.writes());
        let fewest = match !has_more && steps().all(|step| matches!(step, Write::Set { .. })) {
            true => 2,
            false => requests_per(round_trip).clamp(WORTH_A_ROUND_TRIP.0, WORTH_A_ROUND_TRIP.1),
        };
        if writes.len() >= fewest {
            self.sent += 1;
            self.unanswered.push_back((self.sent, footprint));
            flights.push(Flight {
                request: Request::Multi(steps().cloned().collect()),
                parts: writes,
            });
        } else {
            flights.extend(writes.into_iter().map(single));
        }
        for (read, mut parts) in reads {
            parts.iter_mut().for_each(|(job, _)| job.rests_on = self.note_read(job));
            match read.filter(|_| parts.len() > 1) {
                Some(read) => {
                    let paths =
                        parts.iter().flat_map(|(job, _)| path_of(&job.request)).map(str::to_owned);
                    flights
                        .push(Flight { request: Request::MultiRead(read, paths.collect()), parts });
                }
                None => flights.extend(parts.into_iter().map(single)),
            }
        }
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
                let (left, next) = &mut self.alone[kind(request)];
                (*left, *next) = (*next, (*next * 2).min(ALONE_AFTER_REFUSAL.1));
            }
            None => {
                let ready = self.alone.iter_mut().filter(|(left, _)| *left == 0);
                ready.for_each(|(_, next)| *next = (*next - 1).max(ALONE_AFTER_REFUSAL.0));
            }
        }
        self.unanswered.pop_front().map_or(0, |(number, _)| number)
    }

    /// The number of the last transaction that a read depends on. The read may be sent again, so what its task does
    /// next depends on that transaction too.
    fn note_read(&mut self, job: &Job) -> Option<u64> {
        let (number, footprint) =
            self.unanswered.iter_mut().rfind(|(_, it)| depends_on(job, it))?;
        footprint.insert(hash(job.task));
        Some(*number)
    }
}

impl<T> Round<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.alone.is_empty() && self.writes.is_empty() && self.reads.is_empty()
    }

    pub(super) fn push(&mut self, lane: Lane, job: Job, kept: T) {
        match lane {
            Lane::Alone => self.alone.push((job, kept)),
            Lane::Writes => {
                self.write_bytes += job.request.size();
                self.excluded.extend(marks(&job.request).map(|(_, excluded)| excluded));
                self.footprint.extend(touched(&job));
                self.writes.push((job, kept));
            }
            Lane::Reads(read) => {
                let last_of_task = self.readers.entry(hash(job.task)).or_default();
                let has_room =
                    |(kind, parts): &(_, Vec<_>)| *kind == read && parts.len() < MOST_MERGED;
                *last_of_task +=
                    self.reads[*last_of_task..].iter().rposition(has_room).unwrap_or_else(|| {
                        self.reads.push((read, Vec::new()));
                        self.reads.len() - 1 - *last_of_task
                    });
                self.reads[*last_of_task].1.push((job, kept));
            }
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

const KINDS: usize = 6;

/// Writes that are refused for the same sort of reason.
fn kind(request: &Request) -> usize {
    match request {
        Request::Write(Write::Set { version: None, .. }) => 0,
        Request::Write(Write::Delete { version: None, .. }) => 1,
        Request::Write(Write::Create { mode: CreateMode::Container, .. }) => 2,
        Request::Write(Write::Create { .. }) => 3,
        Request::Write(_) => 4,
        _ => 5,
    }
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// The node of a request that is about one, and is no write.
fn path_of(request: &Request) -> Option<&str> {
    match request {
        Request::Get(path, _) | Request::Exists(path, _) | Request::Children(path, _) => Some(path),
        Request::GetAcl(path) | Request::SetAcl(path, ..) => Some(path),
        _ => None,
    }
}

fn touched(job: &Job) -> impl Iterator<Item = u64> {
    let writes = job.request.writes().iter();
    let comes_or_goes =
        |write: &&Write| matches!(write, Write::Create { .. } | Write::Delete { .. });
    let parents = writes.clone().filter(comes_or_goes).map(|write| path::split(write.path()).0);
    writes
        .map(Write::path)
        .chain(parents)
        .chain(path_of(&job.request))
        .map(hash)
        .chain([hash(job.task)])
}

/// A request that is about no node and changes none, such as a sync, depends on everything.
fn depends_on(job: &Job, footprint: &Footprint) -> bool {
    let names_none = job.request.writes().iter().all(|it| matches!(it, Write::Check { .. }))
        && path_of(&job.request).is_none();
    !footprint.is_empty() && (names_none || touched(job).any(|it| footprint.contains(&it)))
}

/// Each mark that its steps have, with the one that may then not share their zxid.
fn marks(request: &Request) -> impl Iterator<Item = (u64, u64)> {
    let of_step = |write: &Write| {
        let (node, parent) = (hash(write.path()), hash(path::split(write.path()).0));
        let [line, ephemeral, persistent] = [1, 2, 3].map(|tag| hash((tag, parent)));
        match write {
            Write::Check { .. } | Write::Create { mode: CreateMode::PersistentSequential, .. } => {
                [None, None]
            }
            Write::Create { mode: CreateMode::EphemeralSequential, .. } => {
                [Some((line, line)), None]
            }
            Write::Create { mode: CreateMode::Ephemeral, .. } => {
                [Some((node, node)), Some((ephemeral, persistent))]
            }
            Write::Create { .. } => [Some((node, node)), Some((persistent, ephemeral))],
            Write::Set { .. } | Write::Delete { .. } => [Some((node, node)), None],
        }
    };
    request.writes().iter().flat_map(of_step).flatten()
}
