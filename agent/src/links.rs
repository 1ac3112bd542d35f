//! Sending heartbeats: one task and one connection for each aggregator and each witness, so none waits for another.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use coroner_link::{CallError, Connection, Credentials, Principal, now};
use coroner_protocol::Posture;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::{agent::Agent, metrics::METRICS};

/// The interval while pods are frozen and every moment counts.
const HURRIED: Duration = Duration::from_millis(250);
/// The least time between heartbeats, whatever the news.
const SHORTEST_GAP: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    address: SocketAddr,
    peer: Principal,
}

/// `service` leads to any aggregator, and is used only while no leader answers.
pub async fn keep(agent: Arc<Agent>, service: SocketAddr, credentials: watch::Receiver<Credentials>) -> ! {
    let (beat, _) = watch::channel(());
    let mut tasks = JoinSet::new();
    let mut links = BTreeMap::<Target, AbortHandle>::new();
    loop {
        agent.update(|guard, now| guard.lease.tick(now));
        let routes = agent.routes();
        let aggregators = routes.replicas.into_iter().chain((!agent.has_leader()).then_some(service));
        let witnesses =
            routes.witnesses.into_iter().map(|(name, address)| Target { address, peer: Principal::Agent(name) });
        let targets: Vec<_> =
            aggregators.map(|address| Target { address, peer: Principal::Aggregator }).chain(witnesses).collect();

        links.extract_if(.., |target, _| !targets.contains(target)).for_each(|(_, task)| task.abort());
        while tasks.try_join_next().is_some() {}
        beat.send_replace(());
        for target in targets {
            links.entry(target).or_insert_with_key(|target| {
                let link = Link { agent: agent.clone(), target: target.clone(), credentials: credentials.clone() };
                tasks.spawn(link.run(beat.subscribe(), target.address != service))
            });
        }

        let interval = if agent.posture() == Posture::Fenced { routes.interval.min(HURRIED) } else { routes.interval };
        if timeout(interval, agent.news.notified()).await.is_ok() {
            sleep(SHORTEST_GAP).await;
        }
    }
}

struct Link {
    agent: Arc<Agent>,
    target: Target,
    credentials: watch::Receiver<Credentials>,
}

impl Link {
    /// A connection through the Service is not kept, so that the next may reach the other replica.
    async fn run(self, mut beat: watch::Receiver<()>, keep_alive: bool) {
        let (mut connection, mut was_working) = (None, true);
        loop {
            let started = now();
            let outcome = self.exchange(connection.take()).await;
            let Target { address, peer } = &self.target;
            METRICS.heartbeat(peer, outcome.is_ok().then(|| now().since(started)));
            match &outcome {
                Ok(_) if !was_working => tracing::info!(%address, ?peer, "heartbeats are answered again"),
                Err(error) if was_working => tracing::warn!(%address, ?peer, %error, "a heartbeat was not answered"),
                _ => {}
            }
            was_working = outcome.is_ok();
            connection = outcome.ok().filter(|_| keep_alive);
            if beat.changed().await.is_err() {
                return;
            }
        }
    }

    async fn exchange(&self, connection: Option<Connection>) -> Result<Connection, CallError> {
        let Target { address, peer } = &self.target;
        let config = self.credentials.borrow().client.clone();
        let mut connection = match connection {
            Some(connection) => connection,
            None => Connection::open(*address, peer, config).await?,
        };
        match peer {
            Principal::Aggregator => {
                let heartbeat = self.agent.heartbeat(None);
                self.agent.hear_aggregator(&heartbeat.pulse, connection.beat_to_aggregator(&heartbeat).await?);
            }
            Principal::Agent(witness) => {
                let heartbeat = self.agent.heartbeat(Some(witness));
                let promise = connection.beat_to_witness(&heartbeat).await?;
                self.agent.update(|guard, now| guard.hear_witness(witness, &heartbeat.pulse, promise, now));
            }
        }
        Ok(connection)
    }
}
