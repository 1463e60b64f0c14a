//! TCP between machines. A socket is two ordered streams. Faults belong to the route from one machine to
//! another, so they strike each of its sockets, and only in that direction.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::message::Message;
use super::{Event, ProcessId, World};

const LATENCY: Duration = Duration::from_micros(100);
const JITTER: Duration = Duration::from_micros(200);
/// Keeps sums of times far from overflow.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) type SocketId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Address {
    Process(ProcessId),
    Server(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    /// A client, or a follower.
    Dialer,
    /// A client's server, or a follower's leader.
    Listener,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Dialer { Self::Listener } else { Self::Dialer }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum LinkFault {
    Cut,
    Reset,
    Stall,
    Release,
    Delay(Duration),
    Bandwidth(u64),
    Heal,
}

#[derive(Default)]
pub(super) struct Network {
    sockets: BTreeMap<SocketId, Socket>,
    sockets_opened: u64,
    /// Only those that have had a fault since they were last healed.
    routes: BTreeMap<(Address, Address), Route>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Route {
    pub(super) is_cut: bool,
    pub(super) is_stalled: bool,
    pub(super) delay: Duration,
    bytes_per_second: Option<u64>,
}

struct Socket {
    ends: [End; 2],
    is_broken: bool,
}

struct End {
    address: Address,
    is_open: bool,
    /// What is on its way to this end.
    incoming: VecDeque<Packet>,
    /// When the last byte sent to this end will have left, if bandwidth is limited.
    busy_until: Duration,
    /// The time of the event that will look at `incoming` next.
    due: Option<Duration>,
}

struct Packet {
    first_byte: Duration,
    last_byte: Duration,
    message: Message,
}

impl Network {
    pub(super) fn route(&self, from: Address, to: Address) -> Route {
        self.routes.get(&(from, to)).copied().unwrap_or_default()
    }

    /// Whether part of a long message has reached a client, which therefore hears no silence.
    pub(super) fn is_trickling(&self, id: SocketId, now: Duration) -> bool {
        self.sockets.get(&id).is_some_and(|Socket { ends: [client, server], .. }| {
            client.incoming.front().is_some_and(|packet| packet.first_byte <= now)
                && !self.route(server.address, client.address).is_stalled
        })
    }

    /// The ends that receive along a route for which `is_chosen` holds.
    fn ends(&self, is_chosen: impl Fn(Address, Address) -> bool) -> Vec<(SocketId, Side)> {
        let mut found = Vec::new();
        for (id, Socket { ends, .. }) in &self.sockets {
            for side in [Side::Dialer, Side::Listener] {
                if is_chosen(ends[side.other() as usize].address, ends[side as usize].address) {
                    found.push((*id, side));
                }
            }
        }
        found
    }
}

impl World {
    pub(super) fn open_socket(&mut self, dialer: Address, listener: Address) -> SocketId {
        let end = |address| End {
            address,
            is_open: true,
            incoming: VecDeque::new(),
            busy_until: Duration::ZERO,
            due: None,
        };
        self.network.sockets_opened += 1;
        let id = self.network.sockets_opened;
        self.network
            .sockets
            .insert(id, Socket { ends: [dialer, listener].map(end), is_broken: false });
        if self.network.route(dialer, listener).is_cut {
            self.break_socket(id);
        }
        id
    }

    pub(super) fn send(&mut self, id: SocketId, from: Side, message: Message) {
        let latency = LATENCY + self.jitter(JITTER);
        let Some(socket) = self.network.sockets.get_mut(&id) else { return };
        let [sender, receiver] = [from, from.other()].map(|side| &socket.ends[side as usize]);
        if socket.is_broken || !sender.is_open || !receiver.is_open {
            return;
        }
        let route = self.network.routes.get(&(sender.address, receiver.address));
        let route = route.copied().unwrap_or_default();
        let receiver = &mut socket.ends[from.other() as usize];
        let start = self.now.max(receiver.busy_until);
        receiver.busy_until = route.bytes_per_second.map_or(start, |rate| {
            start + Duration::from_nanos(message.size() as u64 * 1_000_000_000 / rate)
        });
        let [first_byte, last_byte] =
            [start, receiver.busy_until].map(|left| left + latency + route.delay);
        receiver.incoming.push_back(Packet { first_byte, last_byte, message });
        if receiver.due.is_none() && !route.is_stalled {
            self.expect_delivery(id, from.other(), last_byte);
        }
    }

    /// Closes one side. The other learns of it after all that was sent before.
    pub(super) fn close(&mut self, id: SocketId, side: Side) {
        self.send(id, side, Message::Closed);
        let Some(socket) = self.network.sockets.get_mut(&id) else { return };
        socket.ends[side as usize].is_open = false;
        socket.ends[side as usize].incoming.clear();
        if !socket.ends[side.other() as usize].is_open {
            self.network.sockets.remove(&id);
        }
    }

    /// Closes every socket of a machine whose program has died.
    pub(super) fn close_all(&mut self, address: Address) {
        for (id, side) in self.network.ends(|_, to| to == address) {
            self.close(id, side);
        }
    }

    /// Loses what is on its way, and tells both sides.
    pub(super) fn break_socket(&mut self, id: SocketId) {
        let time = self.now + LATENCY;
        let Some(socket) = self.network.sockets.get_mut(&id) else { return };
        socket.is_broken = true;
        for end in socket.ends.iter_mut().filter(|end| end.is_open) {
            end.incoming.clear();
            let message = Message::Closed;
            end.incoming.push_back(Packet { first_byte: time, last_byte: time, message });
        }
        self.expect_delivery(id, Side::Dialer, time);
        self.expect_delivery(id, Side::Listener, time);
    }

    pub(super) fn deliver(&mut self, id: SocketId, side: Side) {
        while let Some(socket) = self.network.sockets.get_mut(&id) {
            let from = socket.ends[side.other() as usize].address;
            let end = &mut socket.ends[side as usize];
            let to = end.address;
            end.due.take_if(|due| *due <= self.now);
            let Some(arrival) = end.incoming.front().map(|packet| packet.last_byte) else { return };
            let is_stalled =
                self.network.routes.get(&(from, to)).is_some_and(|route| route.is_stalled);
            let is_frozen = matches!(to, Address::Server(server) if self.servers[server].is_frozen);
            if is_frozen || is_stalled && !socket.is_broken {
                return;
            }
            if arrival > self.now {
                return self.expect_delivery(id, side, arrival);
            }
            let Some(Packet { message, .. }) = end.incoming.pop_front() else { return };
            if matches!(message, Message::Closed) {
                self.close(id, side);
            }
            match (from, to, side) {
                (_, Address::Process(_), _) => self.hear_server(id, message),
                (Address::Process(_), Address::Server(to), _) => self.hear_client(to, id, message),
                (_, Address::Server(to), Side::Dialer) => self.hear_leader(to, id, message),
                (Address::Server(from), Address::Server(to), Side::Listener) => {
                    self.hear_follower(to, from, id, message);
                }
            }
        }
    }

    /// Delivers the backlog of a server that was frozen.
    pub(super) fn resume_deliveries(&mut self, address: Address) {
        for (id, side) in self.network.ends(|_, to| to == address) {
            self.resume(id, side);
        }
    }

    pub(crate) fn strike(&mut self, pairs: &[(Address, Address)], fault: LinkFault) {
        for &(from, to) in pairs {
            trace!(self, "fault: {fault:?} from {} to {}", self.name(from), self.name(to));
            let route = self.network.routes.entry((from, to)).or_default();
            match fault {
                LinkFault::Cut => route.is_cut = true,
                LinkFault::Stall => route.is_stalled = true,
                LinkFault::Release => route.is_stalled = false,
                LinkFault::Delay(delay) => route.delay = delay.min(LONGEST_DELAY),
                LinkFault::Bandwidth(rate) => route.bytes_per_second = Some(rate),
                LinkFault::Heal => drop(self.network.routes.remove(&(from, to))),
                LinkFault::Reset => {}
            }
        }
        for (id, side) in self.network.ends(|from, to| pairs.contains(&(from, to))) {
            match fault {
                LinkFault::Reset => self.break_socket(id),
                LinkFault::Release => self.resume(id, side),
                LinkFault::Heal => self.hurry(id, side),
                _ => {}
            }
        }
        self.call_election();
    }

    pub(crate) fn heal(&mut self) {
        let pairs: Vec<_> = self.network.routes.keys().copied().collect();
        self.strike(&pairs, LinkFault::Heal);
        self.processes.iter_mut().for_each(|process| process.losses.clear());
    }

    fn hurry(&mut self, id: SocketId, side: Side) {
        let Some(socket) = self.network.sockets.get_mut(&id) else { return };
        let end = &mut socket.ends[side as usize];
        end.busy_until = self.now;
        end.incoming.iter_mut().for_each(|packet| packet.last_byte = self.now);
        self.resume(id, side);
    }

    /// The jitter lets the backlogs of several sockets race.
    fn resume(&mut self, id: SocketId, side: Side) {
        let time = self.now + self.jitter(JITTER);
        self.expect_delivery(id, side, time);
    }

    fn expect_delivery(&mut self, id: SocketId, side: Side, time: Duration) {
        let Some(socket) = self.network.sockets.get_mut(&id) else { return };
        let due = &mut socket.ends[side as usize].due;
        if due.is_none_or(|due| time < due) {
            *due = Some(time);
            self.schedule(time, Event::Deliver(id, side));
        }
    }
}
