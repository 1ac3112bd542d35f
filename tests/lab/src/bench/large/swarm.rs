//! Thousands of synthetic agents in one process.
//!
//! They speak mutual TLS to the aggregators and to real agents. Between two of them a heartbeat is a function call.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use coroner_link::{AGENT_PORT, CallError, Connection, Principal, serve, single_thread_runtime};
use coroner_protocol::{NodeName, Posture};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::time::{Interval, MissedTickBehavior, interval_at};

use super::agent::Agent;
use super::enrolment::Machine;
use crate::bench::figure::quantile;
use crate::wait::{eventually, seconds};

pub const INTERVAL: Duration = seconds(1);
/// The agents share a few threads, on which more handshakes than this would time each other out.
static HANDSHAKES: Semaphore = Semaphore::const_new(128);

/// The agents stop when it is dropped.
pub struct Swarm {
    shared: Arc<Shared>,
    _threads: Vec<Runtime>,
}

#[derive(Default)]
struct Shared {
    agents: HashMap<NodeName, Arc<Agent>>,
    /// Those that a leader answered, in milliseconds.
    round_trips: Mutex<Vec<f64>>,
    lapses: AtomicUsize,
    /// A connection is dropped when this changes.
    generation: AtomicUsize,
}

impl Swarm {
    pub fn start(machines: &[Machine], aggregators: &[SocketAddr]) -> Result<Self> {
        let agents = machines.iter().map(|machine| (machine.name.clone(), Agent::new(machine.clone()).into()));
        let shared = Arc::new(Shared { agents: agents.collect(), ..Shared::default() });
        let mut threads = aggregators.iter().map(|_| single_thread_runtime("links")).collect::<Result<Vec<_>, _>>()?;
        let witnesses = single_thread_runtime("witnesses")?;
        let start = Instant::now();
        for (index, agent) in shared.agents.values().enumerate() {
            let first_beat = start + INTERVAL.mul_f64(index as f64 / machines.len() as f64);
            for (&address, links) in aggregators.iter().zip(&threads) {
                let link = Link { shared: shared.clone(), agent: agent.clone(), address, peer: Principal::Aggregator };
                links.spawn(link.keep(first_beat));
            }
            let listener = witnesses.block_on(TcpListener::bind((agent.machine.address, AGENT_PORT)))?;
            witnesses.spawn(serve(listener, agent.clone(), witnesses.handle().clone()));
            witnesses.spawn(beat_to_witnesses(shared.clone(), agent.clone(), first_beat));
        }
        threads.push(witnesses);
        Ok(Self { shared, _threads: threads })
    }

    /// Waits until a leader has answered every agent since this call.
    pub fn await_leader(&self) -> Result<()> {
        let start = Some(Instant::now());
        eventually(|| {
            let waiting = self.shared.agents.values().filter(|agent| agent.led_at() < start).count();
            ensure!(waiting == 0, "agents that no leader has answered: {waiting}");
            Ok(())
        })
    }

    /// Has every agent drop its connections at its next heartbeat, and returns once all have.
    pub fn reconnect(&self) {
        self.shared.generation.fetch_add(1, Relaxed);
        std::thread::sleep(INTERVAL);
    }

    pub fn lapses(&self) -> usize {
        self.shared.lapses.load(Relaxed)
    }

    /// What `during` returns, and the 99th percentile of the heartbeats' round trips meanwhile, in milliseconds.
    /// There is none if more than one heartbeat in twenty went unanswered or unsent.
    pub fn observe<T>(&self, during: impl FnOnce() -> Result<T>) -> Result<(T, Option<f64>)> {
        self.shared.round_trips.lock().clear();
        let (start, outcome) = (Instant::now(), during()?);
        let times = mem::take(&mut *self.shared.round_trips.lock());
        let due = self.shared.agents.len() as f64 * start.elapsed().div_duration_f64(INTERVAL);
        Ok((outcome, (times.len() as f64 > 0.95 * due).then(|| quantile(0.99, times)).flatten()))
    }
}

fn beats(first: Instant) -> Interval {
    let mut beats = interval_at(first.into(), INTERVAL);
    beats.set_missed_tick_behavior(MissedTickBehavior::Skip);
    beats
}

async fn beat_to_witnesses(shared: Arc<Shared>, agent: Arc<Agent>, first_beat: Instant) {
    let (mut beats, mut real_links, mut was_fenced) = (beats(first_beat), BTreeMap::new(), false);
    for beat in u64::from(rand::random::<u16>())..=u64::MAX {
        beats.tick().await;
        let (posture, guidance) = agent.tick(beat);
        let witnesses = &guidance.addresses;
        let is_fenced = posture == Posture::Fenced;
        shared.lapses.fetch_add(usize::from(!mem::replace(&mut was_fenced, is_fenced) && is_fenced), Relaxed);
        for (name, &address) in witnesses {
            if let Some(witness) = shared.agents.get(name) {
                let heartbeat = agent.heartbeat(Some(name));
                agent.hear_witness(name, &heartbeat.pulse, witness.hear_subject(heartbeat.clone()));
            } else if !real_links.contains_key(name) {
                let (shared, agent, peer) = (shared.clone(), agent.clone(), Principal::Agent(name.clone()));
                let link = Link { shared, agent, address, peer };
                real_links.insert(name.clone(), tokio::spawn(link.keep(Instant::now())));
            }
        }
        real_links.extract_if(.., |name, _| !witnesses.contains_key(name)).for_each(|(_, link)| link.abort());
    }
}

struct Link {
    shared: Arc<Shared>,
    agent: Arc<Agent>,
    address: SocketAddr,
    peer: Principal,
}

impl Link {
    async fn keep(self, first_beat: Instant) {
        let (mut beats, mut connection, mut generation) = (beats(first_beat), None, 0);
        loop {
            beats.tick().await;
            let current = self.shared.generation.load(Relaxed);
            let is_current = mem::replace(&mut generation, current) == current;
            connection = self.exchange(connection.filter(|_| is_current)).await.ok();
        }
    }

    async fn exchange(&self, connection: Option<Connection>) -> Result<Connection, CallError> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => {
                // A machine of its own would not wait for other machines before it called its witnesses.
                let _turn = if self.peer == Principal::Aggregator { Some(HANDSHAKES.acquire().await) } else { None };
                Box::pin(Connection::open(self.address, &self.peer, self.agent.machine.credentials.client.clone()))
                    .await?
            }
        };
        if let Principal::Agent(witness) = &self.peer {
            let heartbeat = self.agent.heartbeat(Some(witness));
            self.agent.hear_witness(witness, &heartbeat.pulse, connection.beat_to_witness(&heartbeat).await?);
        } else {
            let (heartbeat, sent) = (self.agent.heartbeat(None), Instant::now());
            if let Some(guidance) = &connection.beat_to_aggregator(&heartbeat).await?.guidance {
                self.shared.round_trips.lock().push(1000.0 * sent.elapsed().as_secs_f64());
                self.agent.hear_leader(&heartbeat.pulse, guidance);
            }
        }
        Ok(connection)
    }
}
