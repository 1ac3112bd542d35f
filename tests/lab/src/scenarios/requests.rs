//! Bad requests to the ports that agents use.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use coroner_link::{
    AGENT_PORT, AGGREGATOR_PORT, Credentials, ENROL_PATH, HEARTBEAT_PATH, Identity, LARGEST_HEARTBEAT, Parcel,
    Principal, anonymous_client,
};
use coroner_protocol::{Enrolment, Epoch, Moment, Posture, Pulse};
use rcgen::KeyPair;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::{check_nothing_removed, scenarios};
use crate::cluster::{Node, Spec};
use crate::lab::{Lab, Workload};
use crate::wait::seconds;

scenarios![
    one_nodes_credentials_cannot_speak_for_another,
    malformed_oversized_and_unauthenticated_requests_are_refused_at_once,
    slow_clients_are_dropped_and_delay_no_heartbeat,
];

/// Well short of the time after which a server gives up on a slow client.
const AT_ONCE: Duration = seconds(1);
const SLOW_CLIENTS: usize = 50;

/// One of the lab's own listeners.
struct Server {
    address: SocketAddr,
    principal: Principal,
}

impl Server {
    fn leader(lab: &Lab) -> Result<Self> {
        Ok(Self { address: (lab.leader()?.address()?, AGGREGATOR_PORT).into(), principal: Principal::Aggregator })
    }

    /// The leader, and the agent of the last node.
    fn one_of_each(lab: &Lab) -> Result<[Self; 2]> {
        let node = lab.nodes.last().context("the lab has no nodes")?;
        let principal = Principal::Agent(node.name.as_str().into());
        Ok([Self::leader(lab)?, Self { address: (node.address(), AGENT_PORT).into(), principal }])
    }

    fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect_timeout(&self.address, seconds(5))?;
        stream.set_read_timeout(Some(seconds(5)))?;
        Ok(stream)
    }

    /// Sends these bytes, and leaves the connection open.
    fn send(&self, client: &Arc<ClientConfig>, bytes: &str) -> Result<impl Read + use<>> {
        let tls = ClientConnection::new(client.clone(), self.principal.dns_name().try_into()?)?;
        let mut stream = StreamOwned::new(tls, self.connect()?);
        stream.write_all(bytes.as_bytes())?;
        Ok(stream)
    }

    /// The request is answered at once, with this status.
    fn check(&self, client: &Arc<ClientConfig>, request: &str, status: u16) -> Result<()> {
        let (start, mut line) = (Instant::now(), [0; "HTTP/1.1 200".len()]);
        self.send(client, request)?.read_exact(&mut line)?;
        let (line, took) = (String::from_utf8_lossy(&line), start.elapsed());
        let as_expected = line.ends_with(&status.to_string()) && took < AT_ONCE;
        ensure!(as_expected, "{} said {line} after {took:.1?}, not {status} at once, to {request}", self.address);
        Ok(())
    }
}

/// The TLS settings of the first node's agent, and of someone who has no certificate.
fn clients(lab: &Lab) -> Result<(Arc<ClientConfig>, Arc<ClientConfig>)> {
    let identity: Identity = serde_json::from_slice(&fs::read(lab.nodes[0].run_file("coroner/identity.json")?)?)?;
    Ok((Credentials::new(&identity, "")?.client, anonymous_client(&identity.issuer)?))
}

fn head(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: coroner\r\nContent-Length: {length}\r\n\r\n")
}

fn post(path: &str, body: &str) -> String {
    head(path, body.len()) + body
}

/// A well-formed heartbeat that is older than any the node's agent has sent, so it changes nothing.
fn heartbeat(node: &Node) -> Result<String> {
    let pulse = Pulse {
        node: node.name.as_str().into(),
        boot: node.boot_id()?.as_str().into(),
        sent: Moment::BOOT,
        epoch: Epoch::default(),
        posture: Posture::Unarmed,
        leaving: false,
        witnessed: false,
        addressee: None,
    };
    Ok(post(HEARTBEAT_PATH, &serde_json::to_string(&Parcel { pulse, report: Some(Arc::default()) })?))
}

fn one_nodes_credentials_cannot_speak_for_another() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let (first_agent, stranger) = clients(&lab)?;
    for server in Server::one_of_each(&lab)? {
        server.check(&first_agent, &heartbeat(&lab.nodes[0])?, 200)?;
        server.check(&first_agent, &heartbeat(&lab.nodes[1])?, 403)?;
    }

    // Nor is a certificate to be had for a token that is not an agent's.
    for token in ["nonsense".into(), lab.token_for("stranger")?] {
        let enrolment = Enrolment { token, public_key: KeyPair::generate()?.public_key_pem() };
        Server::leader(&lab)?.check(&stranger, &post(ENROL_PATH, &serde_json::to_string(&enrolment)?), 401)?;
    }
    lab.nodes.iter().try_for_each(|node| lab.check_armed(node))
}

fn malformed_oversized_and_unauthenticated_requests_are_refused_at_once() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let (agent, stranger) = clients(&lab)?;
    for server in Server::one_of_each(&lab)? {
        server.check(&stranger, &heartbeat(&lab.nodes[0])?, 401)?;
        server.check(&agent, &post(HEARTBEAT_PATH, "{"), 400)?;
        server.check(&agent, &post(HEARTBEAT_PATH, r#"{"pulse": 7}"#), 400)?;
        server.check(&agent, "this is not HTTP\r\n\r\n", 400)?;
        server.check(&agent, &head(HEARTBEAT_PATH, LARGEST_HEARTBEAT + 1), 413)?;
    }
    for reason in ["unauthenticated", "malformed", "oversized"] {
        let count = lab.metric("coroner_requests_refused_total", &[("reason", reason)])?;
        ensure!(count >= 1.0, "no {reason} request was counted");
    }
    lab.nodes.iter().try_for_each(|node| lab.check_armed(node))
}

fn slow_clients_are_dropped_and_delay_no_heartbeat() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let writers = lab.start_writers()?;
    let (agent, stranger) = clients(&lab)?;
    let honest = heartbeat(&lab.nodes[0])?;

    for server in Server::one_of_each(&lab)? {
        // They stall in the handshake, in the headers and in the body.
        let mut slow: Vec<Box<dyn Read>> = Vec::new();
        for _ in 0..SLOW_CLIENTS {
            slow.push(Box::new(server.connect()?));
            slow.push(Box::new(server.send(&stranger, "POST /v1/hea")?));
            slow.push(Box::new(server.send(&agent, &head(HEARTBEAT_PATH, 100))?));
        }
        server.check(&agent, &honest, 200)?;
        for mut client in slow {
            let outcome = client.read_to_end(&mut Vec::new());
            let timed_out = outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            ensure!(!timed_out, "{} keeps a slow client", server.address);
        }
    }
    writers.iter().try_for_each(Workload::check_never_paused)?;
    check_nothing_removed(&lab, &writers)
}
