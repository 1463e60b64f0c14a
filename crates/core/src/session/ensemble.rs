//! Follows the ensemble's own list of its servers, so that a client outlives every host that it was given.
//!
//! The list only adds to those hosts. It holds the names by which the servers know each other, which
//! behind a load balancer a client may not reach at all.

use std::net::IpAddr;

use tracing::{info, warn};

use super::{Connection, Fault, Settings};
use crate::transport::Host;
use crate::types::{ErrorKind, hosts, lock};

const CONFIG: &str = "/zookeeper/config";

/// Keeps the members up to date for as long as `connection` lasts.
pub(super) async fn follow(settings: &Settings, connection: &Connection) {
    let Some(members) = &settings.members else { return };
    loop {
        let (node, trigger) = match connection.get_and_watch(CONFIG).await {
            Ok(found) => found,
            Err(Fault::Throttled) => {
                settings.runtime.sleep(connection.session.timeout / 10).await;
                continue;
            }
            // Servers before 3.5 have no such node, and no members that could change.
            Err(Fault::Refused(error)) if error.kind() != ErrorKind::NoNode => {
                return warn!("cannot follow the ensemble's members: {}", error.problem());
            }
            Err(_) => return,
        };
        let found = parse(&String::from_utf8_lossy(&node.value), &settings.hosts, members.uses_tls);
        if std::mem::replace(&mut *lock(&members.hosts), found.clone()) != found {
            info!(hosts = settings.host_list(), "learned the ensemble's members");
        }
        trigger.await;
    }
}

/// Reads lines such as `server.1=zk1:2888:3888:participant;0.0.0.0:2181`, which may end in `;` and an
/// address for TLS. A server without an address for clients is left out.
fn parse(config: &str, given: &[Host], uses_tls: bool) -> Vec<Host> {
    let member = |line: &str| {
        let mut parts = line.strip_prefix("server.")?.split_once('=')?.1.split(';');
        let (peer, plain, secure) = (parts.next()?, parts.next()?, parts.next());
        let mut host = match secure {
            Some(secure) if uses_tls => address(secure)?,
            // Most servers do not list their port for TLS, so it is taken to be the same on all.
            None if uses_tls => Host { port: given.first()?.port, ..address(plain)? },
            _ => address(plain)?,
        };
        if host.name.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            let bracketed = peer.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            host.name = bracketed.or(peer.split_once(':'))?.0.to_owned();
        }
        // On the client's machine, a remote server's loopback address would be some other server.
        (!is_loopback(&host) || given.iter().any(is_loopback)).then_some(host)
    };
    config.lines().filter_map(member).collect()
}

fn address(text: &str) -> Option<Host> {
    match text.trim().parse() {
        Ok(port) => Some(Host { name: "0.0.0.0".into(), port }),
        Err(_) => hosts::parse(text).ok()?.0.pop(),
    }
}

fn is_loopback(host: &Host) -> bool {
    host.name == "localhost" || host.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_member_gives_its_address_for_clients() {
        let config = "server.1=a:2888:3888:participant;0.0.0.0:2181\n\
                      server.2=[fd00::2]:2888:3888:observer;[0:0:0:0:0:0:0:0]:2182\n\
                      server.3=c:2888:3888:participant;front:2183;front:2283\n\
                      server.4=d:2888:3888:participant\n\
                      server.5=e:2888:3888:participant;localhost:2181\n\
                      group.1=1:2:3\nversion=100000000";
        let given = hosts::parse("balancer:2281").unwrap().0;
        let found =
            |tls| parse(config, &given, tls).iter().map(Host::to_string).collect::<Vec<_>>();
        assert_eq!(found(false), ["a:2181", "[fd00::2]:2182", "front:2183"]);
        assert_eq!(found(true), ["a:2281", "[fd00::2]:2281", "front:2283"]);
    }
}
