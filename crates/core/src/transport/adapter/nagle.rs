//! Turns Nagle's algorithm off on the library's socket, as ZooKeeper's own client does.
//!
//! With it on, a request that is written while another is unanswered waits for that answer, so two
//! requests that are queued together take two round trips. The library has no option for this, writes
//! each request by itself, and does not show its socket. But Unix gives a new socket the lowest free
//! descriptor, so the socket is found by noting that number whenever the library may be about to open it.
//! If other threads open many files at that moment it is missed, which costs only speed.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use nix::sys::socket::{SockaddrStorage, getpeername};
use socket2::{Domain, SockRef, Socket, Type};

/// How many other descriptors may be opened just before the socket, as by the library's own start-up.
const SLACK: RawFd = 8;

/// The lowest free descriptor before each step of connecting.
#[derive(Default)]
pub(super) struct SocketSearch(Vec<RawFd>);

impl SocketSearch {
    pub(super) fn note_next_descriptor(&mut self) {
        let next = Socket::new(Domain::UNIX, Type::STREAM, None).map(|probe| probe.as_raw_fd());
        self.0.extend(next.ok().filter(|next| !self.0.contains(next)));
    }

    /// Sets `TCP_NODELAY` on each candidate that is connected to the server's `port`. Any but the
    /// library's is another connection to ZooKeeper, which it does no harm.
    pub(super) fn disable_nagle(self, port: u16) {
        let candidates = self.0.into_iter().flat_map(|first| first..first.saturating_add(SLACK));
        for descriptor in candidates.filter(|descriptor| peer_port(*descriptor) == Some(port)) {
            // SAFETY: it was open a moment ago, and is borrowed for one call that sets a flag and touches
            // no memory of ours. If another thread has closed it since, that call fails or sets the flag
            // on another socket, and neither is unsound.
            #[allow(unsafe_code)]
            let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
            let _ = SockRef::from(&socket).set_tcp_nodelay(true);
        }
    }
}

fn peer_port(descriptor: RawFd) -> Option<u16> {
    let peer: SockaddrStorage = getpeername(descriptor).ok()?;
    peer.as_sockaddr_in().map(|it| it.port()).or(peer.as_sockaddr_in6().map(|it| it.port()))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_socket_to_the_servers_port_is_changed() {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let (server, other) = (listen(), listen());
        let mut search = SocketSearch::default();
        search.note_next_descriptor();
        let connect = |to: &TcpListener| TcpStream::connect(to.local_addr().unwrap()).unwrap();
        let (unrelated, ours) = (connect(&other), connect(&server));
        search.disable_nagle(server.local_addr().unwrap().port());
        assert_eq!((ours.nodelay().unwrap(), unrelated.nodelay().unwrap()), (true, false));
    }
}
