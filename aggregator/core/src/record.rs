//! The NodeRecord: all that any aggregator needs in order to resume any incident.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use coroner_protocol::{BootId, Coverage, Epoch, NodeName, Orders, PodUid, Terms};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Explanation, NodeProfile, PodId, Power, Protection, Timeline};

/// How many closed incidents a record remembers.
const HISTORY: usize = 10;

/// What an operator has asked for. Each request names one incident and means nothing to any other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmed_dead: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    #[serde(flatten)]
    pub why: Explanation,
    /// The agent has confirmed that it is armed.
    pub armed: bool,
    /// Absent for a node that never had an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charter: Option<Charter>,
    /// Kept so that the machine can be probed after its Node is gone.
    #[serde(default)]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<Incident>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<ClosedIncident>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Alive,
    AgentDown,
    KubeletDown,
    Suspect,
    Dead,
    Removed,
    Returning,
}

impl Phase {
    pub const ALL: [Self; 7] =
        [Self::Alive, Self::AgentDown, Self::KubeletDown, Self::Suspect, Self::Dead, Self::Removed, Self::Returning];

    /// How soon an operator should look, from 0 for a node that needs nobody.
    pub fn gravity(self) -> u8 {
        match self {
            Self::Removed => 0,
            Self::Alive => 1,
            Self::AgentDown => 2,
            Self::KubeletDown => 3,
            Self::Returning => 4,
            Self::Suspect => 5,
            Self::Dead => 6,
        }
    }

    pub fn has_verdict(self) -> bool {
        matches!(self, Self::Dead | Self::Removed)
    }
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// The terms of a node's lease, and what the leader must remember about how they came to be.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Charter {
    pub terms: Terms,
    /// Terms with other witnesses or another lease, which the agent may still be following.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<Terms>,
    /// All terms from this epoch on have been armed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub armed_since: Option<Epoch>,
}

impl Charter {
    /// Every set of terms that the agent may be following.
    pub fn possible_terms(&self) -> impl Iterator<Item = &Terms> {
        std::iter::once(&self.terms).chain(&self.former)
    }

    /// The longest lease that the agent may be counting on.
    pub(crate) fn longest_lease(&self) -> Duration {
        self.possible_terms().map(|terms| terms.lease).max().unwrap_or(self.terms.lease)
    }
}

/// One spell of silence, from the first suspicion until the node is back in service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Incident {
    pub id: u64,
    /// Wall-clock times are for people; nothing is computed from them.
    pub opened_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_at: Option<String>,
    /// The node has shown life since, so nothing more is released under this incident.
    pub ended: bool,
    pub evidence: Evidence,
    /// An operator has said that the machine is off.
    pub confirmed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lapse: Option<Lapse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<Power>,
    pub held: Vec<HeldPod>,
    /// Stored before the pods are touched, so that no thaw can miss one.
    pub released: Vec<ReleasedPod>,
    /// Pods that someone else deleted while the node was fenced. They are killed, never thawed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub deleted: BTreeSet<PodUid>,
    /// The boot that had volumes taken from it. The node stays tainted until it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tainted_boot: Option<BootId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_node: Option<Arc<NodeProfile>>,
    /// In observe mode, what enforce mode would have done with each pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rehearsal: Vec<RehearsedPod>,
    #[serde(skip_serializing_if = "Timeline::is_empty")]
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RehearsedPod {
    #[serde(flatten)]
    pub id: PodId,
    pub outcome: Protection,
}

/// How things stood when the node fell silent. A change in any of the first three is a sign of life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    pub node_uid: Option<String>,
    pub boot: Option<BootId>,
    pub kubelet_renewal: Option<String>,
    /// The nodes whose probes went unanswered at the verdict.
    pub probed_by: BTreeSet<NodeName>,
}

/// The proof that the node has fenced itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lapse {
    pub epoch: Epoch,
    pub attested_by: BTreeSet<NodeName>,
    pub coverage: Coverage,
    /// The lapse is at least this old. It rises only as far as a freeze delay or a volume's cover needs.
    #[serde(default, with = "coroner_protocol::duration", skip_serializing_if = "Duration::is_zero")]
    #[schemars(with = "String")]
    pub lasted: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct HeldPod {
    #[serde(flatten)]
    pub id: PodId,
    #[serde(flatten)]
    pub why: Explanation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleasedPod {
    #[serde(flatten)]
    pub id: PodId,
    pub proof: Proof,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Proof {
    /// Enough for a replaceable pod, or one that had finished.
    Verdict,
    Freeze,
    /// A freeze, and the gate has shut on its volumes.
    Gate,
    /// The watchdog has reset the machine.
    Watchdog,
    /// The BMC has reported that the machine is off.
    PowerOff,
    Confirmation,
}

impl Proof {
    /// The pod must never run again.
    pub fn condemns(self) -> bool {
        self != Self::Verdict
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClosedIncident {
    pub id: u64,
    pub opened_at: String,
    pub dead_at: Option<String>,
    pub closed_at: String,
    pub pods_released: usize,
    /// Present if the node was found dead in observe mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
    #[serde(default, skip_serializing_if = "Timeline::is_empty")]
    pub timeline: Timeline,
}

/// How many pods enforce mode would have released, and held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Rehearsal {
    pub released: usize,
    pub held: usize,
}

impl Incident {
    /// Returns true if the machine is known to have been off since it fell silent.
    pub(crate) fn is_proven_off(&self) -> bool {
        self.confirmed || self.has_been_off()
    }

    pub(crate) fn is_released(&self, pod: &PodUid) -> bool {
        self.released.iter().any(|released| released.id.uid == *pod)
    }

    pub fn rehearsed(&self) -> Option<Rehearsal> {
        let held = self.rehearsal.iter().filter(|pod| matches!(pod.outcome, Protection::Held(_))).count();
        (!self.rehearsal.is_empty()).then(|| Rehearsal { released: self.rehearsal.len() - held, held })
    }
}

impl Status {
    /// What the leader tells the agent.
    pub fn orders(&self) -> Option<Orders> {
        let released = self.incident.iter().flat_map(|incident| &incident.released);
        let deleted = self.incident.iter().flat_map(|incident| &incident.deleted);
        let condemned =
            released.filter(|pod| pod.proof.condemns()).map(|pod| &pod.id.uid).chain(deleted).cloned().collect();
        let abandoned = self.incident.as_ref().and_then(|incident| incident.tainted_boot.clone());
        Some(Orders { condemned, abandoned, ..self.charter.as_ref()?.terms.clone().into() })
    }

    /// The incident, unless the node has shown life since it began.
    pub fn open_incident(&self) -> Option<&Incident> {
        self.incident.as_ref().filter(|incident| !incident.ended)
    }

    /// Armed, and not known to be silent.
    pub fn is_on_guard(&self) -> bool {
        self.armed && self.open_incident().is_none()
    }

    /// Whether or not the agent has confirmed them.
    pub(crate) fn has_armed_terms(&self) -> bool {
        self.charter.as_ref().is_some_and(|charter| charter.terms.armed)
    }

    pub fn witness_count(&self) -> usize {
        self.charter.as_ref().map_or(0, |charter| charter.terms.witnesses.0.len())
    }

    /// What stands in for a Node that has been deleted.
    pub fn saved_node(&self) -> Option<&NodeProfile> {
        self.incident.as_ref()?.saved_node.as_deref()
    }

    pub fn held(&self) -> &[HeldPod] {
        self.incident.as_ref().map_or(&[], |incident| &incident.held)
    }

    pub(crate) fn close_incident(&mut self, closed_at: &str) -> Option<Incident> {
        let incident = self.incident.take()?;
        self.history.drain(..(self.history.len() + 1).saturating_sub(HISTORY));
        self.history.push(ClosedIncident {
            id: incident.id,
            opened_at: incident.opened_at.clone(),
            dead_at: incident.dead_at.clone(),
            closed_at: closed_at.into(),
            pods_released: incident.released.len(),
            rehearsal: incident.rehearsed(),
            timeline: incident.timeline.clone(),
        });
        Some(incident)
    }
}
