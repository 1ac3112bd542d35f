//! The messages. Unknown fields are ignored, so that versions can be mixed during an upgrade.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BootId, Coverage, Epoch, Incarnation, Moment, NodeName, Orders, Paths, PodUid};

/// A request for a node's certificate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolment {
    /// A pod-bound service account token, which names the node.
    pub token: String,
    /// PEM.
    pub public_key: String,
}

/// The answer to an [`Enrolment`], in PEM.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolled {
    pub certificate: String,
    pub issuer: String,
}

/// What an agent sends to each aggregator and each of its witnesses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Heartbeat {
    pub pulse: Pulse,
    pub report: Arc<Report>,
}

impl Heartbeat {
    /// Whether this is newer than `other`. Of two sent at once, the one that claims less wins.
    pub fn supersedes(&self, other: &Self) -> bool {
        let order = |pulse: &Pulse| (pulse.sent, !pulse.vouches_for_fence());
        self.pulse.boot != other.pulse.boot || order(&self.pulse) >= order(&other.pulse)
    }
}

/// The part of a heartbeat that is sent every time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pulse {
    pub node: NodeName,
    pub boot: BootId,
    pub sent: Moment,
    /// The terms that the agent follows.
    pub epoch: Epoch,
    pub posture: Posture,
    /// The goodbye: the agent is about to exit and asks to be disarmed.
    pub leaving: bool,
    /// Enough of its witnesses answer to prove a lapse later.
    pub witnessed: bool,
    /// The run of this witness that the agent knows. It holds no standing promise from an earlier one.
    pub addressee: Option<Incarnation>,
}

impl Pulse {
    /// Whether the sender will be frozen if it is not heard again.
    pub fn vouches_for_fence(&self) -> bool {
        self.posture != Posture::Unarmed && !self.leaving
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Posture {
    Unarmed,
    Armed,
    Fenced,
}

/// The part of a heartbeat that is sent only when it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Report {
    /// The pods that have processes. `None` when the cgroups cannot be read.
    pub inventory: Option<BTreeSet<PodUid>>,
    pub coverage: Coverage,
    pub unfit: Option<Unfit>,
    pub health: Health,
    /// Whether the node can have a gate. `None` when that has not been tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Result<(), String>>,
    /// The watchdog's timeout, or why it cannot be used. `None` unless the operator has opted in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watchdog: Option<Result<Duration, String>>,
    /// `None` from an agent that does not measure them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paths: Option<Paths>,
}

/// Why an agent must not be armed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Unfit {
    RecentCrash,
    SelfTestFailed(String),
}

/// Basic host health. It is shown to people and decides nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// The one-minute load average, as a percentage of the CPUs.
    pub load_percent: u32,
    pub memory_total_mib: u64,
    pub memory_available_mib: u64,
}

/// An aggregator's answer to a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Briefing {
    pub replicas: Arc<BTreeSet<SocketAddr>>,
    pub interval: Duration,
    /// Present only in the leader's answer, which is its promise.
    pub guidance: Option<Arc<Guidance>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Guidance {
    pub orders: Option<Orders>,
    pub roster: Arc<Roster>,
    /// Where the witnesses listen.
    pub addresses: BTreeMap<NodeName, SocketAddr>,
}

impl Guidance {
    /// Returns the guidance to send in response to `pulse`.
    ///
    /// The leader looks for deleted pods when it issues terms to a fenced node. Expired terms predate that check, so
    /// they must not end a freeze; the leader issues them again.
    pub fn withhold_expired_orders(self: Arc<Self>, pulse: &Pulse) -> Arc<Self> {
        match &self.orders {
            Some(orders) if orders.terms.is_too_old_to_thaw(pulse) => Self { orders: None, ..(*self).clone() }.into(),
            _ => self,
        }
    }
}

/// Absolute paths on the host, by pod.
pub type HostPaths = BTreeMap<PodUid, BTreeSet<String>>;

/// The pods bound to a node, by class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Roster {
    /// The pods that are never frozen.
    pub replaceable: BTreeSet<PodUid>,
    pub exclusive: BTreeSet<PodUid>,
    /// The `exclusive` pods that keep running for this many seconds after the lease expires.
    #[serde(default, rename = "freezeDelaySeconds", skip_serializing_if = "BTreeMap::is_empty")]
    pub freeze_delays: BTreeMap<PodUid, u64>,
    /// The paths on the host that `exclusive` pods can write to.
    #[serde(default, rename = "hostPaths", skip_serializing_if = "BTreeMap::is_empty")]
    pub host_paths: HostPaths,
}

/// A witness's answer to a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Promise {
    pub incarnation: Incarnation,
    /// The witness is leaving: the promise is good until the sender reaches its successor.
    pub standing: bool,
}

/// The leader's question to an agent about another node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inquiry {
    pub subject: NodeName,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<u16>,
}

/// The answer to an [`Inquiry`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Testimony {
    pub probe: Probe,
    /// Absent when the agent has not heard the subject since it started.
    pub hearing: Option<Hearing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Probe {
    /// A connection was accepted or refused.
    Answered,
    Silent,
    /// The prober could not send. This is not silence.
    Unknown,
}

/// The last that a witness heard of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hearing {
    pub ago: Duration,
    pub pulse: Pulse,
    pub coverage: Coverage,
    /// The silence that the witness will stand behind: `None` if the node may hold a standing promise from it, or
    /// its agent has exited.
    pub attested: Option<Duration>,
}
