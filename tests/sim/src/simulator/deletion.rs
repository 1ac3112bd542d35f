//! Force-deletes by someone other than Coroner, and the orders that may still thaw such a pod.

use std::collections::BTreeSet;

use coroner_core::{Class, Inquest, Signals};
use coroner_protocol::{Fence, Guard, PodUid};

use super::{
    machine::{Machine, State},
    timeline::{Clock, Time},
    world::World,
};

/// What the leader knew when it decided on an annotation.
#[derive(Clone, Debug)]
pub struct LeaderView {
    decided_at: Time,
    /// The pods that the agent had pinned in the last heartbeat known to the leader.
    reported_pods: BTreeSet<PodUid>,
}

impl LeaderView {
    pub fn new(decided_at: Time, signals: Option<&Signals>, inquest: &Inquest) -> Self {
        let hearings = inquest.depositions.values().filter_map(|deposition| deposition.testimony.hearing.as_ref());
        let relayed = hearings.min_by_key(|hearing| hearing.ago).map(|hearing| &hearing.coverage);
        let heard = signals.and_then(Signals::heard).map(|(_, heartbeat)| &heartbeat.report.coverage);
        let reported_pods = heard.or(relayed).map(|coverage| coverage.pinned.clone()).unwrap_or_default();
        Self { decided_at, reported_pods }
    }

    /// Returns true if the leader could not tell that `pod` was deleted at `deleted_at`.
    pub fn misses_deletion(&self, pod: &PodUid, deleted_at: Time) -> bool {
        self.decided_at <= deleted_at || !self.reported_pods.contains(pod)
    }
}

impl World {
    /// Deletes most of the node's exclusive pods. Coroner is responsible for those that are frozen, unless the
    /// agent still takes them for replaceable.
    pub(super) fn delete_pods_externally(&mut self, node: usize) {
        self.run_fence(node);
        let now = self.now();
        let exclusive = self.cluster.objects[node].workloads().filter(|pod| pod.class() == Class::Exclusive);
        let deleted: Vec<PodUid> = exclusive.filter(|_| self.rng.u32(..4) > 0).map(|pod| pod.id.uid.clone()).collect();
        self.cluster.edit(node, |objects| objects.pods.retain(|pod| !deleted.contains(&pod.id.uid)));
        let Some(Machine { agent, state_file, cgroups, .. }) = &mut self.machines[node] else { return };
        let guards = agent.iter().map(|agent| &agent.guard).chain(state_file.iter());
        let coverages: Vec<_> = guards.map(Guard::coverage).collect();
        for cgroup in cgroups {
            let is_spared = coverages.iter().any(|coverage| coverage.get_freeze_delay(&cgroup.uid).is_none());
            if cgroup.state == State::Frozen && deleted.contains(&cgroup.uid) && !is_spared {
                cgroup.deleted_at = Some(now);
                self.audit.tally.frozen_pods_deleted += 1;
            }
        }
        // A hung agent may already have the orders.
        self.excuse_races(node, |_, _, _| true);
    }

    /// Call it once the guard has taken an order. `is_excused` gets a pod and the time of its deletion.
    pub(super) fn excuse_races(&mut self, node: usize, is_excused: impl Fn(&Clock, &PodUid, Time) -> bool) {
        let now = self.now();
        let Some(Machine { agent: Some(agent), cgroups, clock, .. }) = &mut self.machines[node] else { return };
        let thaws = |pod: &PodUid| {
            let directive = agent.guard.directive();
            directive.fence(clock.read(now)) == Fence::Open && !directive.condemns(pod)
        };
        // A late roster from before a change of class makes the agent take the pod for replaceable again.
        let is_spared = |pod: &PodUid| agent.guard.coverage().get_freeze_delay(pod).is_none();
        for cgroup in cgroups {
            let pod = &cgroup.uid;
            if cgroup
                .deleted_at
                .take_if(|time| is_spared(pod) || (is_excused(clock, pod, *time) && thaws(pod)))
                .is_some()
            {
                self.audit.tally.deletions_excused += 1;
            }
        }
    }
}
