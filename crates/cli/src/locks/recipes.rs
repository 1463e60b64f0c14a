//! Finds the recipes in a subtree. ZooKeeper knows nothing of recipes, so this goes by the layouts that
//! their pages give, which are also Curator's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};
use zk_recipes::lock::{Contender, Semaphore};
use zk_recipes::recipe::unless;
use zk_recipes::{Client, ErrorKind, Node, Stat, SubtreeNode, path};

use crate::listing::Listing;
use crate::output::line;
use crate::stat::time;

/// The length of the `_c_<uuid>-` before a unique node's name.
const UNIQUE_PREFIX: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Lock,
    ReadWriteLock,
    Semaphore,
    Election,
    Failover,
    Shards,
    WorkerIds,
    Queue,
    /// The lock path of a queue that is elsewhere.
    Claims,
    /// Ephemeral sequential nodes that some other client has named.
    Line,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::ReadWriteLock => "rwlock",
            Self::Semaphore => "semaphore",
            Self::Election => "election",
            Self::Failover => "failover",
            Self::Shards => "shards",
            Self::WorkerIds => "worker-ids",
            Self::Queue => "queue",
            Self::Claims => "claims",
            Self::Line => "line",
        }
    }

    /// The kind of line that a contender with this name stands in.
    fn of_contender(name: &str) -> Self {
        let head = numbered(name).map_or(name, |(head, _)| head);
        let has = |markers: &[&str]| markers.iter().any(|marker| head.ends_with(marker));
        match head.strip_suffix('-').and_then(|rest| rest.rsplit(['-', '_']).next()) {
            Some("lock") => Self::Lock,
            Some("latch") => Self::Election,
            Some("lease") => Self::Semaphore,
            _ if has(&["__lock__"]) => Self::Lock,
            _ if has(&["__READ__", "__WRIT__", "__rlock__"]) => Self::ReadWriteLock,
            _ => Self::Line,
        }
    }
}

pub struct Recipe {
    pub path: String,
    pub kind: Kind,
    pub holders: Vec<Holder>,
    /// Contenders that do not hold, or a queue's items that nobody has claimed.
    pub waiting: usize,
    pub shards: Option<usize>,
}

pub struct Holder {
    pub node: String,
    pub identity: String,
    pub stat: Stat,
}

impl Holder {
    pub fn describe(&self) -> Value {
        json!({
            "identity": self.identity, "joined": time(self.stat.ctime),
            "session": self.session(), "node": self.node,
        })
    }

    fn new(node: String, data: &[u8], stat: Stat) -> Self {
        Self { node, identity: String::from_utf8_lossy(data).into_owned(), stat }
    }

    pub fn session(&self) -> String {
        format!("{:#x}", self.stat.ephemeral_owner)
    }

    /// Escaped, and short enough for a table.
    pub fn name(&self) -> String {
        match self.identity.char_indices().nth(60) {
            _ if self.identity.is_empty() => self.session(),
            _ if self.identity == "__REVOKE__" => format!("{} [asked to let go]", self.session()),
            Some((end, _)) => format!("{}...", line(&self.identity[..end])),
            None => line(&self.identity),
        }
    }
}

impl Recipe {
    fn new(path: &str, kind: Kind, holders: Vec<Holder>) -> Self {
        Self { path: path.to_owned(), kind, holders, waiting: 0, shards: None }
    }

    fn of_line(path: &str, kind: Kind, line: Vec<Contender>) -> Self {
        let (holders, waiters): (Vec<_>, Vec<_>) = line.into_iter().partition(|it| it.is_holder);
        let holder = |it: Contender| Holder { node: it.node, identity: it.identity, stat: it.stat };
        let holders = holders.into_iter().map(holder).collect();
        Self { waiting: waiters.len(), ..Self::new(path, kind, holders) }
    }
}

/// What a pass over the nodes has found, by the path of their parent.
#[derive(Default)]
struct Sightings {
    lines: BTreeMap<String, Vec<Contender>>,
    items: BTreeMap<String, usize>,
    claims: BTreeMap<String, Vec<Holder>>,
    worker_ids: BTreeMap<String, Vec<Holder>>,
    counts: BTreeMap<String, usize>,
    with_plans: BTreeSet<String>,
    /// The paths beside which there is an epoch.
    failovers: Vec<String>,
}

/// The recipes that have a holder, a waiter or an item, and all shard sets, in the order of their paths.
pub async fn find(client: &Client, root: &str, listing: &mut Listing) -> Result<Vec<Recipe>> {
    let (mut seen, mut ancestors) = (Sightings::default(), Vec::<Stat>::new());
    while let Some(node) = listing.next().await? {
        ancestors.truncate(path::depth_below(root, &node.path).unwrap_or(0));
        let parent = ancestors.last().copied();
        ancestors.push(node.stat);
        match parent {
            Some(parent) => seen.note(node, &parent),
            None if client.exists(&format!("{root}-epoch")).await.is_ok_and(|it| it.is_some()) => {
                seen.failovers.push(node.path);
            }
            None => {}
        }
    }
    let mut recipes = seen.fleets();
    recipes.extend(seen.semaphores(client, root).await?);
    recipes.extend(seen.queues(client).await?);
    for path in seen.failovers {
        let node = unless(ErrorKind::NoNode, client.get(&path).await)?;
        if let Some(node) = node.filter(|node| node.stat.ephemeral_owner != 0) {
            let active = Holder::new(path.clone(), &node.value, node.stat);
            recipes.push(Recipe::new(&path, Kind::Failover, vec![active]));
        }
    }
    for (folder, holders) in seen.worker_ids {
        let path = path::split(&folder).0;
        let waiting = seen.lines.remove(&path::join(path, "turn")).map_or(0, |line| line.len());
        recipes.push(Recipe { waiting, ..Recipe::new(path, Kind::WorkerIds, holders) });
    }
    for (path, line) in seen.lines {
        let line = Contender::line_up(line);
        recipes.push(Recipe::of_line(&path, kind_of(&line), line));
    }
    recipes.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(recipes)
}

impl Sightings {
    fn note(&mut self, node: SubtreeNode, parent_stat: &Stat) {
        let SubtreeNode { path, data, stat, .. } = node;
        let (parent, name) = path::split(&path);
        let is_ephemeral = stat.ephemeral_owner != 0;
        let holder = || Holder::new(path.clone(), &data, stat);
        let given_name = name.get(UNIQUE_PREFIX..).filter(|_| name.starts_with("_c_"));
        if is_item(name) && is_ephemeral {
            self.claims.entry(parent.to_owned()).or_default().push(holder());
        } else if is_item(name) {
            // A queue names its notes after their items. That of a first delivery is empty.
            let is_note = data.is_empty() || data.starts_with(b"zk-recipes:failure");
            if !(is_note && parent.ends_with("/failures")) {
                *self.items.entry(parent.to_owned()).or_default() += 1;
            }
        } else if parent.ends_with("/held")
            && given_name.is_some_and(|it| it.parse::<u32>().is_ok())
        {
            self.worker_ids.entry(parent.to_owned()).or_default().push(holder());
        } else if name == "count" {
            let count = str::from_utf8(&data).ok().and_then(|text| text.trim().parse().ok());
            self.counts.extend(count.map(|count| (parent.to_owned(), count)));
        } else if name == "plans" {
            self.with_plans.insert(parent.to_owned());
        } else if let Some(active) = path.strip_suffix("-epoch") {
            self.failovers.extend(path::validate(active).is_ok().then(|| active.to_owned()));
        } else if let Some((_, number)) = numbered(name) {
            // An id can end in digits by chance. The server's numbers stay below the parent's cversion.
            if Kind::of_contender(name) != Kind::Line || number < parent_stat.cversion.into() {
                let found = Contender::from_node(path.clone(), &Node { value: data, stat });
                if let Some(contender) = found {
                    self.lines.entry(parent.to_owned()).or_default().push(contender);
                }
            }
        }
    }

    fn fleets(&mut self) -> Vec<Recipe> {
        let mut fleets = Vec::new();
        for (root, count) in self.counts.iter().filter(|(root, _)| self.with_plans.contains(*root))
        {
            let mut fleet =
                Recipe { shards: Some(*count), ..Recipe::new(root, Kind::Shards, Vec::new()) };
            let owners = path::join(root, "owners/");
            let below = self.lines.range(owners.clone()..).map(|(lock, _)| lock.clone());
            for lock in below.take_while(|lock| lock.starts_with(&owners)).collect::<Vec<_>>() {
                let line = Contender::line_up(self.lines.remove(&lock).unwrap_or_default());
                let shard = Recipe::of_line(&lock, Kind::Lock, line);
                fleet.holders.extend(shard.holders);
                fleet.waiting += shard.waiting;
            }
            for part in ["ids", "members", "planner"] {
                self.lines.remove(&path::join(root, part));
            }
            fleets.push(fleet);
        }
        fleets
    }

    async fn semaphores(&mut self, client: &Client, root: &str) -> Result<Vec<Recipe>> {
        let has_leases = |(folder, line): &(&String, &Vec<Contender>)| {
            *folder != root && folder.ends_with("/leases") && kind_of(line) == Kind::Semaphore
        };
        let folders = self.lines.iter().filter(has_leases).map(|(folder, _)| folder.clone());
        let mut semaphores = Vec::new();
        for leases in folders.collect::<Vec<_>>() {
            let path = path::split(&leases).0;
            self.lines.remove(&leases);
            self.lines.remove(&path::join(path, "locks"));
            let line = Semaphore::contenders_at(client, path).await?;
            semaphores.push(Recipe::of_line(path, Kind::Semaphore, line));
        }
        Ok(semaphores)
    }

    async fn queues(&mut self, client: &Client) -> Result<Vec<Recipe>> {
        let mut queues = Vec::new();
        for (path, items) in &self.items {
            // This is beside the queue, and so may be outside the subtree.
            let lock_path = format!("{path}-locks");
            self.claims.remove(&lock_path);
            let mut holders = Vec::new();
            for (name, claim) in client.get_children(&lock_path, is_item).await? {
                let Node { value, stat } = claim?;
                holders.push(Holder::new(path::join(&lock_path, &name), &value, stat));
            }
            let waiting = items.saturating_sub(holders.len());
            queues.push(Recipe { waiting, ..Recipe::new(path, Kind::Queue, holders) });
        }
        let others = std::mem::take(&mut self.claims).into_iter();
        queues.extend(others.map(|(path, holders)| Recipe::new(&path, Kind::Claims, holders)));
        Ok(queues)
    }
}

fn kind_of(line: &[Contender]) -> Kind {
    line.first().map_or(Kind::Line, |first| Kind::of_contender(path::split(&first.node).1))
}

/// The start of a name, and the number that a server would have added to it.
fn numbered(name: &str) -> Option<(&str, i64)> {
    let (head, digits) = name.split_at_checked(name.len().checked_sub(path::SEQUENCE_DIGITS)?)?;
    Some((head, digits.parse().ok()?))
}

fn is_item(name: &str) -> bool {
    numbered(name).is_some_and(|(head, _)| head.starts_with("queue-") || head == "qn-")
}
