//! Compares an import's input with what is stored, and finds every reason to refuse it before anything is written.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use zk_recipes::recipe::unless;
use zk_recipes::{Acl, Client, CreateMode, ErrorKind, Permission, path};

use super::batch::{create_size, set_size};
use super::counters::{self, Counter};
use super::format::{below, is_reserved, next_sequence};
use super::records::{Input, Record, find};
use crate::acl;
use crate::args::Counters;
use crate::listing::Progress;

/// Where an import goes.
pub struct Target<'a> {
    pub client: &'a Client,
    pub root: &'a str,
    pub largest_request: usize,
    pub has_credentials: bool,
    /// Whether the root is a chroot that has yet to be made.
    pub is_new_chroot: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Create,
    /// Each part that differs has the version that was compared.
    Update {
        data: Option<i32>,
        acl: Option<i32>,
    },
}

pub const SAME: Change = Change::Update { data: None, acl: None };

/// What is to be done for one record.
#[derive(Clone, Copy)]
pub struct Step {
    pub change: Change,
    counter: Counter,
    /// How far to advance its counter.
    pub gap: u32,
    /// What the import needs of it once it exists.
    needs: Permission,
}

pub struct Plan {
    /// The missing nodes down to the root, from the top, and the ACL that they get.
    pub parents: (Vec<String>, Vec<Acl>),
    /// One for each record.
    pub steps: Vec<Step>,
    /// The records of nodes that are there and may not be read, as their ACL in the input says. They are left as they are.
    pub hidden: Vec<usize>,
}

impl Step {
    /// Whether the ACL of a new node could keep the import from its own work, and so is set last.
    pub fn is_shut(&self, record: &Record) -> bool {
        self.change == Change::Create && !record.allows_anyone(self.needs)
    }
}

impl Target<'_> {
    pub async fn plan(&self, input: &mut Input, choice: Option<Counters>) -> Result<Plan> {
        let ((mut steps, hidden), records) = (self.compare(input).await?, &mut input.records);
        let inherits = !records[0].has_line || self.is_new_chroot && records[0].acl.is_none();
        let base = if inherits { self.root } else { path::split(self.root).0 };
        let mut parents = match steps[0].change {
            Change::Create => self.missing_parents(base).await?,
            Change::Update { .. } => Default::default(),
        };
        if inherits && records[0].has_line && parents.0.pop().is_some() {
            records[0].acl = Some(parents.1.clone().into());
        }
        if !records[0].has_line {
            steps[0].change = SAME;
        }
        count_children(records, &mut steps);
        for (record, step) in records.iter().zip(&mut steps) {
            step.gap = step.counter.gap(record, input.is_exact, choice);
            // An empty container goes with its counter, but only once it has had a child.
            if record.mode == CreateMode::Container && !step.counter.has_children {
                step.gap = step.gap.min(u32::from(step.change == Change::Create));
            }
            if step.gap > 0 {
                step.needs = step.needs | Permission::CREATE | Permission::DELETE;
            }
            if step.change != SAME || step.gap > 0 {
                self.check(record, step)?;
            }
        }
        if !matches!(choice, Some(Counters::All)) {
            let gaps = records.iter().zip(&steps).filter(|(_, step)| step.gap > 0);
            counters::check_time(gaps.map(|(it, step)| (step.gap, it.path_under(self.root))))?;
        }
        self.ask_servers(records, &steps).await?;
        Ok(Plan { parents, steps, hidden })
    }

    /// What each record would change, and where its counter stands.
    async fn compare(
        &self,
        Input { records, data, .. }: &mut Input,
    ) -> Result<(Vec<Step>, Vec<usize>)> {
        let deepest = records.iter().filter_map(|it| path::depth_below("/", &it.path)).max();
        let subtree = self.client.subtree(self.root).max_depth(deepest.unwrap_or(0));
        let has_acls = records.iter().any(|record| record.acl.is_some());
        let mut stored = if has_acls { subtree.with_acls() } else { subtree }.nodes();
        let (counter, needs) = (Counter::default(), Permission::NONE);
        let mut steps =
            vec![Step { change: Change::Create, counter, gap: 0, needs }; records.len()];
        let (mut progress, mut hidden) = (Progress::new("comparing", None), Vec::new());
        while let Some(node) = stored.next().await {
            progress.add(1);
            let node = match node {
                Ok(node) => node,
                Err(error) if error.kind() == ErrorKind::NoNode => break,
                Err(error) if error.kind() != ErrorKind::NotAuthorized => return Err(error.into()),
                Err(error) => {
                    let top = below(self.root, error.path());
                    let first = find(records, top).unwrap_or_else(|at| at);
                    let is_below = |it: &&Record| path::depth_below(top, &it.path).is_some();
                    let count = records[first..].iter().take_while(is_below).count();
                    if count > 0 {
                        // An import that was cut off may have made it.
                        let record = &records[first];
                        ensure!(
                            *record.path == *top && !record.allows_anyone(Permission::READ),
                            error
                        );
                        let counter = Counter { next: u32::MAX, ..counter };
                        steps[first..][..count].fill(Step { change: SAME, counter, gap: 0, needs });
                        hidden.push(first);
                    }
                    continue;
                }
            };
            let Ok(at) = find(records, below(self.root, &node.path)) else { continue };
            ensure!(node.stat.ephemeral_owner == 0, "{} is an ephemeral node", node.path);
            let (record, stat) = (&records[at], node.stat);
            let is_other_data = match record.data {
                Some(span) => span.len != node.data.len() || data.get(span)? != node.data,
                None => false,
            };
            let is_other = |acl: &[Acl]| {
                let is_stored = |entry| node.acl.iter().any(|stored| acl::may_be(stored, entry));
                let is_wanted = |stored| acl.iter().any(|entry| acl::may_be(stored, entry));
                !(acl.iter().all(is_stored) && node.acl.iter().all(is_wanted))
            };
            steps[at].counter = Counter {
                next: next_sequence(&stat),
                has_children: stat.num_children > 0,
                ..counter
            };
            steps[at].change = Change::Update {
                data: is_other_data.then_some(stat.version),
                acl: record.acl.as_deref().is_some_and(is_other).then_some(stat.aversion),
            };
        }
        Ok((steps, hidden))
    }

    /// They get the ACL of the nearest node above them, and not that of credentials which may be for this import alone.
    async fn missing_parents(&self, base: &str) -> Result<(Vec<String>, Vec<Acl>)> {
        let (mut missing, mut above) = (Vec::new(), base);
        while above != "/"
            && unless(ErrorKind::NotAuthorized, self.client.exists(above).await)? == Some(None)
        {
            missing.push(above.to_owned());
            above = path::split(above).0;
        }
        missing.reverse();
        let Some(first) = missing.first() else { return Ok(Default::default()) };
        match unless(ErrorKind::NotAuthorized, self.client.get_acl(above).await)? {
            Some(acl) if !acl.value.iter().any(acl::is_masked) => Ok((missing, acl.value)),
            _ => bail!(
                "{first} would get the ACL of {above}, which only its admins may see; \
                 give their credentials in ZK_AUTH, or create {base} first"
            ),
        }
    }

    fn check(&self, record: &Record, step: &mut Step) -> Result<()> {
        let (node, size) = (record.path_under(self.root), record.data.map_or(0, |span| span.len));
        ensure!(
            record.has_line || step.change != Change::Create,
            "the input has children of {node}, but there is no such node"
        );
        ensure!(!is_reserved(self.client, &node), "{node} is one of the servers' own nodes");
        let (acl, limit) = (record.acl.as_deref(), self.largest_request);
        ensure!(
            set_size(self.client, &node, size).max(create_size(self.client, &node, 0, acl))
                <= limit,
            "{node} is too large for a request of {limit} bytes; see --max-request-size"
        );
        if create_size(self.client, &node, size, acl) > limit {
            step.needs = step.needs | Permission::WRITE;
        }
        ensure!(
            !step.is_shut(record) || self.has_credentials,
            "the ACL of {node} would keep the import out of it; \
             give credentials in ZK_AUTH (any will do), or add --no-acl"
        );
        Ok(())
    }

    /// Only the servers know their schemes and ids, and whether they have TTL nodes. They check those before anything
    /// else, so a create of a node that is always there asks them without writing.
    async fn ask_servers(&self, records: &[Record], steps: &[Step]) -> Result<()> {
        let (mut ids, mut ttls) = (HashSet::new(), HashSet::new());
        let there = if self.client.namespace() == "/" { "/zookeeper" } else { "/" };
        let probe = || self.client.create(there, "").idempotent();
        for (record, _) in records.iter().zip(steps).filter(|(_, step)| step.change != SAME) {
            let entries = record.acl.as_deref().unwrap_or_default().iter();
            for entry in entries.filter(|entry| ids.insert(entry.auth_id())) {
                let answer = probe().acl([entry.clone()]).await;
                ensure!(
                    !answer.is_err_and(|error| error.kind() == ErrorKind::InvalidAcl),
                    "these servers refuse the entry {} in the ACL of {}; change it, or add --no-acl",
                    entry,
                    record.path_under(self.root)
                );
            }
            // A container with no data of its own can be a stand-in on any server.
            let has_data = record.data.is_some_and(|span| span.len > 0);
            let is_special =
                record.mode.ttl().is_some() || record.mode == CreateMode::Container && has_data;
            if is_special
                && ttls.insert(record.mode.ttl())
                && let Err(error) = probe().mode(record.mode).await
                && matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput)
            {
                bail!(error.during("create", &record.path_under(self.root)));
            }
        }
        Ok(())
    }
}

fn count_children(records: &[Record], steps: &mut [Step]) {
    let mut at = 1;
    for family in records[1..].chunk_by(|one, other| one.parent() == other.parent()) {
        let is_new = |step: &&Step| step.change == Change::Create;
        let created = steps[at..][..family.len()].iter().filter(is_new).count();
        at += family.len();
        // A parent that has no line of its own can itself lack a record of its parent.
        let Ok(parent) = find(records, family[0].parent()) else { continue };
        let Step { counter, needs, .. } = &mut steps[parent];
        family.iter().for_each(|child| counter.note_child(&child.path));
        counter.next = counter.next.saturating_add(created.try_into().unwrap_or(u32::MAX));
        if created > 0 {
            *needs = *needs | Permission::CREATE;
        }
    }
}
