//! Why a node is as it is. Logs, Events, records and the API all print these values.
//!
//! None carries an elapsed time, so a record changes only when the situation does.

use coroner_protocol::NodeName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BmcFault, Delay, DelayCause};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(tag = "code", rename_all_fields = "camelCase")]
pub enum Reason {
    #[default]
    #[error("the agent is heard and armed")]
    Healthy,
    #[error("the agent is heard and is being armed")]
    Arming,
    #[error("unarmed: the mode is not enforce")]
    NotEnforcing,
    #[error("unarmed: a quorum needs two other nodes with agents, and it has {peers}")]
    TooFewNodes { peers: usize },
    #[error("unarmed: too few of its witnesses answer")]
    WitnessesUnreachable,
    #[error("unarmed: the agent crashed less than a minute ago")]
    RecentCrash,
    #[error("unarmed: the fence failed its self-test: {detail}")]
    SelfTestFailed { detail: String },
    #[error("unarmed: the agent is stopping, or has stopped and was not restarted")]
    AgentLeaving,
    #[error("the agent is heard by its witnesses but not by the leader")]
    HeardByWitnessesOnly,

    #[error("no agent has been heard from this node")]
    NoAgent,
    #[error("the agent is silent but the machine is alive, so it is unarmed")]
    AgentSilent,
    #[error("the kubelet has stopped renewing its Lease but the agent is heard")]
    KubeletSilent,
    #[error("the Node was deleted but the agent is heard")]
    NodeDeleted,

    #[error("the agent is silent; waiting for the kubelet to miss a Lease renewal")]
    AwaitingKubelet,
    #[error("the agent and the kubelet are silent, but only {got} of the {needed} nodes needed could probe it")]
    TooFewProbes { got: usize, needed: usize },
    #[error("the node never had an agent, so it must be NotReady for {wait}")]
    Agentless { wait: Delay },

    #[error("Coroner is paused")]
    Paused,
    #[error("the node is held by its coroner.dev/hold annotation")]
    Held,
    #[error("more than two nodes fell silent together, which is usually a switch; waiting {wait}")]
    GroupSilence { wait: Delay },
    #[error("more than half of the nodes are silent: {silent} of {total}")]
    MajoritySilent { silent: usize, total: usize },
    #[error("the node was already silent when this aggregator started, so it may be booting; waiting {wait}")]
    ColdStart { wait: Delay },
    #[error("the node is dead, but the mode is observe")]
    Observing,

    #[error("exclusive, and the node was not armed, so nothing proves that the pod has stopped")]
    Unarmed,
    #[error("exclusive, and only {got} of the {needed} witnesses needed attest that the node has frozen")]
    TooFewWitnesses { got: usize, needed: usize },
    #[error("exclusive, and the node's agent may have left it running")]
    NotFrozen,
    #[error("exclusive, and nothing stops the kernel from writing to its volume {volume}: {detail}")]
    NetworkVolume {
        volume: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        detail: String,
    },
    #[error("the node's gate has shut; waiting for the packets that were already queued")]
    AwaitingGate,
    #[error("the node's watchdog is counting down; it has reset the machine {wait} after the lease lapsed")]
    AwaitingWatchdog { wait: Delay },
    #[error("nothing else proves that the node has stopped; waiting for its BMC to report that it is off")]
    PoweringOff,
    #[error("nothing else proves that the node has stopped, and {fault}")]
    PowerOffFailed { fault: BmcFault },
    #[error("{}", describe_delay(*wait, *cause))]
    ReleaseDelayed {
        wait: Delay,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<DelayCause>,
    },
    #[error("exclusive, and its agent freezes it only {wait} after the lease has expired")]
    AwaitingFreeze { wait: Delay },
    #[error("kept while workload pods remain on the node, since it may provide their storage or network")]
    WorkloadsRemain,

    #[error("the node is dead and its pods are being released")]
    Releasing,
    #[error("the node is dead; pods held: {count}")]
    PodsHeld { count: usize },
    #[error("the node is dead, but volume {volume} is mounted there by no pod that was released")]
    VolumeInUse { volume: String },
    #[error("the node is dead; waiting for volume {volume} to detach")]
    VolumeAttached { volume: String },
    #[error("the node is dead and cleared; its machine is being switched on again")]
    PoweringOn,
    #[error("the node is dead and cleared; control-plane and etcd Nodes are kept")]
    ControlPlane,
    #[error("the node is dead and cleared; it is kept because it holds local volume {volume}")]
    LocalVolume { volume: String },
    #[error("the node is dead and cleared; its Node is deleted after a wait from the verdict ({wait})")]
    RemovalPending { wait: Delay },
    #[error("the node is dead and its Node is gone")]
    NodeRemoved,

    #[error("the machine is back, but its BMC was already asked to switch it off; waiting to see whether it does")]
    PowerOffInFlight,
    #[error("the machine is back; waiting for its kubelet")]
    KubeletNotBack,
    #[error("the machine is back; waiting for its agent to show that the released pods are gone")]
    ReleasedPodsRemain,
    #[error("the machine is back without a reboot, and may hold unwritten data for volumes that have moved")]
    RebootNeeded,
    #[error("the machine is back and its Node is being restored")]
    Restoring,
}

impl Reason {
    /// What an operator can do about it, if anything needs doing.
    pub fn remedy(&self, node: &NodeName) -> Option<String> {
        let confirm = format!("make sure that the machine is off, then run `coroner confirm-dead {node}`");
        Some(match self {
            Self::TooFewNodes { .. } => {
                format!("bring the working nodes up to three, or give each a BMC; if a node with no BMC dies, {confirm}")
            }
            Self::WitnessesUnreachable | Self::HeardByWitnessesOnly => {
                "unless its witnesses are down, allow TCP to the agents' port between nodes, and to port 8443 of the aggregators".into()
            }
            Self::NoAgent | Self::AgentSilent | Self::AgentLeaving | Self::RecentCrash | Self::SelfTestFailed { .. } => {
                format!("check the logs of the coroner-agent pod on {node}, and the firewall")
            }
            Self::KubeletSilent | Self::KubeletNotBack => {
                format!("check the kubelet on {node}, and its path to the API server")
            }
            Self::NodeDeleted => format!("restart the kubelet on {node} so that it registers again"),
            Self::Paused => "run `coroner resume`".into(),
            Self::Held => format!("run `coroner resume {node}`"),
            Self::Observing => "set config.mode, or the node's entry in config.modes, to enforce or release".into(),
            Self::Agentless { .. }
            | Self::AwaitingWatchdog { .. }
            | Self::AwaitingFreeze { .. }
            | Self::PoweringOff
            | Self::GroupSilence { .. }
            | Self::ColdStart { .. } => {
                format!("wait, or {confirm}")
            }
            Self::TooFewProbes { .. }
            | Self::MajoritySilent { .. }
            | Self::Unarmed
            | Self::TooFewWitnesses { .. }
            | Self::NotFrozen
            | Self::VolumeInUse { .. } => confirm,
            Self::NetworkVolume { .. } => format!("give {node} a BMC or a watchdog; or, once it is dead, {confirm}"),
            Self::PowerOffFailed { fault } => format!("{}; or {confirm}", fault.remedy()),
            Self::PodsHeld { .. } => format!("follow each held pod's remedy; for most, {confirm}"),
            Self::ReleaseDelayed { wait: Delay::Never, .. } => format!("wait for the node to return, or {confirm}"),
            Self::ReleaseDelayed { cause: Some(cause), .. } if cause.is_node_bound() => format!("wait, or {confirm}"),
            Self::ReleaseDelayed { .. } => "wait, or force-delete the pod once you know that it has stopped".into(),
            Self::WorkloadsRemain => "follow the remedies of the node's other pods".into(),
            Self::Releasing => format!("if this lasts, see the StepRefused Events of node {node}"),
            Self::VolumeAttached { .. } => "if this lasts, check the volume's CSI controller".into(),
            Self::ControlPlane | Self::LocalVolume { .. } => {
                format!("if the machine will not come back, run `coroner retire {node}`")
            }
            Self::RebootNeeded => format!("power-cycle {node}"),
            Self::ReleasedPodsRemain => format!("if this lasts, check the coroner-agent pod on {node}, or reboot it"),
            Self::Healthy
            | Self::Arming
            | Self::NotEnforcing
            | Self::AwaitingKubelet
            | Self::AwaitingGate
            | Self::PoweringOn
            | Self::PowerOffInFlight
            | Self::RemovalPending { .. }
            | Self::NodeRemoved
            | Self::Restoring => return None,
        })
    }

    /// Returns true if a pod that is held for this reason is only waiting, as its owner or the settings intend.
    pub fn is_intended_delay(&self) -> bool {
        matches!(self, Self::ReleaseDelayed { .. } | Self::WorkloadsRemain)
    }

    pub fn explain(self, node: &NodeName) -> Explanation {
        Explanation { message: self.to_string(), remedy: self.remedy(node), reason: self }
    }
}

fn describe_delay(wait: Delay, cause: Option<DelayCause>) -> String {
    let because = cause.map(|cause| format!(", because {cause}")).unwrap_or_default();
    match wait {
        Delay::After(_) => format!("kept until its node has been silent for {wait}{because}"),
        Delay::Never => format!("kept with no time limit{because}"),
    }
}

/// A reason with its words, so that `kubectl` shows them too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub reason: Reason,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}
