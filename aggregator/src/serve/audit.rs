//! What the leader remembers only in order to show it: ghosts, strays, unprotected pods and the latest inquests.
//!
//! These take a walk over every pod, which is too slow for a request, so one goes round all the time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use coroner_core::{Class, Discrepancies, Inquest, ListedPod, PodFacts, Protection, Stage};
use coroner_link::now;
use coroner_protocol::NodeName;
use parking_lot::Mutex;
use tokio::{task::coop::consume_budget, time::sleep};

use super::{dossier::Dossier, state::Aggregator};
use crate::api::Counts;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_PER_NODE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Audits {
    nodes: Mutex<HashMap<NodeName, Arc<Audit>>>,
    inquests: Mutex<HashMap<NodeName, Arc<Inquest>>>,
}

#[derive(Default)]
pub struct Audit {
    pub discrepancies: Discrepancies,
    exclusive_pods: usize,
    unprotected_pods: usize,
}

impl Audit {
    pub fn counts(&self) -> Counts {
        let Self { ref discrepancies, exclusive_pods, unprotected_pods } = *self;
        let (ghosts, strays) = (discrepancies.ghosts(now()), discrepancies.strays(now()));
        Counts { exclusive_pods, unprotected_pods, ghost_pods: ghosts.count(), stray_pods: strays.count() }
    }
}

impl Audits {
    /// Of each node whose agent is heard. A follower has none.
    pub fn counts(&self) -> Vec<(NodeName, Counts)> {
        self.nodes.lock().iter().map(|(name, audit)| (name.clone(), audit.counts())).collect()
    }

    pub fn of(&self, node: &NodeName) -> Option<Arc<Audit>> {
        self.nodes.lock().get(node).cloned()
    }

    pub fn inquest(&self, node: &NodeName) -> Option<Arc<Inquest>> {
        self.inquests.lock().get(node).cloned()
    }

    pub fn note_inquest(&self, node: &NodeName, inquest: &Inquest) {
        self.inquests.lock().insert(node.clone(), inquest.clone().into());
    }
}

/// Only the leader audits: its Lease shows that it reaches the API server, and so that its pods are up to date.
pub async fn keep(aggregator: Arc<Aggregator>) -> ! {
    let audits = &aggregator.audits;
    loop {
        let records = aggregator.leading_since(now()).map(|_| aggregator.records()).unwrap_or_default();
        let (rest, mut found) = (REST_PER_NODE.mul_f64(records.len() as f64), HashMap::new());
        for record in records {
            let dossier = Dossier::gather(&aggregator, record);
            found.extend(audit(&aggregator, &dossier).map(|audit| (dossier.name, audit.into())));
            consume_budget().await;
        }
        // A node that is heard has no use for its inquest, and one that has no record is gone.
        let has_record = |name: &NodeName| aggregator.cluster.read().roll().record(name).is_some();
        let held: Vec<_> = audits.inquests.lock().keys().cloned().collect();
        for name in held.iter().filter(|name| found.contains_key(*name) || !has_record(name)) {
            audits.inquests.lock().remove(name);
        }
        *audits.nodes.lock() = found;
        sleep(rest.max(SHORTEST_REST)).await;
    }
}

/// An old heartbeat says nothing of what runs now.
fn audit(aggregator: &Aggregator, dossier: &Dossier) -> Option<Audit> {
    let (_, heartbeat) = dossier.signals.heard().filter(|(at, _)| now().since(*at) < aggregator.settings.lease)?;
    let known = aggregator.audits.of(&dossier.name).unwrap_or_default();
    let pods = aggregator.cluster.read().pods_with_cgroups(&dossier.name);
    let listed: Vec<_> = pods.iter().map(|(pod, cgroup)| ListedPod { id: &pod.id, cgroup, stage: pod.stage }).collect();
    let review = |inventory| known.discrepancies.review(&listed, inventory, now());
    let discrepancies = heartbeat.report.inventory.as_ref().map(review).unwrap_or_default();
    let pods: Vec<_> = pods.into_iter().map(|(pod, _)| pod).collect();
    let is_exclusive = |pod: &PodFacts| pod.class() == Class::Exclusive && pod.stage != Stage::Finished;
    let views = pods.iter().zip(dossier.forecast(aggregator, &pods));
    let exclusive: Vec<_> = views.filter(|(pod, _)| is_exclusive(pod)).map(|(_, view)| view.protection).collect();
    let unprotected =
        exclusive.iter().filter(|it| matches!(it, Some(Protection::Held(why)) if !why.reason.is_intended_delay()));
    Some(Audit { discrepancies, exclusive_pods: exclusive.len(), unprotected_pods: unprotected.count() })
}
