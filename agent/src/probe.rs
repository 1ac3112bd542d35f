//! Finding out whether anything answers at another node's addresses.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
};

use coroner_protocol::{PROBE_TIME, Probe};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket},
};
use tokio::{net::TcpStream, time::timeout};

const MOST_ATTEMPTS: usize = 64;
/// Empty echo requests. The kernel fills in the checksum for IPv6.
const ECHO_V4: [u8; 8] = [8, 0, 0xf7, 0xff, 0, 0, 0, 0];
const ECHO_V6: [u8; 8] = [128, 0, 0, 0, 0, 0, 0, 0];
/// The ICMPv6 types up to this are errors and echoes.
const ECHO_REPLY_V6: u8 = 129;

pub async fn probe(addresses: &[IpAddr], ports: &[u16]) -> Probe {
    if addresses.len() * ports.len() > MOST_ATTEMPTS {
        return Probe::Unknown;
    }
    let mut attempts = FuturesUnordered::new();
    for address in addresses.iter().copied().filter(has_route) {
        attempts.push(timeout(PROBE_TIME, hear_icmp(address).boxed()));
        attempts.extend(ports.iter().map(|port| timeout(PROBE_TIME, connect((address, *port).into()).boxed())));
    }
    let mut finding = None;
    while let Some(attempt) = attempts.next().await {
        match attempt.map_or(Probe::Silent, |outcome| interpret(outcome.err())) {
            Probe::Answered => return Probe::Answered,
            probe if finding != Some(Probe::Unknown) => finding = Some(probe),
            _ => {}
        }
    }
    finding.unwrap_or(Probe::Unknown)
}

/// An address of a family that this node lacks says nothing either way. Connecting a UDP socket sends no packet.
fn has_route(target: &IpAddr) -> bool {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let outcome = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((*target, 1)));
    let errno = outcome.err().and_then(|error| error.raw_os_error()).map(Errno::from_raw);
    !matches!(errno, Some(Errno::ENETUNREACH | Errno::EADDRNOTAVAIL | Errno::EAFNOSUPPORT))
}

async fn connect(target: SocketAddr) -> io::Result<()> {
    TcpStream::connect(target).await.map(drop)
}

/// Pings `target`, and returns on any ICMP from it, whatever that answers.
///
/// A firewall's rejection fails a connection just as a router's "no such host" does, and is sent to each peer only
/// once a second, so another program on this node may get ours.
async fn hear_icmp(target: IpAddr) -> io::Result<()> {
    let (family, protocol, echo) = match target {
        IpAddr::V4(_) => (AddressFamily::Inet, SockProtocol::Icmp, ECHO_V4),
        IpAddr::V6(_) => (AddressFamily::Inet6, SockProtocol::IcmpV6, ECHO_V6),
    };
    let raw = socket(family, SockType::Raw, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, protocol)?;
    let socket = tokio::net::UdpSocket::from_std(raw.into())?;
    // Listening is worth it even where pings may not be sent.
    _ = socket.send_to(&echo, (target, 0)).await;
    loop {
        let mut first_byte = [0];
        let (_, sender) = socket.recv_from(&mut first_byte).await?;
        // A switch may answer neighbour discovery in a dead machine's name.
        if sender.ip() == target && (target.is_ipv4() || first_byte[0] <= ECHO_REPLY_V6) {
            return Ok(());
        }
    }
}

fn interpret(error: Option<io::Error>) -> Probe {
    match error.map(|error| error.kind()) {
        None | Some(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset) => Probe::Answered,
        Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::TimedOut) => Probe::Silent,
        Some(_) => Probe::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn an_accepted_and_a_refused_connection_are_both_answers() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(interpret(connect(address).await.err()), Probe::Answered);
        drop(listener);
        assert_eq!(interpret(connect(address).await.err()), Probe::Answered);
    }

    #[tokio::test]
    async fn having_nothing_to_probe_is_not_silence() {
        assert_eq!(probe(&[], &[1]).await, Probe::Unknown);
    }

    #[test]
    fn a_local_failure_is_not_silence() {
        assert_eq!(interpret(Some(ErrorKind::PermissionDenied.into())), Probe::Unknown);
    }
}
