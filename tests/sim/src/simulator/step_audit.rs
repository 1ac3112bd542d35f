//! The preconditions of the leader's steps, checked against the true state when it decides on them.

use coroner_core::{Class, PodFacts, PodKind, ReleasedPod, Step};
use coroner_protocol::remove_drift;

use super::{
    Violation,
    cluster::{Objects, is_node_bound},
    scenario::{NODE_BOUND_DELAY, Plot},
    timeline::{Time, secs},
    world::World,
};

/// The last heartbeat before an outage and the first after it are each up to one interval from it.
const LONGEST_HARMLESS_OUTAGE: Time = NODE_BOUND_DELAY.saturating_sub(secs(3));

impl World {
    /// `heard` is when the acting leader last had a heartbeat from the node.
    pub(super) fn audit_step(&mut self, node: usize, step: &Step, objects: &Objects, heard: Option<Time>) {
        match step {
            Step::Release(pods) => {
                for ReleasedPod { id, proof, .. } in pods {
                    if !proof.condemns() {
                        self.audit.released_without_fence.push(id.uid.clone());
                    }
                    let pod = objects.pod(&id.uid).expect("a released pod is listed");
                    self.audit_release_delay(node, pod, objects, heard);
                    let is_kept = |workload: &PodFacts| {
                        let is_held = objects.status.held().iter().any(|held| held.id == workload.id);
                        is_held && !workload.kind.is_node_service()
                    };
                    if pod.kind == PodKind::Daemon && !pod.terminating && objects.pods.iter().any(is_kept) {
                        self.audit.fail(Violation::DaemonReleased { node, pod: id.uid.clone() });
                    }
                }
            }
            Step::MarkNotReady(pods) => {
                self.run_fence(node);
                self.audit.tally.pods_marked_not_ready += pods.len() as u64;
                for pod in pods.iter().filter_map(|id| objects.pod(&id.uid)) {
                    let has_operator = pod.kind == PodKind::Other && pod.class() == Class::Exclusive;
                    let uid = &pod.id.uid;
                    let machine = self.machines[node].as_ref();
                    if has_operator && machine.is_some_and(|it| it.runs(uid) && !self.is_outside_fault_model(it, uid)) {
                        self.audit.fail(Violation::NotReadyWhileRunning { node, pod: uid.clone() });
                    }
                }
            }
            _ => {}
        }
    }

    /// A Node's deletion and an operator's confirmation each end the delay.
    fn audit_release_delay(&mut self, node: usize, pod: &PodFacts, objects: &Objects, heard: Option<Time>) {
        if !is_node_bound(pod) || objects.node.is_none() || objects.spec.confirmed_dead.is_some() {
            return;
        }
        self.audit.tally.node_bound_pods_released += 1;
        let is_short_outage =
            matches!(self.scenario.plot, Plot::Death { at, until, .. } if until - at < LONGEST_HARMLESS_OUTAGE);
        if is_short_outage || heard.is_some_and(|heard| self.now() < heard + remove_drift(NODE_BOUND_DELAY)) {
            self.audit.fail(Violation::EarlyRelease { node, pod: pod.id.uid.clone() });
        }
    }
}
