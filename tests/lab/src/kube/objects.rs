//! The fields of Kubernetes objects that the lab looks at.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Condition {
    r#type: String,
    status: String,
}

fn holds(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == kind && condition.status == "True")
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodStatus {
    pub phase: String,
    #[serde(rename = "podIP")]
    address: Option<IpAddr>,
    conditions: Vec<Condition>,
}

impl Pod {
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn address(&self) -> Result<IpAddr> {
        self.status.address.with_context(|| format!("{} has no address", self.metadata.name))
    }

    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && holds(&self.status.conditions, "Ready")
    }

    /// Nobody has deleted or failed it.
    pub fn is_untouched(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.status.phase != "Failed"
            && !holds(&self.status.conditions, "DisruptionTarget")
    }
}

/// A Node object, as opposed to the machine behind it.
#[derive(Debug, Deserialize)]
pub struct NodeObject {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Debug, Deserialize)]
pub struct Taint {
    pub key: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub node_info: NodeInfo,
    pub volumes_in_use: Vec<String>,
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
pub struct NodeInfo {
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

impl NodeObject {
    pub fn is_ready(&self) -> bool {
        holds(&self.status.conditions, "Ready")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    pub fn check_schedulable(&self) -> Result<()> {
        let (name, spec) = (&self.metadata.name, &self.spec);
        ensure!(self.is_ready(), "{name} is not Ready");
        ensure!(spec.taints.is_empty() && !spec.unschedulable, "{name} takes no pods: {spec:?}");
        Ok(())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub reason: String,
    pub r#type: String,
}
