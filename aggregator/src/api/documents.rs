//! The answers. Ages are measured on the leader's clock, when the answer is made.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::Sum,
    time::Duration,
};

use coroner_core::{Class, ClosedIncident, Incident, Mode, Phase, PodId, Protection, Settings, Status};
use coroner_protocol::{BootId, Epoch, Health, NodeName, PodUid, Posture, Probe};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::Hold;

/// Seconds, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Seconds(pub f64);

impl From<Duration> for Seconds {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis() as f64 / 1000.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub version: String,
    /// The leading aggregator's pod.
    pub leader: String,
    pub paused: bool,
    pub settings: Settings,
    pub nodes: usize,
    /// Without those that are silent.
    pub armed: usize,
    /// How many nodes are in each phase.
    pub phases: BTreeMap<Phase, usize>,
    pub pods_held: usize,
    #[serde(flatten)]
    pub counts: Counts,
}

/// Of the nodes whose agents are heard. They lag by a second, and by ten in a cluster of 5,000 nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub exclusive_pods: usize,
    /// Exclusive pods that would be held if their node died now.
    pub unprotected_pods: usize,
    pub ghost_pods: usize,
    pub stray_pods: usize,
}

impl Counts {
    pub fn protected_pods(&self) -> usize {
        self.exclusive_pods.saturating_sub(self.unprotected_pods)
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, next| Self {
            exclusive_pods: sum.exclusive_pods + next.exclusive_pods,
            unprotected_pods: sum.unprotected_pods + next.unprotected_pods,
            ghost_pods: sum.ghost_pods + next.ghost_pods,
            stray_pods: sum.stray_pods + next.stray_pods,
        })
    }
}

/// The status in a node's record, and what the leader knows beyond it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: NodeName,
    #[serde(flatten)]
    pub status: Status,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// Null until this leader has heard the agent.
    pub agent: Option<AgentView>,
    /// Absent when there is no Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<KubeletView>,
    /// The latest, if it is newer than the last heartbeat. None is held while the leader hears the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inquest: Option<InquestView>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Not in lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodView>,
    /// Not in lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ghosts: Vec<Ghost>,
    /// Not in lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strays: Vec<Stray>,
}

impl NodeView {
    /// The leader has heard the agent within a lease.
    pub fn is_heard(&self) -> bool {
        let lease = self.status.charter.as_ref().map_or(Settings::default().lease, |charter| charter.terms.lease);
        self.agent.as_ref().is_some_and(|agent| agent.heard_seconds_ago < lease.into())
    }

    pub fn heard_agent(&self) -> Option<&AgentView> {
        self.agent.as_ref().filter(|_| self.is_heard())
    }
}

/// The agent's last heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentView {
    pub heard_seconds_ago: Seconds,
    pub boot_id: BootId,
    pub posture: Posture,
    /// The terms that the agent has acknowledged. The latest are `charter.terms`.
    pub epoch: Epoch,
    /// Enough of its witnesses answer to prove a lapse.
    pub witnessed: bool,
    /// The witnesses that have not answered it for a lease.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub silent_witnesses: BTreeSet<NodeName>,
    /// It is stopping.
    pub leaving: bool,
    pub recent_crash: bool,
    pub reads_cgroups: bool,
    /// Whether it can freeze and kill a process.
    pub self_test: Check,
    /// Absent when it has not been tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Check>,
    /// Absent unless the operator has opted in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watchdog: Option<Check>,
    pub health: Health,
    /// The pods that have processes. Not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<BTreeSet<PodUid>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub ok: bool,
    /// Why it failed, or what it found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeletView {
    /// The Node's Ready condition.
    pub ready: bool,
    /// Its Lease has not changed for at least this long. Null when there is none.
    pub renewed_seconds_ago: Option<Seconds>,
    /// Until it has missed a renewal. Absent once it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdue_in_seconds: Option<Seconds>,
    /// It has missed a renewal.
    pub overdue: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InquestView {
    pub held_seconds_ago: Seconds,
    /// The nodes that answered.
    pub informants: Vec<Informant>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Informant {
    pub name: NodeName,
    /// What came of its probes of the node.
    pub probe: Probe,
    /// Null unless it has been the node's witness.
    pub heard_seconds_ago: Option<Seconds>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PodView {
    #[serde(flatten)]
    pub id: PodId,
    pub node: NodeName,
    pub class: Class,
    /// What it would get if its node died now. Absent once the node is silent: the incident has the outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection: Option<Protection>,
}

/// A pod that the API calls Running, but that has no process.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ghost {
    #[serde(flatten)]
    pub id: PodId,
    pub for_seconds: Seconds,
}

/// Processes whose pod is gone or finished.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    pub uid: PodUid,
    pub for_seconds: Seconds,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Incidents {
    pub current: Vec<AtNode<Incident>>,
    pub closed: Vec<AtNode<ClosedIncident>>,
    /// The `after` of the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}AtNode")]
pub struct AtNode<T> {
    pub node: NodeName,
    #[serde(flatten)]
    pub incident: T,
}
