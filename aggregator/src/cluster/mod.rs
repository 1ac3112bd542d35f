//! The aggregator's picture of the cluster, kept by watches.
//!
//! A watch can be silently out of date. The picture says when to look, and joins pods to their volumes; whatever
//! is deleted is first read live.

mod affinity;
mod guidance;
mod hold;
mod index;
mod node;
mod owner;
mod pod;
mod pods;
mod roll;
#[cfg(test)]
mod tests;
mod volume;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
};

use coroner_core::{NodeFacts, PodFacts, PodKind, Settings, Stage};
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT};
use coroner_protocol::{NodeName, PodUid};

use self::{
    affinity::{LabelHashes, NodeAffinity},
    guidance::KeptGuidance,
    index::Index,
    owner::Owners,
    pods::{Pods, Resident},
    roll::Roll,
    volume::{Claim, Storage},
};
pub use self::{
    hold::Hold,
    node::{DEFAULT_KUBELET_PORT, NodeEntry, csi_drivers, renewal},
    pod::{PodEntry, Wishes},
    volume::{AttachmentEntry, Binding},
    watch::{Key, mirror},
};
use crate::record::NodeRecord;

#[derive(Default)]
pub struct Cluster {
    pub namespaces: HashMap<String, Wishes>,
    pub owners: Owners,
    pub storage: Storage,
    pub replicas: Arc<BTreeSet<SocketAddr>>,
    nodes: HashMap<NodeName, NodeEntry>,
    node_labels: Index<LabelHashes>,
    roll: Roll,
    pods: Pods,
    aggregators: BTreeMap<Key, SocketAddr>,
    guidance: KeptGuidance,
}

impl Cluster {
    /// The way to change a namespace, a controller, a claim or a volume.
    pub fn revise(&mut self) -> &mut Self {
        self.guidance.revise();
        self
    }

    pub fn set_pod(&mut self, key: Key, pod: Option<PodEntry>) {
        let was_aggregator = self.aggregators.remove(&key).is_some();
        let address =
            pod.as_ref().filter(|pod| pod.facts.kind == PodKind::Aggregator && pod.facts.stage != Stage::Finished);
        let address = address.and_then(|pod| pod.address).map(|ip| SocketAddr::new(ip, AGGREGATOR_PORT));
        if was_aggregator || address.is_some() {
            self.aggregators.extend(address.map(|address| (key.clone(), address)));
            self.replicas = Arc::new(self.aggregators.values().copied().collect());
        }
        for node in self.pods.set(key, pod) {
            self.guidance.discard(&node);
        }
    }

    /// Takes a record from a watch, a read or a write, and says whether it is news.
    pub fn set_record(&mut self, record: Arc<NodeRecord>) -> bool {
        let new = &record.metadata;
        let known = self.roll.record(&record.node()).map(|known| &known.metadata).filter(|known| known.uid == new.uid);
        let order = known.map(|known| known.generation).cmp(&Some(new.generation));
        if order.is_le() {
            self.replace_record(&record.node(), Some(record));
        }
        order.is_lt()
    }

    /// Says whether there was one.
    pub fn remove_record(&mut self, name: &NodeName) -> bool {
        let was_there = self.roll.record(name).is_some();
        self.replace_record(name, None);
        was_there
    }

    fn replace_record(&mut self, name: &NodeName, record: Option<Arc<NodeRecord>>) {
        self.roll.set_record(name, record);
        self.guidance.discard(name);
    }

    /// Says whether it is news.
    pub fn set_node(&mut self, name: &NodeName, node: Option<NodeEntry>, settings: &Settings) -> bool {
        let (address, is_news) = (self.agent_address(name), self.nodes.get(name) != node.as_ref());
        self.roll.set_node(name, node.as_ref(), settings);
        let labels = node.as_ref().map(|node| LabelHashes::new(name, &node.profile.labels));
        if labels.as_ref() != self.node_labels.get(name.as_str()) {
            self.revise().node_labels.set(name.as_str().into(), labels);
        }
        match node {
            Some(node) => self.nodes.insert(name.clone(), node),
            None => self.nodes.remove(name),
        };
        if self.agent_address(name) != address {
            self.revise();
        }
        is_news
    }

    pub fn nodes(&self) -> &HashMap<NodeName, NodeEntry> {
        &self.nodes
    }

    pub fn roll(&self) -> &Roll {
        &self.roll
    }

    /// A Node's facts with the volume that would keep it.
    pub fn facts_with_storage(&self, name: &NodeName, node: &NodeEntry, settings: &Settings) -> NodeFacts {
        NodeFacts { local_volume: self.find_tied_volume(name, node), ..node.facts(settings) }
    }

    pub fn pod_facts(&self, pod: &PodEntry, namespace: Option<&Wishes>) -> PodFacts {
        self.join(pod.facts.clone(), &pod.node, &pod.claims, pod.affinity.as_ref(), namespace)
    }

    /// Completes a pod's own facts from its namespace, its controller, its volumes and the other Nodes.
    fn join(
        &self,
        mut facts: PodFacts,
        node: &NodeName,
        claims: &[Claim],
        affinity: Option<&NodeAffinity>,
        namespace: Option<&Wishes>,
    ) -> PodFacts {
        facts.class = facts.class.or_else(|| namespace?.class.clone());
        facts.release_after = facts.release_after.or_else(|| namespace?.release_after.clone());
        facts.kind = self.owners.get_pod_kind(&facts);
        let mut affinities = Vec::from_iter(affinity);
        for claim in claims {
            let (volume, affinity) = self.storage.resolve(&facts.id.namespace, claim, node);
            facts.volumes.push(volume);
            affinities.extend(affinity.filter(|_| !claim.is_ephemeral));
        }
        facts.is_tied_to_node |= !self.has_other_node(node, &affinities);
        facts
    }

    pub fn pods_on(&self, node: &NodeName) -> Vec<PodFacts> {
        self.pods.on(node).iter().map(|pod| self.resident_facts(node, pod)).collect()
    }

    /// Each with what its cgroup is named by.
    pub fn pods_with_cgroups(&self, node: &NodeName) -> Vec<(PodFacts, PodUid)> {
        self.pods.on(node).iter().map(|pod| (self.resident_facts(node, pod), pod.cgroup().clone())).collect()
    }

    pub fn find_pod(&self, key: &Key) -> Option<(NodeName, PodFacts)> {
        self.pods.find(key).map(|(node, pod)| (node.clone(), self.resident_facts(node, pod)))
    }

    fn resident_facts(&self, node: &NodeName, pod: &Resident) -> PodFacts {
        self.join(pod.facts(), node, &pod.claims, pod.get_affinity(), self.namespaces.get(pod.namespace()))
    }

    pub fn agent_address(&self, node: &NodeName) -> Option<SocketAddr> {
        Some(SocketAddr::new(*self.nodes.get(node)?.addresses.first()?, AGENT_PORT))
    }
}
