//! A relay in front of a server, which a test tells how to fail and asks what has passed.

mod connection;
mod faults;
mod lane;
mod op;
#[cfg(test)]
mod tests;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use self::connection::{Connection, Protocol};
use self::faults::{Faults, Gate, Loss, Trap};
pub use self::lane::Direction;
pub use self::op::Op;
use crate::port::Port;
use crate::wait::require_real_time;
use crate::{Result, expire};

/// A link to one server that fails on demand. Connect through its address instead of the server's.
///
/// ```
/// use zk_recipes_testkit::{Op, TestServer};
///
/// # #[tokio::main] async fn main() -> Result<(), zk_recipes_testkit::Error> {
/// let proxy = TestServer::shared().await?.proxy()?;
/// let hosts = proxy.connect_string(); // give this to the service under test
///
/// proxy.lose_reply(Op::Create); // its next create is applied, but it never hears so
/// # assert!(proxy.is_armed() && !hosts.is_empty()); Ok(()) }
/// ```
///
/// It runs on threads of its own, so it keeps its timing when the test's runtime is busy.
#[derive(Debug)]
pub struct Proxy {
    faults: Arc<Faults>,
    port: Port,
    server: SocketAddr,
}

impl Proxy {
    /// Starts a proxy to the plain client port at `server`.
    pub fn start(server: SocketAddr) -> Result<Self> {
        Self::listen(Port::reserve()?, server, Protocol::Client)
    }

    /// Starts a proxy to a TLS port. It cannot see requests, so it cannot count or single them out.
    pub fn start_opaque(server: SocketAddr) -> Result<Self> {
        Self::listen(Port::reserve()?, server, Protocol::Opaque)
    }

    pub(crate) fn between_servers(
        port: Port,
        server: SocketAddr,
        alias: Option<(SocketAddr, SocketAddr)>,
    ) -> Result<Self> {
        Self::listen(port, server, Protocol::Peer { alias })
    }

    fn listen(port: Port, server: SocketAddr, protocol: Protocol) -> Result<Self> {
        require_real_time()?;
        let listener = TcpListener::bind(port.address)?;
        let faults = Arc::new(Faults::default());
        let shared = Arc::clone(&faults);
        std::thread::Builder::new().name("zk-proxy".into()).spawn(move || {
            for caller in
                listener.incoming().take_while(|_| shared.state().gate != Gate::Gone).flatten()
            {
                Connection::serve(caller, server, protocol, &shared);
            }
        })?;
        Ok(Self { faults, port, server })
    }

    /// The address for clients.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The hosts to give a client.
    pub fn connect_string(&self) -> String {
        self.address().to_string()
    }

    /// Closes every connection, and each new one until [`heal`](Self::heal).
    pub fn cut(&self) {
        self.faults.set_gate(Gate::Cut);
        self.faults.connections().iter().for_each(|connection| connection.close());
    }

    /// Aborts every connection with a TCP reset. New ones work.
    pub fn reset(&self) {
        self.faults.connections().iter().for_each(|connection| connection.reset());
    }

    /// Passes nothing on, not even a close, until [`heal`](Self::heal) delivers it all late.
    pub fn silence(&self) {
        self.hold(Direction::ToServer);
        self.hold(Direction::ToClient);
    }

    /// Like [`silence`](Self::silence), in one direction only.
    pub fn hold(&self, direction: Direction) {
        self.faults.set_held(direction, true);
    }

    /// Delivers what was held in one direction, and lets later traffic follow.
    pub fn release(&self, direction: Direction) {
        self.faults.set_held(direction, false);
    }

    /// Carries at most this many bytes a second in each direction, over all connections together. A
    /// large message arrives gradually, and those behind it on its connection wait.
    pub fn limit_bandwidth(&self, bytes_per_second: u64) {
        self.set_bandwidth(Some(bytes_per_second));
    }

    /// Delays everything by this much in each direction, without limiting throughput.
    pub fn delay(&self, each_way: Duration) {
        self.faults.state().delay = each_way;
    }

    /// Ends a cut, a silence, a hold, a delay and a limit on bandwidth.
    pub fn heal(&self) {
        self.set_bandwidth(None);
        self.delay(Duration::ZERO);
        self.faults.set_gate(Gate::Open);
    }

    /// Lets the next request of this kind reach the server, and closes the connection in place of
    /// its reply.
    pub fn lose_reply(&self, op: Op) {
        self.arm(Trap { op: Some(op), skip: 0, loss: Loss::Reply });
    }

    /// Like [`lose_reply`](Self::lose_reply), for the request that follows `skip` others of any kind.
    pub fn lose_reply_after(&self, skip: usize) {
        self.arm(Trap { op: None, skip, loss: Loss::Reply });
    }

    /// Closes the connection in place of the next request of this kind, which the server never sees.
    pub fn lose_request(&self, op: Op) {
        self.arm(Trap { op: Some(op), skip: 0, loss: Loss::Request });
    }

    /// Whether the last request or reply to lose is still to come.
    pub fn is_armed(&self) -> bool {
        self.faults.state().trap.is_some()
    }

    /// Forgets a request or reply to lose that has not come.
    pub fn disarm(&self) {
        self.faults.state().trap = None;
    }

    /// Makes the server answer the next reconnect with a new session, as some servers do.
    pub fn swap_session_on_reconnect(&self) {
        self.faults.state().swap_session = true;
    }

    /// Makes the server answer every reconnect with a new session, as ClickHouse Keeper does.
    pub fn never_resume_sessions(&self) {
        self.faults.state().never_resume = true;
    }

    /// Sends new connections to another server, as a load balancer may. Open ones stay where they are.
    pub fn redirect(&self, server: SocketAddr) {
        self.faults.state().redirect = Some(server);
    }

    /// How many bytes have been delivered in this direction.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.faults.state().lane(direction).carried
    }

    /// How many requests of this kind have passed.
    pub fn requests(&self, op: Op) -> u64 {
        self.faults.state().requests.get(&op).copied().unwrap_or(0)
    }

    /// How many connections clients have opened, the refused ones included.
    pub fn connections_opened(&self) -> u64 {
        self.faults.state().opened
    }

    /// Expires every session that has connected through this proxy, as
    /// [`TestServer::expire_session`](crate::TestServer::expire_session) does.
    pub async fn expire_sessions(&self) -> Result<()> {
        let sessions = std::mem::take(&mut self.faults.state().sessions);
        for session in sessions {
            expire::expire(self.server, session).await?;
        }
        Ok(())
    }

    /// Closes the dialling side only, so that the other side learns nothing during a silence.
    pub(crate) fn hang_up_on_callers(&self) {
        self.faults.connections().iter().for_each(|connection| connection.hang_up_on_caller());
    }

    fn set_bandwidth(&self, limit: Option<u64>) {
        self.faults.state().lanes.iter_mut().for_each(|lane| lane.bytes_per_second = limit);
    }

    fn arm(&self, trap: Trap) {
        self.faults.state().trap = Some(trap);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.faults.set_gate(Gate::Gone);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address());
    }
}
