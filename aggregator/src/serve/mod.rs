//! The aggregator.
//!
//! It has four threads. One answers heartbeats and does nothing else. One takes handshakes and strangers. One makes
//! the views that people ask for. The main one follows the cluster, holds the election, and takes each node through
//! observe, decide, store and act. The sweep, if it has rules, adds a thread of its own.

mod access;
mod audit;
mod authority;
mod desk;
mod docket;
mod dossier;
mod election;
mod error;
mod events;
mod execute;
mod gauges;
mod hearing;
mod http;
mod ingest;
mod inquest;
mod metrics;
mod openapi;
pub mod page;
mod profile;
mod queues;
mod relay;
mod routes;
mod state;
mod sweeping;
mod switchboard;
mod view;
mod watches;

use std::{
    env,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use coroner_core::Settings;
use coroner_link::{AGGREGATOR_PORT, serve, single_thread_runtime, start_logging, termination};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::{Handle, Runtime},
};

use self::{
    desk::Desk,
    http::StatusApi,
    ingest::Ingest,
    state::{Aggregator, Replica},
};
use crate::{config, kubernetes};

const HTTP_PORT: u16 = 8080;
/// Every agent reconnects at once when a replica moves.
const BACKLOG: u32 = 4096;
/// When the container is short of CPU, a thread this much nicer gets a ninth of what the heartbeats' thread does.
const BEHIND_HEARTBEATS: i32 = 10;

#[derive(clap::Args)]
pub struct Options {
    /// The settings, in YAML. Without it, the defaults are used.
    #[arg(long)]
    config: Option<PathBuf>,
    /// The ConfigMap, in this namespace, that holds the sweep's rules. Without it, nothing is swept.
    #[arg(long, value_name = "NAME")]
    sweep: Option<String>,
}

pub fn run(options: &Options, runtime: &Runtime) -> anyhow::Result<()> {
    let settings = options.config.as_deref().map_or_else(|| Ok(Settings::default()), config::load)?;
    let from_pod = |name| env::var(name).with_context(|| format!("{name} is not set; `serve` runs in the chart's pod"));
    let replica = Replica {
        namespace: from_pod("POD_NAMESPACE")?,
        name: from_pod("POD_NAME")?,
        address: from_pod("POD_IP")?.parse().context("POD_IP is not an IP address")?,
    };
    // Each agent keeps a connection open.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let _log = start_logging();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), settings = %serde_json::to_string(&settings)?, "starting");
    let heartbeats = single_thread_runtime("heartbeats")?;
    // Linux applies it to this thread and those that it starts from now on.
    if let Err(error) = rustix::process::nice(BEHIND_HEARTBEATS) {
        tracing::warn!(%error, "heartbeats have no priority over other work");
    }
    let (reception, views) = (single_thread_runtime("reception")?, single_thread_runtime("views")?);
    runtime.block_on(async {
        let stop = termination()?;
        let aggregator = Arc::new(Aggregator::new(kubernetes::connect().await?, settings, replica)?);
        options.sweep.iter().try_for_each(|rules| sweeping::start(aggregator.clone(), rules))?;
        tokio::select! {
            failure = work(&aggregator, heartbeats.handle(), reception.handle(), views.handle()) => failure?,
            () = stop => election::resign(&aggregator).await,
        }
        Ok(())
    })
}

async fn work(
    aggregator: &Arc<Aggregator>,
    heartbeats: &Handle,
    reception: &Handle,
    views: &Handle,
) -> anyhow::Result<!> {
    let desk = Desk::new(views.clone());
    let status_api = Arc::new(StatusApi::new(aggregator.clone(), desk.clone()));
    let status_api = serve(listen(aggregator, HTTP_PORT)?, status_api, Handle::current());
    let (watches, synced) = watches::start(aggregator);
    let when_ready = async {
        authority::establish(aggregator).await;
        synced.await;
        let listener = {
            let _context = heartbeats.enter();
            listen(aggregator, AGGREGATOR_PORT)?
        };
        let ingest =
            heartbeats.spawn(serve(listener, Arc::new(Ingest::new(aggregator.clone(), desk)), reception.clone()));
        aggregator.set_ready();
        tracing::info!("ready");
        tokio::select! {
            never = ingest => never?,
            never = views.spawn(audit::keep(aggregator.clone())) => never?,
            never = authority::maintain(aggregator) => never,
            never = election::campaign(aggregator) => never,
            never = switchboard::attend(aggregator) => never,
            failure = docket::keep(aggregator) => failure,
        }
    };
    tokio::select! {
        never = status_api => never,
        never = watches => never,
        failure = when_ready => failure,
    }
}

/// On every address of the pod's family, so that `kubectl port-forward` finds it on loopback.
fn listen(aggregator: &Aggregator, port: u16) -> anyhow::Result<TcpListener> {
    let (socket, any) = match aggregator.replica.address {
        IpAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        IpAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
    };
    socket.set_reuseaddr(true)?;
    socket
        .bind((any, port).into())
        .and_then(|()| socket.listen(BACKLOG))
        .with_context(|| format!("listening on port {port}"))
}
