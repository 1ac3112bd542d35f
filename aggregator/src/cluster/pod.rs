//! Reading a pod.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use coroner_core::{DEAD_TAINT, Delay, OUR_TAINT_VALUE, Owner, PodFacts, PodId, PodKind, Readiness, Stage};
use coroner_protocol::{AGGREGATOR_POD_PREFIX, NodeName, ORDERS_ANNOTATION, Orders, PodUid};
use k8s_openapi::api::core::v1::{Pod, PodCondition, Toleration};
use kube::core::ObjectMeta;

use super::{
    affinity::NodeAffinity,
    volume::{Claim, sources},
};
use crate::kubernetes::{
    AGENT_DAEMON_SET, CLASS_ANNOTATION, NODE_DEAD_REASON, PAUSED_ANNOTATION, STAND_DOWN_POD_PREFIX,
};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// What the annotations of a pod or a namespace ask of Coroner.
#[derive(Clone, Default)]
pub struct Wishes {
    pub class: Option<String>,
    pub release_after: Option<String>,
    pub paused: bool,
}

impl From<&ObjectMeta> for Wishes {
    fn from(metadata: &ObjectMeta) -> Self {
        let get = |key| metadata.annotations.as_ref()?.get(key).cloned();
        Self {
            class: get(CLASS_ANNOTATION),
            release_after: get("coroner.dev/release-after"),
            paused: get(PAUSED_ANNOTATION).is_some_and(|value| value != "false"),
        }
    }
}

/// A pod's facts, as far as the pod itself gives them.
pub struct PodEntry {
    pub node: NodeName,
    pub facts: PodFacts,
    pub claims: Vec<Claim>,
    pub affinity: Option<NodeAffinity>,
    pub address: Option<IpAddr>,
    pub resource_version: Option<String>,
    pub grace_seconds: Option<i64>,
    /// For a mirror pod, the UID that the kubelet runs its static pod under.
    pub static_uid: Option<PodUid>,
}

impl PodEntry {
    /// `None` for a pod that is not bound, or is gone but for its finalizers.
    pub fn read(pod: Pod, our_namespace: &str) -> Option<Self> {
        let (metadata, spec, status) = (pod.metadata, pod.spec?, pod.status.unwrap_or_default());
        let stage = match status.phase.as_deref() {
            Some("Succeeded" | "Failed") if metadata.deletion_grace_period_seconds == Some(0) => return None,
            Some("Succeeded" | "Failed") => Stage::Finished,
            Some("Pending") => Stage::Pending,
            _ => Stage::Started,
        };
        let Wishes { class, release_after, .. } = Wishes::from(&metadata);
        let has_fixed_node = sets_node_name(&metadata);
        let annotations = metadata.annotations.unwrap_or_default();
        let id = PodId { namespace: metadata.namespace?, name: metadata.name?, uid: metadata.uid?.into() };
        let controller = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        let owner =
            controller.map(|it| Owner { api_version: it.api_version, kind: it.kind, name: it.name, uid: it.uid });
        let kind = kind(&id, owner.as_ref(), &annotations, our_namespace);

        let tolerations = spec.tolerations.as_deref().unwrap_or_default();
        let conditions = status.conditions.unwrap_or_default();
        let was_scheduled = conditions.iter().any(|it| it.type_ == "PodScheduled");
        let orders = annotations.get(ORDERS_ANNOTATION).and_then(|text| serde_json::from_str::<Orders>(text).ok());
        let (volumes, claims) = sources(&id.name, &spec);
        Some(Self {
            node: spec.node_name.as_deref()?.into(),
            claims,
            // Each pod of a DaemonSet has an affinity of its own, which would only take memory.
            affinity: NodeAffinity::from_pod(&spec).filter(|_| !kind.is_node_service()),
            resource_version: metadata.resource_version,
            address: status.pod_ip.and_then(|address| address.parse().ok()),
            static_uid: annotations.get(MIRROR_ANNOTATION).map(|hash| hash.as_str().into()),
            grace_seconds: spec.termination_grace_period_seconds,
            facts: PodFacts {
                id,
                owner,
                kind,
                stage,
                terminating: metadata.deletion_timestamp.is_some(),
                readiness: get_readiness(&conditions),
                is_tied_to_node: has_fixed_node,
                host_network: spec.host_network.unwrap_or_default(),
                ignores_taint: !was_scheduled
                    || tolerations.iter().any(|it| tolerates(it, DEAD_TAINT, OUR_TAINT_VALUE, "NoSchedule")),
                volumes,
                class,
                release_after,
                tolerates_unreachable: get_unreachable_toleration(tolerations),
                notified: orders.map(|orders| orders.terms.epoch),
            },
        })
    }
}

/// A kind of the same name in another API group is an unknown owner.
fn kind(id: &PodId, owner: Option<&Owner>, annotations: &BTreeMap<String, String>, our_namespace: &str) -> PodKind {
    let is_ours = id.namespace == our_namespace;
    match owner.map(|owner| (owner.api_version.as_str(), owner.kind.as_str(), owner.name.as_str())) {
        // By name, because that is all that the agents have to go by.
        _ if is_ours && id.name.starts_with(AGGREGATOR_POD_PREFIX) => PodKind::Aggregator,
        None if is_ours && id.name.starts_with(STAND_DOWN_POD_PREFIX) => PodKind::Daemon,
        Some(("v1", "Node", _)) if annotations.contains_key(MIRROR_ANNOTATION) => PodKind::Mirror,
        Some(("apps/v1", "DaemonSet", AGENT_DAEMON_SET)) if is_ours => PodKind::Agent,
        Some(("apps/v1", "DaemonSet", _)) => PodKind::Daemon,
        Some(("apps/v1", "ReplicaSet", _) | ("v1", "ReplicationController", _)) => PodKind::Replica,
        Some(("batch/v1", "Job", _)) => PodKind::Job,
        Some(_) => PodKind::Other,
        None => PodKind::Bare,
    }
}

/// Returns true if the pod was created with its `nodeName`. The scheduler's binding adds no managed field.
fn sets_node_name(metadata: &ObjectMeta) -> bool {
    let mut fields = metadata.managed_fields.iter().flatten().filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|fields| fields.0["f:spec"].get("f:nodeName").is_some())
}

fn get_readiness(conditions: &[PodCondition]) -> Readiness {
    match conditions.iter().find(|condition| condition.type_ == "Ready") {
        Some(ready) if ready.status == "True" => Readiness::Ready,
        Some(ready) if ready.reason.as_deref() == Some(NODE_DEAD_REASON) => Readiness::Withdrawn,
        _ => Readiness::NotReady,
    }
}

/// Kubernetes goes by the first toleration that matches a taint.
fn get_unreachable_toleration(tolerations: &[Toleration]) -> Option<Delay> {
    let first = tolerations.iter().find(|it| tolerates(it, "node.kubernetes.io/unreachable", "", "NoExecute"))?;
    let to_delay = |seconds| Delay::After(Duration::from_secs(u64::try_from(seconds).unwrap_or(0)));
    Some(first.toleration_seconds.map_or(Delay::Never, to_delay))
}

fn tolerates(toleration: &Toleration, key: &str, value: &str, effect: &str) -> bool {
    let fits = |field: &Option<String>, wanted| field.as_deref().is_none_or(|it| it.is_empty() || it == wanted);
    let any_value = toleration.operator.as_deref() == Some("Exists");
    fits(&toleration.key, key)
        && fits(&toleration.effect, effect)
        && (any_value || toleration.value.as_deref().unwrap_or_default() == value)
}
