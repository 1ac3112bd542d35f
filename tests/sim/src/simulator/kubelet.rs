//! Kubernetes' own part: the kubelet, and the controllers that make pods.

use std::{rc::Rc, time::Duration};

use coroner_core::{NodeProfile, PodKind, Readiness, Renewal, Stage};
use coroner_protocol::PodUid;

use super::{
    cluster::{PodTemplate, is_node_bound},
    machine::{Cgroup, State},
    timeline::{Time, secs},
    world::World,
};

pub const RENEWAL_PERIOD: Duration = secs(10);
const NOT_READY_AFTER: Duration = secs(47);
const STATUS_SYNC_PERIOD: Duration = secs(10);
const GRACE_PERIOD: Duration = secs(3);

#[derive(Default)]
pub struct Kubelet {
    pub registered: bool,
    renew_at: Time,
    /// The agent's pod, as the API server last showed it.
    pub agent_pod: Option<PodUid>,
}

impl World {
    /// The DaemonSet tolerates everything; other pods come only to a node that is in service.
    pub(super) fn run_controllers(&mut self, node: usize) {
        let objects = &self.cluster.objects[node];
        let Some(facts) = objects.node.as_ref().filter(|_| !self.faults.api_is_down) else { return };
        let in_service = !facts.profile.has_our_taints() && objects.status.incident.is_none();
        let ready = self.now() < self.audit.renewed[node] + NOT_READY_AFTER;
        let readiness_changed = ready != facts.ready;
        if objects.agent_pod().is_none() && !self.faults.uninstalled && (in_service || self.machines[node].is_some()) {
            self.cluster.bind(node, PodTemplate { kind: PodKind::Agent, host_network: true, ..PodTemplate::default() });
        }
        if readiness_changed {
            self.cluster.edit(node, |objects| objects.node.iter_mut().for_each(|facts| facts.ready = ready));
        }
        if in_service {
            self.bind_missing_workloads(node);
        }
        self.run_attachment_controller(node);
    }

    pub(super) fn bind_exclusive_pod(&mut self, node: usize, kind: PodKind, is_tied_to_node: bool) {
        let (host_network, has_volume) = (self.rng.u32(..4) == 0, self.rng.bool());
        self.cluster.bind(node, PodTemplate { kind, host_network, has_volume, is_tied_to_node });
    }

    fn bind_missing_workloads(&mut self, node: usize) {
        let lacks_pod = |world: &Self, kind, is_bound| {
            !world.cluster.objects[node].pods.iter().any(|pod| pod.kind == kind && is_node_bound(pod) == is_bound)
        };
        if lacks_pod(self, PodKind::Other, false) {
            self.bind_exclusive_pod(node, PodKind::Other, false);
        }
        if let Some(kind) = self.scenario.node_bound_kind.filter(|kind| lacks_pod(self, *kind, true)) {
            self.bind_exclusive_pod(node, kind, matches!(kind, PodKind::Other | PodKind::RecreatedReplica));
        }
        for kind in self.scenario.node_bound_kind.map(|_| PodKind::Daemon).into_iter().chain([PodKind::Replica]) {
            if lacks_pod(self, kind, false) {
                self.cluster.bind(node, PodTemplate { kind, ..PodTemplate::default() });
            }
        }
    }

    pub(super) fn run_kubelet(&mut self, node: usize) {
        if !self.faults.stopped_kubelets.contains(&node) && self.reaches_api(node) {
            self.report_in(node);
            self.sync_pods(node);
            self.report_volumes_in_use(node);
            self.sync_readiness(node);
        }
    }

    /// The periodic status sync undoes any other writer's change to a Ready condition.
    fn sync_readiness(&mut self, node: usize) {
        let Some(machine) = &self.machines[node] else { return };
        let is_due = (self.now() - machine.booted).as_secs().is_multiple_of(STATUS_SYNC_PERIOD.as_secs());
        if is_due && self.cluster.objects[node].pods.iter().any(|pod| pod.readiness == Readiness::Withdrawn) {
            self.cluster.edit(node, |objects| {
                let withdrawn = objects.pods.iter_mut().filter(|pod| pod.readiness == Readiness::Withdrawn);
                withdrawn.for_each(|pod| pod.readiness = Readiness::Ready);
            });
        }
    }

    /// A kubelet reports its boot and renews its Lease before it starts any pod. It registers only once.
    fn report_in(&mut self, node: usize) {
        let now = self.now();
        let Some(machine) = &mut self.machines[node] else { return };
        if !std::mem::replace(&mut machine.kubelet.registered, true) {
            if self.cluster.objects[node].node.is_none() {
                self.cluster.create_node(node, NodeProfile { system_uuid: node.to_string(), ..NodeProfile::default() });
            }
            self.cluster.edit_profile(node, |profile| profile.boot = machine.boot.clone());
        }
        if now >= machine.kubelet.renew_at && self.cluster.objects[node].node.is_some() {
            machine.kubelet.renew_at = now + RENEWAL_PERIOD;
            let renewal = Renewal { token: now.as_millis().to_string(), period: RENEWAL_PERIOD };
            Rc::make_mut(&mut self.cluster.objects[node]).renewal = Some(renewal);
            self.audit.renewed[node] = now;
        }
    }

    fn sync_pods(&mut self, node: usize) {
        let now = self.now();
        let Some(machine) = &mut self.machines[node] else { return };
        let objects = Rc::clone(&self.cluster.objects[node]);
        machine.kubelet.agent_pod = objects.agent_pod().cloned();
        machine.cgroups.retain_mut(|cgroup| {
            if objects.pod(&cgroup.uid).is_some_and(|pod| !pod.terminating) {
                return true;
            }
            // A frozen process does not die until it is thawed.
            match cgroup.state {
                State::Running => now < *cgroup.stopping.get_or_insert(now) + GRACE_PERIOD,
                State::Frozen => true,
                State::Killed => false,
            }
        });
        for pod in objects.workloads() {
            let uid = &pod.id.uid;
            if machine.cgroups.iter().any(|cgroup| cgroup.uid == *uid) {
                continue;
            }
            if pod.terminating {
                self.cluster.edit(node, |objects| objects.pods.retain(|pod| pod.id.uid != *uid));
                continue;
            }
            let (uid, host_network, has_volume) = (uid.clone(), pod.host_network, !pod.volumes.is_empty());
            let objects = Rc::make_mut(&mut self.cluster.objects[node]);
            if has_volume {
                objects.attach_volume(&uid);
            }
            let started = objects.pods.iter_mut().filter(|it| it.id == pod.id);
            started.for_each(|pod| (pod.stage, pod.readiness) = (Stage::Started, Readiness::Ready));
            machine.cgroups.push(Cgroup {
                uid,
                host_network,
                has_volume,
                state: State::Running,
                stopping: None,
                created_at: now,
                deleted_at: None,
            });
        }
    }
}
