//! Deliberate defects in the imitated programs, to show that a broken promise is noticed.

use coroner_core::{PodFacts, PodKind, Step};

use super::cluster::Objects;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The fence freezes nothing.
    NoFreeze,
    /// A node whose volumes have moved opens its gate when it is thawed.
    NoReset,
    /// A refused connection is taken for silence.
    DeafProbes,
    /// A witness that leaves gives no standing promise.
    NoStandingPromise,
    /// The leader takes no steps.
    IdleLeader,
    /// The supervisor does nothing when the agent exits.
    NoTakeover,
    /// The supervisor does nothing when a keepalive is overdue.
    KeepalivesIgnored,
    /// A keepalive does not say when the next freeze is due.
    NoFreezeDue,
    /// The fence thread sends keepalives although the agent sends no heartbeats.
    NoHeartbeatDue,
    /// The supervisor hands over even just before a freeze is due.
    UnconditionalHandover,
    /// A terminated supervisor exits without freezing the pods.
    NoForfeit,
    /// The leader takes node-bound pods for ones that can move.
    NoReleaseDelay,
    /// The agent is not told of freeze delays.
    NoFreezeDelay,
    /// The fence does not act when a freeze delay ends.
    FreezeDelayNeverEnds,
    /// The leader takes a DaemonSet's pod for a ReplicaSet's.
    DaemonsNotKept,
    /// The leader thaws a node without comparing its report with the live pods.
    DeletedPodsIgnored,
    /// The leader sends a fenced node terms of any age.
    ExpiredOrdersSent,
    /// The leader marks a StatefulSet's pod not Ready without proof that it is frozen.
    NotReadyWithoutProof,
    NoMarkNotReady,
    NoMarkReady,
    NoDetachVolumes,
    /// The leader detaches every volume of a dead node at the verdict.
    DetachWithoutProof,
}

impl Sabotage {
    /// Changes the facts that the leader decides on.
    pub(super) fn falsify_pod(self, pod: &mut PodFacts) {
        match (self, pod.kind) {
            (Self::NoReleaseDelay, _) => pod.release_after = Some("0s".into()),
            (Self::DaemonsNotKept, PodKind::Daemon) => pod.kind = PodKind::Replica,
            (Self::NotReadyWithoutProof, PodKind::Other) => pod.kind = PodKind::RecreatedReplica,
            _ => {}
        }
    }

    /// Changes the steps that the leader has decided on.
    pub(super) fn falsify_steps(self, steps: &mut Vec<Step>, objects: &Objects) {
        match self {
            Self::IdleLeader => steps.clear(),
            Self::NoMarkNotReady => steps.retain(|step| !matches!(step, Step::MarkNotReady(_))),
            Self::NoMarkReady => steps.retain(|step| !matches!(step, Step::MarkReady(_))),
            Self::NoDetachVolumes => steps.retain(|step| !matches!(step, Step::DetachVolumes(_))),
            Self::DetachWithoutProof if steps.contains(&Step::Taint) => {
                steps.push(Step::DetachVolumes(objects.attachments.iter().map(|it| it.volume.clone()).collect()));
            }
            _ => {}
        }
    }
}
