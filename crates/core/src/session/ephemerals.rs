//! Keeps a session's ephemeral nodes below the number that would crash the cluster.
//!
//! From ZooKeeper 3.6, the transaction that ends a session lists the paths of all its ephemeral nodes.
//! If that is over twice `jute.maxbuffer`, no server can read it: they all stop, and cannot restart. So
//! every create is counted here before it is sent, and refused at three quarters of that bound.
//!
//! The count must never be too low. So a create counts from before it leaves, and stops counting only when
//! the server has refused it or confirmed its node's deletion. That makes the count too high when replies
//! are lost, or others delete the session's nodes. So before a create is refused, the server's own list
//! replaces the count. The connection sends no other create meanwhile, so that list misses none.

use std::collections::HashSet;
use std::time::Duration;

use super::Fault;
use crate::transport::{Instant, Response, Write};
use crate::types::{ErrorKind, Outcome};

/// The length field before each path in that transaction.
const PER_PATH: usize = 4;
/// The most characters that a sequence number takes.
const SEQUENCE_NUMBER: usize = 11;
/// A full session asks the server what it really has no more often than this.
const RECOUNT_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Ephemerals {
    limit: usize,
    paths: HashSet<String>,
    /// The bytes of `paths`.
    known: usize,
    /// The bytes of creates that are in flight.
    reserved: usize,
    /// The bytes of creates whose replies were lost.
    in_doubt: usize,
    recounted: Option<Instant>,
}

/// What a request would add or remove, kept until its reply comes.
#[derive(Debug, Default)]
pub(super) struct Effect {
    bytes: usize,
    /// The indexes of the steps that create ephemeral nodes.
    creates: Vec<usize>,
    deletes: Vec<(usize, String)>,
}

pub(super) enum Verdict {
    Fits(Effect),
    /// Ask the server for the session's nodes, and then ask here again.
    Recount,
    Refused(Fault),
}

impl Ephemerals {
    pub(super) fn new(max_request_size: usize) -> Self {
        let limit = max_request_size.saturating_add(max_request_size / 2);
        Self { limit, paths: HashSet::new(), known: 0, reserved: 0, in_doubt: 0, recounted: None }
    }

    /// How many nodes with paths of this length fit when there are no others.
    pub(super) fn room_for(&self, path_length: usize) -> usize {
        self.limit / (PER_PATH + path_length)
    }

    /// Reserves room for the ephemeral nodes among `writes`.
    pub(super) fn reserve(&mut self, writes: &[Write], now: Instant) -> Verdict {
        let mut effect = Effect::default();
        for (step, write) in writes.iter().enumerate() {
            let is_undone = matches!(writes.get(step + 1), Some(Write::Delete { path, .. }) if path == write.path());
            match write {
                Write::Create { path, mode, .. } if mode.is_ephemeral() && !is_undone => {
                    let number = if mode.is_sequential() { SEQUENCE_NUMBER } else { 0 };
                    effect.bytes += PER_PATH + path.len() + number;
                    effect.creates.push(step);
                }
                Write::Delete { path, .. } if self.paths.contains(path) => {
                    effect.deletes.push((step, path.clone()));
                }
                _ => {}
            }
        }
        let used = self.known + self.reserved + self.in_doubt;
        if effect.bytes == 0 || used + effect.bytes <= self.limit {
            self.reserved += effect.bytes;
            return Verdict::Fits(effect);
        }
        if self.recounted.is_none_or(|last| now - last >= RECOUNT_EVERY) {
            return Verdict::Recount;
        }
        let cause = format!(
            "the paths of this session's {} ephemeral nodes take {used} of {} bytes, and with many more \
             the servers would crash when it ends; hold fewer locks at once, shorten their paths, or \
             spread them over several clients",
            self.paths.len(),
            self.limit
        );
        Verdict::Refused(Fault::explained(ErrorKind::TooLarge, &cause))
    }

    /// Settles a reservation by the reply to its request. Replies must come here in their order.
    pub(super) fn settle(&mut self, effect: Effect, answer: Result<&Response, &Fault>) {
        self.reserved -= effect.bytes;
        let (mut deletes, created) = (effect.deletes.into_iter().peekable(), effect.creates);
        match answer {
            Ok(Response::Created(path, _)) if !created.is_empty() => self.insert(path),
            // Step by step, since a transaction may delete a node and create it again.
            Ok(Response::Outcomes(outcomes)) => {
                for (step, outcome) in outcomes.iter().enumerate() {
                    match (outcome, deletes.next_if(|(at, _)| *at == step)) {
                        (_, Some((_, path))) => self.remove(&path),
                        (Outcome::Created(path), _) if created.binary_search(&step).is_ok() => {
                            self.insert(path);
                        }
                        _ => {}
                    }
                }
            }
            Ok(_) => deletes.for_each(|(_, path)| self.remove(&path)),
            Err(Fault::Interrupted) => self.in_doubt += effect.bytes,
            Err(_) => {}
        }
    }

    /// Takes the server's own list in place of the count, or with `None` notes that it gave none.
    pub(super) fn recount(&mut self, paths: Option<&[String]>, now: Instant) {
        self.recounted = Some(now);
        if let Some(paths) = paths {
            (self.paths, self.known, self.in_doubt) = (HashSet::new(), 0, 0);
            paths.iter().for_each(|path| self.insert(path));
        }
    }

    fn insert(&mut self, path: &str) {
        if self.paths.insert(path.to_owned()) {
            self.known += PER_PATH + path.len();
        }
    }

    fn remove(&mut self, path: &str) {
        if self.paths.remove(path) {
            self.known -= PER_PATH + path.len();
        }
    }
}
