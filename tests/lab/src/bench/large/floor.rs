//! The least that answering heartbeats can cost: a process that reads each one over mutual TLS, and says "no news".

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use anyhow::Result;
use coroner_link::{
    AGGREGATOR_PORT, Credentials, Identity, Refusal, Request, Response, Service, Session, json, single_thread_runtime,
};
use coroner_protocol::Briefing;
use nix::unistd::Pid;
use tokio::net::TcpListener;

use super::enrolment::Machine;
use super::swarm::{INTERVAL, Swarm};
use crate::bench::Measurement;
use crate::bench::cost::{Usage, usage};
use crate::host::sandbox::file;

const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, AGGREGATOR_PORT));
const IDENTITY: &str = "floor.json";

/// Its usage, and the 99th percentile of its round trips in milliseconds.
pub fn measure(machines: &[Machine], identity: &Identity) -> Result<(Usage, Option<f64>)> {
    fs::write(file(IDENTITY), serde_json::to_vec(identity)?)?;
    let mut server = Command::new(env::current_exe()?).args(Measurement::Floor.arguments()).spawn()?;
    let swarm = Swarm::start(machines, &[ADDRESS])?;
    swarm.await_leader()?;
    let ([usage], p99) = swarm.observe(|| usage([Pid::from_raw(server.id().cast_signed())]))?;
    server.kill().and(server.wait())?;
    Ok((usage, p99))
}

/// Runs in the process that [`measure`] starts.
pub fn serve() -> Result<()> {
    let floor = Floor {
        credentials: Credentials::new(&serde_json::from_slice(&fs::read(file(IDENTITY))?)?, "")?,
        briefing: Briefing { replicas: Arc::default(), interval: INTERVAL, guidance: Some(Arc::default()) },
    };
    let runtime = single_thread_runtime("floor")?;
    let listener = runtime.block_on(TcpListener::bind(ADDRESS))?;
    match runtime.block_on(runtime.spawn(coroner_link::serve(listener, Arc::new(floor), runtime.handle().clone())))? {}
}

struct Floor {
    credentials: Credentials,
    briefing: Briefing,
}

impl Service for Floor {
    async fn respond(&self, request: Request, session: &Session) -> Result<Response, Refusal> {
        session.read_heartbeat(request).await?;
        Ok(json(&session.news(self.briefing.clone())))
    }

    fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        Some(self.credentials.server.clone())
    }
}
