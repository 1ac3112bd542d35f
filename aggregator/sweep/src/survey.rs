//! The last word before a deletion, from a live read of the cluster.
//!
//! The API server removes a pod at once, without its kubelet, if the pod is finished or its grace period is zero, and
//! a cascade does the same. Even a graceful deletion has some controllers start a replacement. So no deletion may
//! reach a pod on a node that is silent or held.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Key, Plan, PodFacts, Task,
    object::KEEP_ANNOTATION,
    object::{after, before, items, time},
};

/// The server gives its time in whole seconds, and gave it before the rest of the survey was read.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub struct Survey {
    /// By the API server's clock, which also dates the objects.
    pub now: Timestamp,
    /// Why nothing at all may be deleted.
    pub halt: Option<Hindrance>,
    pub kept_namespaces: BTreeSet<String>,
    /// Every node that is known, with what is wrong with it.
    pub nodes: BTreeMap<String, Option<Trouble>>,
    /// The UIDs of the pods that Coroner holds for want of proof.
    pub held_pods: BTreeSet<String>,
    /// The pods on nodes in trouble.
    pub stranded: Vec<Lineage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("silent")]
    Silent,
    #[error("held")]
    Held,
}

/// A pod, and everything whose deletion would cascade to it.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub pod: PodFacts,
    /// The UIDs of its owners and of theirs.
    pub ancestors: BTreeSet<String>,
    /// Their kinds, as `plural.group`. Deleting a definition deletes its objects.
    pub ancestor_kinds: BTreeSet<String>,
    /// An owner that could not be read, and so could belong to anything.
    pub unread: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hindrance {
    #[error("Coroner is paused")]
    Paused,
    #[error("Coroner is in observe mode")]
    Observing,
    #[error("it is not yet due by the API server's clock; check this machine's")]
    Early,
    #[error("its namespace is kept by {KEEP_ANNOTATION}")]
    KeptNamespace,
    #[error("that would delete {object}, which is kept by {KEEP_ANNOTATION}")]
    KeptDependent { object: String },
    #[error(
        "that may delete {object}, which is kept by {KEEP_ANNOTATION}, since the sweep cannot list its owner {owner}"
    )]
    UnreadOwnerOfKept { object: String, owner: String },
    #[error("that would delete {workload}, which may still create pods")]
    ActiveWorkload { workload: String },
    #[error("its dependents are unknown: {cause}")]
    UnknownDependents { cause: String },
    #[error("its node {node} is {trouble}")]
    Node { node: String, trouble: Trouble },
    #[error("that would delete pod {pod}, whose node {node} is {trouble}")]
    Cascade { pod: String, node: String, trouble: Trouble },
    #[error("that may delete pod {pod}, whose node {node} is {trouble}, since its owner {owner} cannot be read")]
    Unread { pod: String, node: String, trouble: Trouble, owner: String },
}

/// Whether the kubelet has missed a renewal of this Lease. It renews at a quarter of the Lease's duration.
pub fn is_silent(lease: &Value, now: Timestamp) -> bool {
    let duration = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default());
    // The server dates each write. The Lease's own time is the node's, which may be far ahead.
    let written = items(&lease["metadata"]["managedFields"]).iter().filter_map(|write| time(&write["time"])).max();
    let renewed = time(&lease["spec"]["renewTime"]).map(|claimed| written.unwrap_or(claimed));
    renewed.is_none_or(|renewed| renewed < before(now, duration / 4 + duration / 16))
}

impl Survey {
    pub fn hindrance(&self, plan: &Plan, task: &Task) -> Option<Hindrance> {
        if self.halt.is_some() {
            return self.halt.clone();
        }
        if task.due > after(self.now, CLOCK_SLACK) {
            return Some(Hindrance::Early);
        }
        if self.kept_namespaces.contains(&*task.key.namespace) {
            return Some(Hindrance::KeptNamespace);
        }
        if let Some(PodFacts { node, .. }) = &task.subject.pod
            && let Some(trouble) = self.trouble(node)
        {
            return Some(Hindrance::Node { node: node.clone(), trouble });
        }
        self.stranded.iter().find_map(|stranded| {
            let trouble = self.trouble(&stranded.pod.node).filter(|trouble| !self.is_harmless(stranded, *trouble))?;
            let names = || (format!("{}/{}", stranded.namespace, stranded.name), stranded.pod.node.clone());
            if stranded.descends_from(plan, &task.key, &task.subject.uid) {
                let (pod, node) = names();
                return Some(Hindrance::Cascade { pod, node, trouble });
            }
            let owner = stranded.unread.clone().filter(|_| stranded.is_within_reach(&task.key))?;
            let (pod, node) = names();
            Some(Hindrance::Unread { pod, node, trouble, owner })
        })
    }

    /// A node that nothing is known of is silent.
    fn trouble(&self, node: &str) -> Option<Trouble> {
        if node.is_empty() { None } else { self.nodes.get(node).copied().unwrap_or(Some(Trouble::Silent)) }
    }

    /// A DaemonSet's pod that waits for its kubelet is replaced nowhere. Without this exception, one dead node
    /// would keep every DaemonSet.
    fn is_harmless(&self, Lineage { pod, uid, .. }: &Lineage, trouble: Trouble) -> bool {
        let waits = !pod.is_finished && pod.grace_seconds > 0;
        trouble == Trouble::Silent && pod.is_daemon && waits && !self.held_pods.contains(uid)
    }
}

impl Lineage {
    pub fn descends_from(&self, plan: &Plan, key: &Key, uid: &str) -> bool {
        let kind = &plan.kinds[key.kind];
        self.ancestors.contains(uid)
            || (kind.is("", "namespaces") && self.namespace == *key.name)
            || (kind.is("apiextensions.k8s.io", "customresourcedefinitions")
                && self.ancestor_kinds.contains(&*key.name))
    }

    /// An owner is in its dependent's namespace, or in none.
    pub fn is_within_reach(&self, key: &Key) -> bool {
        key.namespace.is_empty() || self.namespace == *key.namespace
    }
}
