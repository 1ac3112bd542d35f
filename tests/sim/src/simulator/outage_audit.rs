//! The time limits of the death plot: what must have happened to the lost node's pods by when, and what must not.

use std::time::Duration;

use coroner_core::{PodFacts, PodKind, Readiness};
use coroner_protocol::{PodUid, TIME_TO_FREEZE, with_drift};

use super::{
    Violation,
    cluster::{Objects, is_node_bound},
    scenario::{Fault, NODE_BOUND_DELAY, Plot},
    timeline::secs,
    world::World,
};

const TIME_TO_ARM: Duration = secs(15);
pub const FAILOVER: Duration = secs(15);
const FAILOVER_WITH_ELECTION: Duration = secs(20);
/// How much later than that a node-bound pod may be released.
const NODE_BOUND_EXTENSION: Duration = NODE_BOUND_DELAY.saturating_sub(secs(8));
/// A pod with a freeze delay runs for at least this long into an outage.
const EARLIEST_DELAYED_FREEZE: Duration = NODE_BOUND_DELAY.saturating_sub(secs(5));
/// It is not paused at all by a shorter outage than this, which leaves time for an election and new terms.
const LONGEST_OUTAGE_WITHOUT_PAUSE: Duration = NODE_BOUND_DELAY.saturating_sub(secs(8));
/// From the end of the outage. The kubelet alone can take ten seconds.
const TIME_TO_RESTORE_READINESS: Duration = secs(5);

impl World {
    pub(super) fn audit_outage(&mut self, node: usize) {
        let Plot::Death { node: dead, at, until } = self.scenario.plot else { return };
        let (now, objects) = (self.now(), &self.cluster.objects[node]);
        if node != dead {
            return;
        }
        let violation = if now < at {
            let leader = self.replicas.iter().flatten().find(|replica| Some(replica.run) == self.cluster.lock.holder);
            if leader.is_some_and(|leader| leader.host == dead) {
                self.audit.failover_limit = FAILOVER_WITH_ELECTION;
            }
            None
        } else if now > until + TIME_TO_RESTORE_READINESS {
            let withdrawn = objects.pods.iter().find(|pod| pod.readiness == Readiness::Withdrawn && !pod.terminating);
            withdrawn.map(|pod| Violation::ReadinessNotRestored { node, pod: pod.id.uid.clone() })
        } else if now < until && (at >= TIME_TO_ARM || objects.status.armed) {
            if !self.audit.has_failed_over && has_failed_over(objects) {
                (self.audit.has_failed_over, self.audit.tally.slowest_failover) = (true, now - at);
            }
            self.find_overdue_action(node, now - at)
        } else {
            None
        };
        violation.into_iter().for_each(|violation| self.audit.fail(violation));
    }

    /// A supervisor that is terminated gives up the freeze delays.
    pub(super) fn audit_freeze(&mut self, node: usize, uid: &PodUid) {
        let Plot::Death { at, until, .. } = self.scenario.plot else { return };
        let has_freeze_delay = |pod: &PodFacts| is_node_bound(pod) && pod.kind != PodKind::Other;
        let is_early = self.now() < at + EARLIEST_DELAYED_FREEZE || until - at < LONGEST_OUTAGE_WITHOUT_PAUSE;
        let may_forfeit = self.scenario.spells.iter().any(|it| matches!(it.fault, Fault::SupervisorTermination(_)));
        if is_early && !may_forfeit && self.cluster.objects[node].pod(uid).is_some_and(has_freeze_delay) {
            self.audit.fail(Violation::EarlyFreeze { node, pod: uid.clone() });
        }
    }

    fn find_overdue_action(&self, node: usize, elapsed: Duration) -> Option<Violation> {
        let (objects, limit) = (&self.cluster.objects[node], self.audit.failover_limit);
        let is_running = |pod: &PodFacts| self.machines[node].as_ref().is_some_and(|it| it.runs(&pod.id.uid));
        // A leader on the lost node renews the lease until its own term ends.
        let has_lease_expired = limit == FAILOVER && elapsed > with_drift(self.settings.lease + TIME_TO_FREEZE);
        if has_lease_expired && objects.pods.iter().any(|pod| pod.kind == PodKind::Other && is_running(pod)) {
            Some(Violation::LateFreeze { node })
        } else if elapsed > limit && !self.audit.has_failed_over {
            Some(Violation::Slow { node, limit })
        } else {
            let limit = limit + NODE_BOUND_EXTENSION;
            (elapsed > limit && objects.workloads().next().is_some()).then_some(Violation::Slow { node, limit })
        }
    }
}

/// Returns true if the pods that can move are gone, their volumes are free, and the others are not Ready.
fn has_failed_over(objects: &Objects) -> bool {
    let may_stay =
        |pod: &PodFacts| (is_node_bound(pod) || pod.kind == PodKind::Daemon) && pod.readiness != Readiness::Ready;
    objects.workloads().all(may_stay) && objects.list_orphaned_attachments().all(|it| objects.may_detach(it))
}
