//! What the cluster says about a node and its pods, reduced to what decisions need.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use coroner_protocol::{BootId, Epoch, PodUid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Delay;

pub const DEAD_TAINT: &str = "coroner.dev/dead";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// The value of the taints that we add. An out-of-service taint with another value is someone else's.
pub const OUR_TAINT_VALUE: &str = "coroner";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub profile: Arc<NodeProfile>,
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
    pub held: bool,
    /// A bound PersistentVolume that exists only on this node.
    pub local_volume: Option<String>,
}

/// What a Node needs in order to be restored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeProfile {
    pub uid: String,
    pub system_uuid: String,
    pub boot: BootId,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub pod_cidrs: Vec<String>,
    pub provider_id: Option<String>,
    pub csi_drivers: Vec<CsiDriver>,
}

impl NodeProfile {
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn has_our_taints(&self) -> bool {
        self.taints.iter().any(Taint::is_ours)
    }

    pub fn is_control_plane(&self) -> bool {
        let has_role = |role| {
            // RKE spells its control-plane role without the dash.
            self.labels.contains_key(&format!("node-role.kubernetes.io/{role}"))
        };
        ["control-plane", "controlplane", "master", "etcd"].into_iter().any(has_role)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
}

impl Taint {
    pub fn ours(key: &str) -> Self {
        Self { key: key.into(), value: Some(OUR_TAINT_VALUE.into()), effect: "NoSchedule".into() }
    }

    pub fn is_ours(&self) -> bool {
        [DEAD_TAINT, OUT_OF_SERVICE_TAINT].contains(&self.key.as_str())
            && self.value.as_deref() == Some(OUR_TAINT_VALUE)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CsiDriver {
    pub name: String,
    pub node_id: String,
    pub topology_keys: Vec<String>,
    pub max_volumes: Option<i32>,
}

/// A volume attached to the node, or about to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub volume: String,
    /// False only when the kubelet is known not to have mounted it.
    pub in_use: bool,
    /// Its name in the Node's `volumesInUse`. Known only for a CSI volume.
    pub unique_name: Option<String>,
    /// It is not local, read-only or a shared filesystem, so detaching it invalidates what the node's kernel has cached.
    pub is_single_writer: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodFacts {
    pub id: PodId,
    pub owner: Option<Owner>,
    pub kind: PodKind,
    pub stage: Stage,
    pub terminating: bool,
    pub readiness: Readiness,
    pub host_network: bool,
    /// No other Node satisfies its `nodeName`, its selector, its node affinity and that of its volumes.
    pub is_tied_to_node: bool,
    /// Our taint would not keep a replacement off the node.
    pub ignores_taint: bool,
    pub volumes: Vec<Volume>,
    /// The `class` annotation of the pod, or else of its namespace.
    pub class: Option<String>,
    /// The `release-after` annotation of the pod, or else of its namespace.
    pub release_after: Option<String>,
    /// How long it tolerates the unreachable taint, if it does.
    pub tolerates_unreachable: Option<Delay>,
    /// The epoch of the orders in the pod's annotation.
    pub notified: Option<Epoch>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: PodUid,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The controller of a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PodKind {
    Agent,
    Aggregator,
    Mirror,
    Daemon,
    /// Of a ReplicaSet or a ReplicationController.
    Replica,
    /// Of a Deployment with strategy `Recreate`.
    RecreatedReplica,
    /// Of a Job that counts the pod's release as a failure.
    Job,
    /// Of a Job whose `podFailurePolicy` ignores `DisruptionTarget`.
    DisruptibleJob,
    /// It has no controller.
    Bare,
    /// Of a StatefulSet, or of an unknown owner.
    #[default]
    Other,
}

impl PodKind {
    /// Returns true for a pod that serves its own node, and has no replacement on another.
    pub fn is_node_service(self) -> bool {
        matches!(self, Self::Agent | Self::Mirror | Self::Daemon)
    }
}

/// The state of a pod's Ready condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Readiness {
    Ready,
    #[default]
    NotReady,
    /// It was Ready until Coroner set the condition to False.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stage {
    Pending,
    #[default]
    Started,
    /// Succeeded or Failed.
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    /// The path of a host path; else the PersistentVolume's name, or the pod's own name for the volume.
    pub name: String,
    /// The pod can change data that outlives it.
    pub writable: bool,
    /// A ReadWriteMany filesystem.
    pub shared: bool,
    pub location: Location,
}

/// Where a volume's data is, as far as the API says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// No other node can mount it.
    Local,
    /// On whatever the host has mounted at the path, which only the agent can tell.
    HostPath,
    /// The same, for a PersistentVolume: its pod expects the same data wherever it runs.
    PersistentHostPath,
    /// Not known to be on the node's own disks.
    Network,
}

impl Location {
    pub fn is_host_path(self) -> bool {
        matches!(self, Self::HostPath | Self::PersistentHostPath)
    }
}
