//! Carrying out one node's handover.

use anyhow::Context;
use coroner_core::{Leftover, PodId, Taint};
use coroner_protocol::{NodeName, Orders};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Pod, PodSpec},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PostParams},
    core::ObjectMeta,
};
use serde_json::json;

use crate::{
    cli::session::patch_params,
    cluster::NodeEntry,
    kubernetes::{ApiError, CLASS_ANNOTATION, STAND_DOWN_POD_PREFIX, bounded},
    record::NodeRecord,
};

/// Kubernetes writes to a Node that has just gone silent, so a compare-and-swap may lose.
const ATTEMPTS: usize = 5;

/// Spares a healthy cluster three reads for each node.
pub fn may_need_handover(record: &NodeRecord) -> bool {
    record.status.incident.is_some() || !record.status.has_disarmed()
}

pub async fn hand_over(client: &Client, agents: &DaemonSet, name: &NodeName) -> anyhow::Result<Vec<Leftover>> {
    for _ in 1..ATTEMPTS {
        match attempt(client, agents, name).await {
            Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => {}
            outcome => return outcome,
        }
    }
    attempt(client, agents, name).await
}

async fn attempt(client: &Client, agents: &DaemonSet, name: &NodeName) -> anyhow::Result<Vec<Leftover>> {
    let (records, params) = (Api::<NodeRecord>::all(client.clone()), PostParams::default());
    let mut record = bounded(records.get(name.as_str())).await?;
    let node = bounded(Api::<Node>::all(client.clone()).get_opt(name.as_str())).await?;
    let profile = node.clone().map(|node| NodeEntry::from(node).profile);
    let handover = coroner_core::hand_over(name, &record.status, profile.as_deref(), &undeleted(client, name).await?);

    record.status = handover.status;
    bounded(records.replace(name.as_str(), &params, &record)).await?;
    if let Some(orders) = &handover.last_orders {
        let pods = Api::<Pod>::namespaced(client.clone(), &agents.namespace().unwrap_or_default());
        match bounded(pods.create(&params, &stand_down_pod(agents, &record, orders)?)).await {
            Err(error) if !error.is_conflict() => return Err(error).context("cannot leave a stand-down pod"),
            _ => {}
        }
    }
    if let Some(node) = node.filter(|_| handover.untaint) {
        untaint(client, node).await?;
    }
    Ok(handover.leftovers)
}

/// Fails if the Node has changed since it was read.
async fn untaint(client: &Client, node: Node) -> Result<(), ApiError> {
    let (name, version) = (node.name_any(), node.resource_version());
    let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    taints.retain(|it| !Taint { key: it.key.clone(), value: it.value.clone(), effect: it.effect.clone() }.is_ours());
    let patch = Patch::Merge(json!({ "metadata": { "resourceVersion": version }, "spec": { "taints": taints } }));
    bounded(Api::<Node>::all(client.clone()).patch(&name, &patch_params(), &patch)).await.map(drop)
}

async fn undeleted(client: &Client, node: &NodeName) -> Result<Vec<PodId>, ApiError> {
    let here = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let pods = bounded(Api::<Pod>::all(client.clone()).list_metadata(&here)).await?;
    let undeleted = pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let ids = undeleted.map(|pod| PodId {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default().into(),
    });
    Ok(ids.collect())
}

/// An agent's pod that runs once, and needs nothing that is deleted with Coroner. Being on the host's network and
/// unlisted, it is not frozen by the agent that it relieves.
fn stand_down_pod(agents: &DaemonSet, record: &NodeRecord, orders: &Orders) -> anyhow::Result<Pod> {
    let mut spec = agents.spec.clone().and_then(|it| it.template.spec).context("the DaemonSet has no template")?;
    let volumes: Vec<_> = spec.volumes.take().into_iter().flatten().filter(|it| it.host_path.is_some()).collect();
    let mut agent = spec.containers.drain(..).find(|it| it.name == "agent").context("the DaemonSet has no agent")?;
    agent.command =
        Some(["/coroner-agent", "stand-down", "--orders", &serde_json::to_string(orders)?].map(Into::into).into());
    agent.volume_mounts.get_or_insert_default().retain(|mount| volumes.iter().any(|it| it.name == mount.name));
    (agent.args, agent.ports, agent.resources) = (None, None, None);
    let labels = [("app.kubernetes.io/name", "coroner"), ("app.kubernetes.io/component", "stand-down")];
    Ok(Pod {
        metadata: ObjectMeta {
            // A node's name may be too long to be part of another.
            name: Some(format!("{STAND_DOWN_POD_PREFIX}{}-{}", record.uid().unwrap_or_default(), orders.terms.epoch.0)),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            // Or a later installation would hold it, and the dead node with it.
            annotations: Some([(CLASS_ANNOTATION.into(), "replaceable".into())].into()),
            ..ObjectMeta::default()
        },
        spec: Some(PodSpec {
            node_name: Some(record.name_any()),
            node_selector: None,
            restart_policy: Some("OnFailure".into()),
            service_account: None,
            service_account_name: None,
            automount_service_account_token: Some(false),
            containers: vec![agent],
            volumes: Some(volumes),
            ..spec
        }),
        status: None,
    })
}
