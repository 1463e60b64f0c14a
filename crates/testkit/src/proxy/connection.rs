//! One connection through a proxy: a reading and a writing thread for each direction.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::faults::{Faults, Loss};
use super::{Direction, Op};

/// Messages in transit in one direction, beyond which the sender has to wait.
const IN_TRANSIT: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Protocol {
    Client,
    Opaque,
    /// Between servers. In the caller's greeting, `alias` replaces the first address by the second.
    Peer {
        alias: Option<(SocketAddr, SocketAddr)>,
    },
}

/// Bytes, and when they are due at the other side.
type Parcel = (Instant, Vec<u8>);

#[derive(Debug)]
pub(super) struct Connection {
    caller: TcpStream,
    server: OnceLock<TcpStream>,
    protocol: Protocol,
    faults: Arc<Faults>,
    /// The xid of the request whose reply is to be lost, or 0.
    doomed: AtomicI32,
    resetting: AtomicBool,
}

impl Connection {
    pub(super) fn serve(
        caller: TcpStream,
        server: SocketAddr,
        protocol: Protocol,
        faults: &Arc<Faults>,
    ) {
        let connection = Arc::new(Self {
            caller,
            server: OnceLock::new(),
            protocol,
            faults: Arc::clone(faults),
            doomed: AtomicI32::new(0),
            resetting: AtomicBool::new(false),
        });
        faults.register(&connection);
        let _ = thread::Builder::new().spawn(move || connection.relay(server));
    }

    pub(super) fn close(&self) {
        // A reset needs the socket dropped with no FIN sent first.
        let how = if self.resetting.load(SeqCst) { Shutdown::Read } else { Shutdown::Both };
        let _ = self.caller.shutdown(how);
        let _ = self.server.get().map(|server| server.shutdown(Shutdown::Both));
    }

    pub(super) fn reset(&self) {
        self.resetting.store(true, SeqCst);
        let _ = SockRef::from(&self.caller).set_linger(Some(Duration::ZERO));
        self.close();
    }

    pub(super) fn hang_up_on_caller(&self) {
        let _ = self.caller.shutdown(Shutdown::Both);
    }

    fn relay(&self, address: SocketAddr) -> io::Result<()> {
        if !self.faults.pass(Direction::ToServer) {
            return Ok(());
        }
        let address = self.faults.state().redirect.unwrap_or(address);
        let server = self.dial(address)?;
        let server = self.server.get_or_init(|| server);
        server.set_nodelay(true)?;
        self.caller.set_nodelay(true)?;
        thread::scope(|scope| {
            for (from, to, direction) in [
                (&self.caller, server, Direction::ToServer),
                (server, &self.caller, Direction::ToClient),
            ] {
                let (sender, receiver) = sync_channel(IN_TRANSIT);
                scope.spawn(move || self.receive(from, direction, &sender));
                scope.spawn(move || self.deliver(&receiver, direction, to));
            }
        });
        Ok(())
    }

    fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        // A new leader listens only after its followers have dialled, and they dial only once
        // because we accepted.
        let retries = if matches!(self.protocol, Protocol::Peer { alias: None }) { 100 } else { 0 };
        for _ in 0..retries {
            match TcpStream::connect(address) {
                Ok(stream) => return Ok(stream),
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
        TcpStream::connect(address)
    }

    fn receive(&self, from: &TcpStream, direction: Direction, parcels: &SyncSender<Parcel>) {
        let mut reader = BufReader::with_capacity(64 * 1024, from);
        let mut greeting = true;
        while let Ok(mut bytes) = self.read_message(&mut reader) {
            if !self.inspect(&mut bytes, direction, std::mem::take(&mut greeting)) {
                return;
            }
            let due = Instant::now() + self.faults.state().delay;
            if parcels.send((due, bytes)).is_err() {
                return;
            }
        }
    }

    fn deliver(&self, parcels: &Receiver<Parcel>, direction: Direction, to: &TcpStream) {
        for (due, bytes) in parcels {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if self.carry(&bytes, direction, to).is_err() {
                break;
            }
        }
        self.faults.pass(direction);
        self.close();
    }

    /// Writes one message, as fast as its lane allows.
    fn carry(&self, mut bytes: &[u8], direction: Direction, mut to: &TcpStream) -> io::Result<()> {
        while !bytes.is_empty() {
            let (length, due) =
                self.faults.state().lane(direction).book(bytes.len(), Instant::now());
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if !self.faults.pass(direction) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            // Counted first, so that whoever has the bytes finds them in the count.
            self.faults.state().lane(direction).carried += length as u64;
            let (piece, rest) = bytes.split_at(length);
            to.write_all(piece)?;
            bytes = rest;
        }
        Ok(())
    }

    fn read_message(&self, reader: &mut BufReader<&TcpStream>) -> io::Result<Vec<u8>> {
        if let Protocol::Client = self.protocol {
            let mut length = [0; 4];
            reader.read_exact(&mut length)?;
            let mut frame = length.to_vec();
            reader.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
            return Ok(frame);
        }
        let bytes = reader.fill_buf()?.to_vec();
        reader.consume(bytes.len());
        if bytes.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
    }

    /// Applies the faults that depend on content, and says whether the message travels on.
    fn inspect(&self, bytes: &mut [u8], direction: Direction, greeting: bool) -> bool {
        match (self.protocol, direction, greeting) {
            (Protocol::Peer { alias: Some((real, alias)) }, Direction::ToServer, true) => {
                replace(bytes, real.to_string().as_bytes(), alias.to_string().as_bytes());
            }
            (Protocol::Client, Direction::ToServer, true) => {
                let mut state = self.faults.state();
                if let Some(session) = bytes.get_mut(20..28).filter(|session| **session != [0; 8])
                    && (std::mem::take(&mut state.swap_session) || state.never_resume)
                {
                    session.fill(0);
                }
            }
            (Protocol::Client, Direction::ToClient, true) => {
                let session =
                    field(bytes, 12).map(i64::from_be_bytes).filter(|session| *session != 0);
                self.faults.state().sessions.extend(session);
            }
            (Protocol::Client, Direction::ToServer, false) => {
                let (Some(xid @ 1..), Some(code)) = (int(bytes, 4), int(bytes, 8)) else {
                    return true;
                };
                match self.faults.on_request(Op::from_code(code)) {
                    Some(Loss::Request) => return false,
                    Some(Loss::Reply) => self.doomed.store(xid, SeqCst),
                    None => {}
                }
            }
            (Protocol::Client, Direction::ToClient, false) => {
                return int(bytes, 4).is_none_or(|xid| xid <= 0 || xid != self.doomed.load(SeqCst));
            }
            _ => {}
        }
        true
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn int(bytes: &[u8], offset: usize) -> Option<i32> {
    field(bytes, offset).map(i32::from_be_bytes)
}

/// Both texts have the same length, as every reserved port has five digits.
fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(start) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[start..].iter_mut().zip(new).for_each(|(byte, new)| *byte = *new);
    }
}
