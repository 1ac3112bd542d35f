//! What the leader tells each agent. It seldom changes, so it is kept from one heartbeat to the next.

use std::{collections::HashMap, sync::Arc, time::Duration};

use coroner_core::{Settings, roster};
use coroner_protocol::{Guidance, Moment, NodeName};
use parking_lot::Mutex;

use super::Cluster;

/// How long guidance may ignore a change that could affect any node's: to a namespace, a controller, a volume or a Node.
const LAG: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct KeptGuidance {
    nodes: Mutex<HashMap<NodeName, Kept>>,
    revision: u64,
}

struct Kept {
    guidance: Arc<Guidance>,
    made: Moment,
    revision: u64,
}

impl KeptGuidance {
    /// The node's record or pods have changed, and its next heartbeat must be told.
    pub fn discard(&mut self, node: &NodeName) {
        self.nodes.get_mut().remove(node);
    }

    /// Any node's may have changed.
    pub fn revise(&mut self) {
        self.revision += 1;
    }
}

impl Cluster {
    pub fn guidance(&self, node: &NodeName, settings: &Settings, now: Moment) -> Arc<Guidance> {
        let (mut nodes, revision) = (self.guidance.nodes.lock(), self.guidance.revision);
        let kept = nodes.get(node);
        if let Some(kept) = kept.filter(|kept| kept.revision == revision || now.since(kept.made) < LAG) {
            return kept.guidance.clone();
        }
        let fresh = self.fresh_guidance(node, settings);
        // The agent's session holds the old copy, and compares it by address first.
        let guidance =
            kept.filter(|old| *old.guidance == fresh).map_or_else(|| fresh.into(), |old| old.guidance.clone());
        nodes.insert(node.clone(), Kept { guidance: guidance.clone(), made: now, revision });
        guidance
    }

    fn fresh_guidance(&self, node: &NodeName, settings: &Settings) -> Guidance {
        let orders = self.roll.record(node).and_then(|record| record.status.orders());
        let witnesses = orders.iter().flat_map(|orders| &orders.terms.witnesses.0);
        let addresses = witnesses.filter_map(|name| Some((name.clone(), self.agent_address(name)?))).collect();
        Guidance { roster: roster(&self.pods_on(node), settings).into(), addresses, orders }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;
    use crate::{
        cluster::{PodEntry, Wishes},
        record::NodeRecord,
    };

    const START: Moment = Moment::BOOT;

    fn record(epoch: u64) -> Arc<NodeRecord> {
        let mut record = NodeRecord::new(&"n1".into());
        let terms = json!({"epoch": epoch, "boot": "b", "stamp": 0, "armed": true, "witnesses": ["n2"], "lease": "5s"});
        record.status.charter = from_value(json!({ "terms": terms })).unwrap();
        record.into()
    }

    #[test]
    fn a_roster_follows_its_pods_at_once_and_their_namespace_within_the_lag() {
        let (mut cluster, node) = (Cluster::default(), NodeName::from("n1"));
        assert!(cluster.guidance(&node, &Settings::default(), START).roster.exclusive.is_empty());

        let pod = json!({ "metadata": { "namespace": "apps", "name": "p", "uid": "u" }, "spec": { "nodeName": node } });
        cluster.set_pod(("apps".into(), "p".into()), PodEntry::read(from_value(pod).unwrap(), "coroner"));
        assert_eq!(cluster.guidance(&node, &Settings::default(), START).roster.exclusive, ["u".into()].into());

        let wishes = Wishes { class: Some("replaceable".into()), ..Wishes::default() };
        cluster.revise().namespaces.insert("apps".into(), wishes);
        assert_eq!(cluster.guidance(&node, &Settings::default(), START + LAG).roster.replaceable, ["u".into()].into());
    }

    #[test]
    fn orders_follow_the_record_at_once() {
        let (mut cluster, node) = (Cluster::default(), NodeName::from("n1"));
        let epoch = |cluster: &Cluster| {
            cluster.guidance(&node, &Settings::default(), START).orders.as_ref().map(|it| it.terms.epoch.0)
        };
        for stored in [1, 2] {
            cluster.set_record(record(stored));
            assert_eq!(epoch(&cluster), Some(stored));
        }
        cluster.remove_record(&node);
        assert_eq!(epoch(&cluster), None);
    }

    #[test]
    fn a_witnesss_new_address_is_given_within_the_lag() {
        let (mut cluster, mut now) = (Cluster::default(), START);
        cluster.set_record(record(1));
        for address in ["10.0.0.1", "10.0.0.2"] {
            let node = json!({ "status": { "addresses": [{ "type": "InternalIP", "address": address }] } });
            cluster.set_node(&"n2".into(), Some(from_value::<Node>(node).unwrap().into()), &Settings::default());
            now = now + LAG;
            assert_eq!(
                cluster.guidance(&"n1".into(), &Settings::default(), now).addresses[&"n2".into()].ip().to_string(),
                address
            );
        }
    }
}
