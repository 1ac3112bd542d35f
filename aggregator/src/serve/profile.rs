//! Writing a profile onto a Node, or making the Node from it.

use coroner_core::{CsiDriver, NodeProfile};
use coroner_protocol::NodeName;
use k8s_openapi::api::{
    core::v1::{Node, NodeSpec, Taint},
    storage::v1::{CSINode, CSINodeDriver, CSINodeSpec, VolumeNodeResources},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    core::ObjectMeta,
};
use serde_json::json;

use super::state::Aggregator;
use crate::kubernetes::{ApiError, bounded};

/// Fails if the Node has changed since it was read.
pub async fn amend(aggregator: &Aggregator, node: &Node, profile: &NodeProfile) -> Result<Node, ApiError> {
    let existing = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
    let patch = Patch::Merge(json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "labels": profile.labels,
            "annotations": profile.annotations,
        },
        "spec": { "taints": taints(profile, existing), "unschedulable": profile.cordoned.then_some(true) },
    }));
    bounded(Api::all(aggregator.client.clone()).patch(&node.name_any(), &PatchParams::default(), &patch)).await
}

/// The CSINode comes first: once the Node exists this step is not repeated.
pub async fn recreate(aggregator: &Aggregator, name: &NodeName, profile: &NodeProfile) -> Result<(), ApiError> {
    let (csi_nodes, params) = (Api::<CSINode>::all(aggregator.client.clone()), PostParams::default());
    let named = ObjectMeta { name: Some(name.to_string()), ..ObjectMeta::default() };
    let spec = CSINodeSpec { drivers: profile.csi_drivers.iter().map(csi_driver).collect() };
    match bounded(csi_nodes.create(&params, &CSINode { metadata: named.clone(), spec })).await {
        Err(error) if !error.is_conflict() => return Err(error),
        _ => {}
    }

    let pod_cidrs = Some(profile.pod_cidrs.clone()).filter(|cidrs| are_free(aggregator, name, cidrs));
    let node = Node {
        metadata: ObjectMeta {
            labels: Some(profile.labels.clone()),
            annotations: Some(profile.annotations.clone()),
            ..named
        },
        spec: Some(NodeSpec {
            pod_cidr: pod_cidrs.as_ref().and_then(|cidrs| cidrs.first().cloned()),
            pod_cidrs,
            provider_id: profile.provider_id.clone(),
            taints: Some(taints(profile, &[])),
            unschedulable: Some(profile.cordoned),
            ..NodeSpec::default()
        }),
        status: None,
    };
    let node = bounded(Api::all(aggregator.client.clone()).create(&params, &node)).await?;
    tracing::info!(node = %name, "created the Node again");
    let owned = Patch::Merge(json!({ "metadata": { "ownerReferences": [node.owner_ref(&())] } }));
    bounded(csi_nodes.patch(name.as_str(), &PatchParams::default(), &owned)).await.map(drop)
}

/// A deleted Node's ranges may have been given to another.
fn are_free(aggregator: &Aggregator, name: &NodeName, cidrs: &[String]) -> bool {
    let cluster = aggregator.cluster.read();
    let mut taken =
        cluster.nodes().iter().filter(|(other, _)| *other != name).flat_map(|(_, node)| &node.profile.pod_cidrs);
    !taken.any(|cidr| cidrs.contains(cidr))
}

/// A taint that the Node already has keeps the time at which it was added.
fn taints(profile: &NodeProfile, existing: &[Taint]) -> Vec<Taint> {
    let taints = profile.taints.iter().cloned().map(|coroner_core::Taint { key, value, effect }| {
        let same = existing.iter().find(|taint| taint.key == key && taint.effect == effect);
        Taint { time_added: same.and_then(|taint| taint.time_added.clone()), key, value, effect }
    });
    taints.collect()
}

fn csi_driver(driver: &CsiDriver) -> CSINodeDriver {
    CSINodeDriver {
        name: driver.name.clone(),
        node_id: driver.node_id.clone(),
        topology_keys: Some(driver.topology_keys.clone()),
        allocatable: driver.max_volumes.map(|count| VolumeNodeResources { count: Some(count) }),
    }
}
