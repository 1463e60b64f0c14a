//! Turns Nagle's algorithm off on the library's socket, as ZooKeeper's own client does.
//!
//! With it on, a request that is written while another is unanswered waits for that answer, so two
//! requests that are queued together take two round trips. The library has no option for this, writes
//! each request by itself, and does not show its socket. But Unix gives a new socket the lowest free
//! descriptor, so the socket is found by noting that number whenever the library may be about to open it.
//! If other threads open many files at that moment, all of the process's descriptors are looked at.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use nix::sys::socket::{SockaddrStorage, getpeername};
use socket2::{Domain, SockRef, Socket, Type};

/// How many other descriptors may be opened just before the socket, as by the library's own start-up.
const SLACK: RawFd = 8;
/// How long a connection waits for the search of all descriptors, which then goes on without it.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

/// The lowest free descriptor before each step of connecting.
#[derive(Default)]
pub(super) struct SocketSearch(Vec<RawFd>);

impl SocketSearch {
    pub(super) fn note_next_descriptor(&mut self) {
        let next = Socket::new(Domain::UNIX, Type::STREAM, None).map(|probe| probe.as_raw_fd());
        self.0.extend(next.ok().filter(|next| !self.0.contains(next)));
    }

    /// Sets `TCP_NODELAY` on the new socket to `port` at one of `addresses`, and says whether it found
    /// one. If it takes another connection to the same server for the library's, it does that no harm.
    pub(super) async fn disable_nagle(self, addresses: &[IpAddr], port: u16) -> bool {
        let server = Server { addresses: addresses.to_vec(), port };
        // One that has the option already is an earlier connection, and says nothing about this one.
        let mut candidates =
            self.0.into_iter().flat_map(|first| first..first.saturating_add(SLACK));
        if candidates.any(|descriptor| server.set_nodelay(descriptor) == Some(false)) {
            return true;
        }
        // A process may have a million descriptors, which would hold up the runtime.
        let search = tokio::task::spawn_blocking(move || {
            open_descriptors().filter_map(|descriptor| server.set_nodelay(descriptor)).count() > 0
        });
        tokio::time::timeout(LONGEST_WAIT, search)
            .await
            .map_or(true, |found| found.unwrap_or(false))
    }
}

struct Server {
    addresses: Vec<IpAddr>,
    port: u16,
}

impl Server {
    /// If `descriptor` is connected to this server, sets the option and gives its old value.
    fn set_nodelay(&self, descriptor: RawFd) -> Option<bool> {
        peer(descriptor).filter(|(address, port)| *port == self.port && self.is_at(*address))?;
        // SAFETY: it was open a moment ago, and is borrowed for two calls that read and set a flag. If
        // another thread has closed it since, they fail or reach another socket, and neither is unsound.
        #[allow(unsafe_code)]
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let socket = SockRef::from(&socket);
        let old = socket.tcp_nodelay().ok()?;
        socket.set_tcp_nodelay(true).ok().map(|()| old)
    }

    fn is_at(&self, peer: IpAddr) -> bool {
        // A connection to `0.0.0.0` goes to the loopback address.
        self.addresses.iter().any(|address| {
            address.to_canonical() == peer.to_canonical()
                || (address.is_unspecified() && peer.is_loopback())
        })
    }
}

fn peer(descriptor: RawFd) -> Option<(IpAddr, u16)> {
    let peer: SockaddrStorage = getpeername(descriptor).ok()?;
    let v4 = peer.as_sockaddr_in().map(|it| (it.ip().into(), it.port()));
    v4.or(peer.as_sockaddr_in6().map(|it| (it.ip().into(), it.port())))
}

fn open_descriptors() -> impl Iterator<Item = RawFd> {
    let listing = std::fs::read_dir("/proc/self/fd").or_else(|_| std::fs::read_dir("/dev/fd"));
    listing.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    fn begin() -> (SocketSearch, TcpListener) {
        let (mut search, server) =
            (SocketSearch::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        search.note_next_descriptor();
        (search, server)
    }

    fn connect(to: &TcpListener) -> TcpStream {
        TcpStream::connect(to.local_addr().unwrap()).unwrap()
    }

    async fn finish(search: SocketSearch, server: &TcpListener) {
        let server = server.local_addr().unwrap();
        assert!(search.disable_nagle(&[server.ip()], server.port()).await);
    }

    #[tokio::test]
    #[cfg(target_os = "linux")]
    async fn only_a_socket_to_the_servers_address_is_changed() {
        let (search, server) = begin();
        let port = server.local_addr().unwrap().port();
        let others = [SocketAddr::from(([127, 0, 0, 2], port)), ([127, 0, 0, 1], 0).into()];
        let others = others.map(|address| TcpListener::bind(address).unwrap());
        let sockets = [&others[0], &others[1], &server].map(connect);
        finish(search, &server).await;
        assert_eq!(sockets.map(|socket| socket.nodelay().unwrap()), [false, false, true]);
    }

    #[tokio::test]
    async fn a_socket_is_found_behind_many_files_and_an_earlier_connection() {
        let (search, server) = begin();
        let earlier = connect(&server);
        earlier.set_nodelay(true).unwrap();
        let _files: Vec<_> = (0..100).map(|_| File::open("/dev/null").unwrap()).collect();
        let ours = connect(&server);
        finish(search, &server).await;
        assert!(ours.nodelay().unwrap());
    }

    #[tokio::test]
    async fn a_miss_is_reported() {
        let (search, server) = begin();
        let server = server.local_addr().unwrap();
        assert!(!search.disable_nagle(&[server.ip()], server.port()).await);
    }
}
