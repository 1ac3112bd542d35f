//! What the aggregator's tasks share. No lock is held across an await, and `cluster` is taken before `observer`.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use coroner_core::{Attachment, Case, Inquest, NodeFacts, Observer, PodFacts, Settings, Tenure};
use coroner_link::now;
use coroner_protocol::{Moment, NodeName};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{
    audit::Audits, authority::Authority, election::Leader, events::Events, metrics::Metrics, switchboard::Switchboard,
};
use crate::{cluster::Cluster, gaps::Gaps, record::NodeRecord};

/// This process's pod.
pub struct Replica {
    pub namespace: String,
    pub name: String,
    pub address: IpAddr,
}

pub struct Aggregator {
    pub client: Client,
    pub settings: Settings,
    pub replica: Replica,
    /// Unique to this run, so that a restarted container does not inherit a term.
    pub identity: String,
    pub metrics: Metrics,
    pub events: Events,
    pub audits: Audits,
    pub switchboard: Switchboard,
    pub cluster: RwLock<Cluster>,
    pub observer: Mutex<Observer>,
    pub gaps: Mutex<Gaps>,
    pub tenure: Mutex<Tenure>,
    /// Who held the lock when it was last read.
    pub leader: Mutex<Option<Leader>>,
    pub authority: RwLock<Option<Arc<Authority>>>,
    woken: Mutex<BTreeSet<NodeName>>,
    wake: Notify,
    ready: AtomicBool,
}

/// What the cluster says of one node.
pub struct Facts {
    pub record: Arc<NodeRecord>,
    pub node: Option<NodeFacts>,
    pub pods: Vec<PodFacts>,
    /// Only an inquest looks for them.
    pub attachments: Vec<Attachment>,
    pub paused: bool,
}

impl Aggregator {
    pub fn new(client: Client, settings: Settings, replica: Replica) -> prometheus::Result<Self> {
        Ok(Self {
            events: Events::new(client.clone(), &replica.name),
            identity: format!("{}_{:08x}", replica.name, rand::random::<u32>()),
            metrics: Metrics::new()?,
            client,
            settings,
            replica,
            switchboard: Switchboard::default(),
            audits: Audits::default(),
            cluster: RwLock::default(),
            observer: Mutex::new(Observer::new(now())),
            gaps: Mutex::new(Gaps::new(Timestamp::now())),
            tenure: Mutex::default(),
            leader: Mutex::default(),
            authority: RwLock::default(),
            woken: Mutex::default(),
            wake: Notify::new(),
            ready: AtomicBool::new(false),
        })
    }

    pub fn leading_since(&self, now: Moment) -> Option<Moment> {
        self.tenure.lock().leading_since(now)
    }

    pub fn authority(&self) -> Arc<Authority> {
        self.authority.read().clone().expect("nothing is served or decided before the CA is established")
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    /// Asks for `node` to be looked at without waiting for its turn.
    pub fn wake(&self, node: NodeName) {
        self.woken.lock().insert(node);
        self.wake.notify_one();
    }

    pub async fn woken(&self) -> BTreeSet<NodeName> {
        self.wake.notified().await;
        std::mem::take(&mut self.woken.lock())
    }

    pub fn is_paused(&self, cluster: &Cluster) -> bool {
        cluster.namespaces.get(&self.replica.namespace).is_some_and(|namespace| namespace.paused)
    }

    /// In order of name.
    pub fn records(&self) -> Vec<Arc<NodeRecord>> {
        self.cluster.read().roll().records().cloned().collect()
    }

    /// The facts as the watches have them.
    pub fn cached_facts(&self, name: &NodeName) -> Facts {
        let cluster = self.cluster.read();
        let record = cluster.roll().record(name).cloned().unwrap_or_else(|| NodeRecord::new(name).into());
        let is_untroubled = record.status.armed && record.status.incident.is_none();
        Facts {
            node: cluster.nodes().get(name).map(|node| node.facts(&self.settings)),
            // No decision about such a node is about its pods, and most nodes are such.
            pods: if is_untroubled { Vec::new() } else { cluster.pods_on(name) },
            attachments: Vec::new(),
            paused: self.is_paused(&cluster),
            record,
        }
    }

    /// Puts a question to a node's case as it stands this instant. `None` unless we lead.
    pub fn consider<T>(
        &self,
        facts: &Facts,
        inquest: Option<&Inquest>,
        question: impl FnOnce(&Case<'_>) -> T,
    ) -> Option<T> {
        let name = facts.record.node();
        let timestamp = timestamp();
        let mut observer = self.observer.lock();
        let now = now();
        let listening_since = observer.listening_since(self.leading_since(now)?, now);
        observer.signals_mut(&name, now);
        Some(question(&Case {
            now,
            timestamp: &timestamp,
            settings: &self.settings,
            paused: facts.paused,
            name: &name,
            spec: &facts.record.spec,
            status: &facts.record.status,
            node: facts.node.as_ref(),
            pods: &facts.pods,
            attachments: &facts.attachments,
            listening_since,
            signals: observer.signals(&name)?,
            crowd: *observer.crowd(),
            peers: observer.peers(),
            inquest,
        }))
    }
}

/// The wall-clock time, as it is written down for people.
pub fn timestamp() -> String {
    format!("{:.0}", Timestamp::now())
}
