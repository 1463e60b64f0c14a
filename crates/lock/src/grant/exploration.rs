//! Tries every order in which a few contenders and their server can act, with real [`Waiter`]s.
//!
//! A listing is taken at one moment and read at a later one, and so is each watch's event. Anybody may give up at
//! any point, and any writer may downgrade. Other clients are taken to wait correctly: what matters of them is what
//! their nodes show. No state may have two rivals that hold, or a waiter that is stuck with no rival ahead.

use std::collections::{BTreeMap, HashSet};

use super::{Departure, Event, Next, Rival, Role, Waiter};
use crate::order;

/// A node: the number of its owner, and whether a downgrade made it.
type Id = (usize, bool);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Player {
    /// How its node's name ends.
    name: &'static str,
    /// Its session, if it runs this release.
    session: Option<u8>,
    writes_before_downgrade: bool,
}

const fn ours(name: &'static str, session: u8) -> Player {
    Player { name, session: Some(session), writes_before_downgrade: true }
}

const MARKED_WRITE: &str = "_c_00000000-0000-8000-8000-000000000000-__WRIT__0000000001";
const PLAIN_WRITE: &str = "_c_00000000-0000-4000-8000-000000000000-__WRIT__0000000001";
const MUTEX: Player = ours("_c_00000000-0000-4000-8000-000000000000-lock-0000000001", 0);
const READER: Player = ours("_c_00000000-0000-4000-8000-000000000000-__READ__0000000001", 0);
const WRITER: Player = ours(MARKED_WRITE, 0);
const OTHER_READER: Player = ours(READER.name, 1);
const OTHER_WRITER: Player = ours(MARKED_WRITE, 1);
/// Curator's writers and those of release 0.1 have the same names, and downgrade in the same way.
const CURATOR_OR_0_1: Player =
    Player { name: PLAIN_WRITE, session: None, writes_before_downgrade: false };
const RELEASE_0_2: Player =
    Player { name: MARKED_WRITE, session: None, writes_before_downgrade: true };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Waiting(Box<Knowledge>),
    Holding,
    /// It has made its read node.
    Downgrading,
    /// It has written to its write node, if it does that.
    Announced,
    Reading,
    /// It holds nothing, and one node of it is left.
    Leaving(Id),
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Knowledge {
    /// Keeping two is enough to have lines that are too long to keep.
    waiter: Waiter<Id, 2>,
    listing_on_its_way: Option<Vec<Id>>,
    watches: BTreeMap<Id, Watch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Watch {
    Set(Departure),
    Fired(Departure),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Node {
    is_written: bool,
    handover: Option<Departure>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    phases: Vec<Phase>,
    nodes: BTreeMap<Id, Node>,
}

struct Cast {
    players: Vec<Player>,
    roles: Vec<Role>,
}

impl Cast {
    fn role(&self, (owner, is_downgrade): Id) -> Role {
        if is_downgrade { Role::Reader } else { self.roles[owner] }
    }

    fn are_rivals(&self, one: Id, other: Id) -> bool {
        one.0 != other.0 && [one, other].iter().any(|id| self.role(*id) != Role::Reader)
    }

    fn rivals_ahead(&self, world: &World, me: usize) -> Vec<Id> {
        world
            .nodes
            .keys()
            .copied()
            .filter(|id| id.0 < me && self.are_rivals(*id, (me, false)))
            .collect()
    }

    fn is_sibling(&self, me: usize, id: Id) -> bool {
        self.players[me].session == self.players[id.0].session
    }

    fn handover(&self, world: &World, me: usize, id: Id) -> Option<Departure> {
        world.nodes.get(&id)?.handover.filter(|_| self.is_sibling(me, id))
    }

    /// The worlds that follow when a waiter hears or asks something.
    fn waits(&self, world: &World, me: usize, known: &Knowledge) -> Vec<World> {
        let then = |change: &dyn Fn(&mut Knowledge)| {
            let mut known = known.clone();
            change(&mut known);
            let is_granted = known.waiter.next() == Next::Granted;
            world
                .with(me, if is_granted { Phase::Holding } else { Phase::Waiting(Box::new(known)) })
        };
        let ahead = self.rivals_ahead(world, me);
        if self.players[me].session.is_none() {
            return Vec::from_iter(ahead.is_empty().then(|| world.with(me, Phase::Holding)));
        }
        let left = |id: Id, how| {
            then(&|known| {
                known.watches.remove(&id);
                known.waiter.step(Event::Left(id, how));
            })
        };
        match (known.waiter.next(), &known.listing_on_its_way) {
            (Next::Watch(rivals), _) => {
                let step = |rival: &Rival<Id>| match (
                    known.watches.get(&rival.id),
                    world.nodes.get(&rival.id),
                ) {
                    (Some(Watch::Set(_)), _) => None,
                    (Some(Watch::Fired(how)), _) => Some(left(rival.id, *how)),
                    (None, None) => Some(left(rival.id, Departure::Deleted)),
                    (None, Some(node)) => {
                        let how = if node.is_written {
                            Departure::Deleted
                        } else {
                            Departure::DeletedUnwritten
                        };
                        Some(then(&|known| known.watches.extend([(rival.id, Watch::Set(how))])))
                    }
                };
                let handed_over =
                    |it: &Rival<Id>| Some(left(it.id, self.handover(world, me, it.id)?));
                rivals
                    .iter()
                    .flat_map(|rival| [step(rival), handed_over(rival)])
                    .flatten()
                    .collect()
            }
            (_, None) => vec![then(&|known| known.listing_on_its_way = Some(ahead.clone()))],
            (_, Some(listing)) => vec![then(&|known| {
                let rivals = listing.iter().filter(|id| self.handover(world, me, **id).is_none());
                let rival = |&id: &Id| Rival {
                    id,
                    role: self.role(id),
                    is_sibling: self.is_sibling(me, id),
                };
                known.listing_on_its_way = None;
                known.waiter.step(Event::Listed(rivals.map(rival).collect()));
            })],
        }
    }

    /// The worlds that follow when somebody gives up, releases or downgrades.
    fn acts(&self, world: &World, me: usize) -> Vec<World> {
        let (own, read) = ((me, false), (me, true));
        let hand_over =
            |id: Id, how| world.with(me, Phase::Leaving(id)).edit(id, |it| it.handover = Some(how));
        match world.phases[me] {
            Phase::Waiting(_) => vec![hand_over(own, Departure::HandedOver)],
            Phase::Holding => match self.role(own) {
                Role::Reader => vec![hand_over(own, Departure::HandedOver)],
                Role::Exclusive => vec![hand_over(own, Departure::HandedOverFromFront)],
                _ => vec![
                    hand_over(own, Departure::HandedOverFromFront),
                    world.with(me, Phase::Downgrading).edit(read, |_| ()),
                ],
            },
            Phase::Downgrading if self.players[me].writes_before_downgrade => {
                let written = world.with(me, Phase::Announced).edit(own, |it| it.is_written = true);
                vec![written.fire(own, |_| None)]
            }
            Phase::Downgrading | Phase::Announced => {
                vec![world.with(me, Phase::Reading).delete(own)]
            }
            Phase::Reading => vec![hand_over(read, Departure::HandedOver)],
            Phase::Leaving(id) => vec![world.with(me, Phase::Gone).delete(id)],
            Phase::Gone => Vec::new(),
        }
    }

    fn joins(&self, world: &World) -> Option<World> {
        let (me, mut world) = (world.phases.len(), world.clone());
        let waiter = Waiter::new(*self.roles.get(me)?);
        let known = Knowledge { waiter, listing_on_its_way: None, watches: BTreeMap::new() };
        world.phases.push(Phase::Waiting(Box::new(known)));
        Some(world.edit((me, false), |_| ()))
    }

    fn has_two_holders(&self, world: &World) -> bool {
        let holds = |(me, phase): (usize, &Phase)| match phase {
            Phase::Holding | Phase::Downgrading | Phase::Announced => Some((me, false)),
            Phase::Reading => Some((me, true)),
            _ => None,
        };
        let holders = Vec::from_iter(world.phases.iter().enumerate().filter_map(holds));
        holders.iter().any(|one| holders.iter().any(|other| self.are_rivals(*one, *other)))
    }
}

impl World {
    fn with(&self, me: usize, phase: Phase) -> Self {
        let mut world = self.clone();
        world.phases[me] = phase;
        world
    }

    fn edit(mut self, id: Id, change: impl FnOnce(&mut Node)) -> Self {
        change(self.nodes.entry(id).or_default());
        self
    }

    fn delete(mut self, id: Id) -> Self {
        self.nodes.remove(&id);
        self.fire(id, |how| Some(Watch::Fired(how)))
    }

    fn fire(mut self, id: Id, event: impl Fn(Departure) -> Option<Watch>) -> Self {
        for phase in &mut self.phases {
            if let Phase::Waiting(known) = phase
                && let Some(Watch::Set(how)) = known.watches.remove(&id)
            {
                known.watches.extend(event(how).map(|watch| (id, watch)));
            }
        }
        self
    }
}

/// Lets `players` join in this order, and gives the first fault that any order of events leads to.
fn explore(players: &[Player]) -> Result<(), String> {
    let roles = players.iter().map(|player| order::role(player.name)).collect();
    let cast = Cast { players: players.to_vec(), roles };
    let (mut seen, mut unexplored) = (HashSet::new(), vec![World::default()]);
    while let Some(world) = unexplored.pop() {
        if cast.has_two_holders(&world) {
            return Err(format!("two holders among {players:?}: {world:?}"));
        }
        let mut next = Vec::from_iter(cast.joins(&world));
        for (me, phase) in world.phases.iter().enumerate() {
            next.extend(cast.acts(&world, me));
            let Phase::Waiting(known) = phase else { continue };
            let steps = cast.waits(&world, me, known);
            if steps.is_empty() && cast.rivals_ahead(&world, me).is_empty() {
                return Err(format!("{me} is stuck among {players:?}: {world:?}"));
            }
            next.extend(steps);
        }
        unexplored.extend(
            next.into_iter().filter(|world| !seen.contains(world) && seen.insert(world.clone())),
        );
    }
    Ok(())
}

/// Every line of this `length` that can be made of `players`.
fn lines(players: &[Player], length: u32) -> impl Iterator<Item = Vec<Player>> {
    let count = players.len();
    (0..count.pow(length))
        .map(move |code| (0..length).map(|at| players[code / count.pow(at) % count]).collect())
}

#[test]
fn any_three_contenders_exclude_each_other_and_all_get_their_turn() -> Result<(), String> {
    let players = [MUTEX, READER, WRITER, OTHER_READER, OTHER_WRITER, CURATOR_OR_0_1, RELEASE_0_2];
    lines(&players, 3).try_for_each(|line| explore(&line))
}

#[test]
fn a_writer_behind_any_three_excludes_them_and_gets_its_turn() -> Result<(), String> {
    lines(&[READER, WRITER, CURATOR_OR_0_1], 3)
        .try_for_each(|line| explore(&[&line[..], &[WRITER]].concat()))
}

#[test]
fn a_downgrade_that_the_next_writer_does_not_look_for_is_found() {
    let silent = Player { writes_before_downgrade: false, ..RELEASE_0_2 };
    assert!(explore(&[silent, WRITER]).is_err_and(|fault| fault.starts_with("two holders")));
}
