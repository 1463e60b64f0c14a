//! What a proxy does to bytes, seen from plain sockets at both of its ends.

use std::io::{Read, Write};
use std::time::Instant;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// The client's and the server's end of a new connection through `proxy`.
fn ends(proxy: &Proxy, server: &TcpListener) -> (TcpStream, TcpStream) {
    let ends = (TcpStream::connect(proxy.address()).unwrap(), server.accept().unwrap().0);
    ends.0.set_read_timeout(Some(PATIENCE)).unwrap();
    ends.1.set_read_timeout(Some(PATIENCE)).unwrap();
    ends
}

fn relay() -> (Proxy, TcpListener) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    (Proxy::start_opaque(server.local_addr().unwrap()).unwrap(), server)
}

#[test]
fn a_hold_keeps_back_one_direction_until_it_is_released() {
    for (held, open) in
        [(Direction::ToServer, Direction::ToClient), (Direction::ToClient, Direction::ToServer)]
    {
        let (proxy, server) = relay();
        let (client, server) = ends(&proxy, &server);
        let (mut sender, mut receiver) =
            if held == Direction::ToServer { (client, server) } else { (server, client) };
        proxy.hold(held);
        sender.write_all(b"late").unwrap();
        for _ in 0..100 {
            receiver.write_all(b"x").unwrap();
            sender.read_exact(&mut [0]).unwrap();
        }
        assert_eq!((proxy.bytes(held), proxy.bytes(open)), (0, 100));

        drop(sender);
        proxy.release(held);
        assert_eq!(std::io::read_to_string(receiver).unwrap(), "late");
        assert_eq!(proxy.bytes(held), 4);
    }
}

#[test]
fn connections_share_a_limited_link_and_a_large_message_arrives_gradually() {
    let (proxy, server) = relay();
    let mut connections = [ends(&proxy, &server), ends(&proxy, &server)];
    let (message, began) = (vec![7; 30_000], Instant::now());
    proxy.limit_bandwidth(1_000);
    connections.iter_mut().for_each(|(client, _)| client.write_all(&message).unwrap());
    for (_, server) in &mut connections {
        server.read_exact(&mut [0; 200]).unwrap();
    }
    let carried = proxy.bytes(Direction::ToServer);
    assert!((400..=began.elapsed().as_millis() as u64 + 20).contains(&carried), "{carried}");

    proxy.heal();
    for (_, server) in &mut connections {
        server.read_exact(&mut vec![0; message.len() - 200]).unwrap();
    }
    assert_eq!(proxy.bytes(Direction::ToServer), 60_000);
}
