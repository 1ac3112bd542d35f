//! Taking the steps of a stored decision.
//!
//! Every request is bound to a UID, so none can hit a namesake, and the warrant is checked again before each.

use coroner_core::{DEAD_TAINT, OUT_OF_SERVICE_TAINT, PodId, ReleasedPod, Stage, Step, Taint};
use coroner_protocol::{NodeName, ORDERS_ANNOTATION, Orders};
use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    error::HearingError,
    inquest::{self, Findings},
    profile,
    state::Aggregator,
    switchboard,
};
use crate::{
    cluster::{NodeEntry, PodEntry},
    delete::{self, unless_gone},
    kubernetes::{ApiError, NODE_DEAD_REASON, bounded},
    record::NodeRecord,
};

const MOST_PODS_AT_ONCE: usize = 16;

pub struct Executor<'a> {
    aggregator: &'a Aggregator,
    name: NodeName,
    findings: Findings,
}

impl<'a> Executor<'a> {
    pub fn new(aggregator: &'a Aggregator, findings: Findings) -> Self {
        Self { aggregator, name: findings.facts.record.node(), findings }
    }

    pub async fn take(mut self, steps: Vec<Step>) -> Result<(), HearingError> {
        for step in steps {
            if step.presumes_death() {
                self.check_warrant()?;
            }
            match step {
                Step::Taint => self.taint(DEAD_TAINT).await?,
                Step::Release(pods) => run_for_each(&pods, |pod| self.release_one(pod)).await?,
                Step::MarkNotReady(pods) => run_for_each(&pods, |pod| self.set_readiness(pod, false)).await?,
                Step::MarkReady(pods) => run_for_each(&pods, |pod| self.set_readiness(pod, true)).await?,
                Step::DetachVolumes(unique_names) => self.detach_volumes(&unique_names).await?,
                Step::FreeVolumes => self.taint(OUT_OF_SERVICE_TAINT).await?,
                Step::DeleteNode => self.delete_node().await?,
                Step::Power(order) => switchboard::order(self.aggregator, &self.name, order),
                Step::Notify(pod, orders) => self.notify(&pod, &orders).await?,
                Step::Finish(pod) => self.delete_gracefully(&pod).await?,
                Step::Recreate(profile) => profile::recreate(self.aggregator, &self.name, &profile).await?,
                Step::Amend(profile) => _ = profile::amend(self.aggregator, self.node()?, &profile).await?,
            }
        }
        Ok(())
    }

    /// A pause, a hold or a change of mode that the watches have delivered since the live read counts too.
    fn check_warrant(&self) -> Result<(), HearingError> {
        let Findings { facts, inquest, .. } = &self.findings;
        let cached = self.aggregator.cached_facts(&self.name);
        let is_braked = self.aggregator.consider(&cached, None, |case| case.is_off_limits()) == Some(true);
        let warranted = self.aggregator.consider(facts, Some(inquest), |case| case.still_warrants(inquest));
        if warranted.ok_or(HearingError::Deposed)? && !is_braked { Ok(()) } else { Err(HearingError::Overtaken) }
    }

    /// The pods were listed while the probes ran, and an annotation that the watch has delivered since counts too.
    fn check_wishes(&self, id: &PodId) -> Result<(), HearingError> {
        let watched = self.aggregator.cluster.read().find_pod(&(id.namespace.as_str().into(), id.name.as_str().into()));
        let listed = self.findings.facts.pods.iter().find(|pod| pod.id == *id);
        match watched.zip(listed) {
            Some(((_, pod), listed)) if pod.id == *id && pod.is_stricter_than(listed, &self.aggregator.settings) => {
                Err(HearingError::Overtaken)
            }
            _ => Ok(()),
        }
    }

    async fn taint(&mut self, key: &str) -> Result<(), HearingError> {
        let mut profile = std::sync::Arc::unwrap_or_clone(NodeEntry::from(self.node()?.clone()).profile);
        profile.taints.push(Taint::ours(key));
        self.findings.node = Some(profile::amend(self.aggregator, self.node()?, &profile).await?);
        tracing::info!(node = %self.name, taint = key, "tainted the Node");
        Ok(())
    }

    async fn release_one(&self, released: &ReleasedPod) -> Result<(), HearingError> {
        let id = &released.id;
        let pod = &self.pod(id)?.facts;
        self.check_warrant()?;
        self.check_wishes(id)?;
        if released.proof.condemns() {
            // A kubelet that comes back after this will not start the pod; one that came back before shows in its Lease.
            self.delete_gracefully(id).await?;
            let renewal = inquest::read_renewal(self.aggregator, &self.name).await?;
            if renewal.is_some() && renewal != self.findings.inquest.renewal {
                return Err(HearingError::Overtaken);
            }
            self.check_warrant()?;
        }
        if pod.stage != Stage::Finished {
            self.fail(id).await?;
        }
        self.delete_pod(id, 0).await?;
        self.aggregator.metrics.pods_released.with_label_values(&[format!("{:?}", released.proof)]).inc();
        self.aggregator.events.pod_released(&self.name, pod, released.proof);
        Ok(())
    }

    /// The point of no return: controllers replace a failed pod at once.
    async fn fail(&self, id: &PodId) -> Result<(), ApiError> {
        let message = format!("Coroner found node {} dead", self.name);
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByCoroner",
            "message": message,
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let status =
            json!({ "phase": "Failed", "reason": NODE_DEAD_REASON, "message": message, "conditions": [condition] });
        let patch = Patch::Strategic(json!({ "metadata": { "uid": id.uid }, "status": status }));
        unless_gone(bounded(self.pods(id).patch_status(&id.name, &PatchParams::default(), &patch)).await)
    }

    /// Bound to the pod's version, so that it never overwrites what the kubelet has reported since.
    async fn set_readiness(&self, id: &PodId, is_ready: bool) -> Result<(), HearingError> {
        let condition = json!({
            "type": "Ready",
            "status": if is_ready { "True" } else { "False" },
            "reason": (!is_ready).then_some(NODE_DEAD_REASON),
            "message": (!is_ready).then(|| format!("Coroner found node {} dead", self.name)),
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let metadata = json!({ "uid": id.uid, "resourceVersion": self.pod(id)?.resource_version });
        let patch = Patch::Strategic(json!({ "metadata": metadata, "status": { "conditions": [condition] } }));
        unless_gone(bounded(self.pods(id).patch_status(&id.name, &PatchParams::default(), &patch)).await)?;
        tracing::info!(node = %self.name, pod = %id, is_ready, "set a pod's Ready condition");
        Ok(())
    }

    /// Bound to the Node's version, so that it fails if the kubelet has reported since.
    async fn detach_volumes(&mut self, unique_names: &[String]) -> Result<(), HearingError> {
        let node = self.node()?;
        let in_use = node.status.iter().flat_map(|status| status.volumes_in_use.iter().flatten());
        let remaining: Vec<_> = in_use.filter(|name| !unique_names.contains(name)).collect();
        let metadata = json!({ "resourceVersion": node.resource_version() });
        let patch = Patch::Merge(json!({ "metadata": metadata, "status": { "volumesInUse": remaining } }));
        let nodes = Api::all(self.aggregator.client.clone());
        self.findings.node =
            Some(bounded(nodes.patch_status(self.name.as_str(), &PatchParams::default(), &patch)).await?);
        tracing::info!(node = %self.name, volumes = ?unique_names, "removed volumes from the Node's volumesInUse");
        Ok(())
    }

    async fn delete_gracefully(&self, id: &PodId) -> Result<(), HearingError> {
        // With a grace of zero this would be the force-delete.
        let grace = self.pod(id)?.grace_seconds.and_then(|seconds| u32::try_from(seconds).ok()).unwrap_or_default();
        Ok(self.delete_pod(id, grace.max(1)).await?)
    }

    async fn delete_pod(&self, id: &PodId, grace_seconds: u32) -> Result<(), ApiError> {
        delete::pod(&self.pods(id), &id.name, id.uid.as_str(), grace_seconds).await
    }

    /// Bound to the version too, so that it fails if the kubelet has reported since, however late it lands.
    async fn delete_node(&self) -> Result<(), HearingError> {
        let nodes = Api::<Node>::all(self.aggregator.client.clone());
        delete::unchanged(&nodes, &self.node()?.metadata).await?;
        tracing::info!(node = %self.name, "deleted the Node");
        Ok(())
    }

    async fn notify(&self, id: &PodId, orders: &Orders) -> Result<(), ApiError> {
        let annotations = json!({ ORDERS_ANNOTATION: json!(orders).to_string() });
        let patch = Patch::Merge(json!({ "metadata": { "uid": id.uid, "annotations": annotations } }));
        unless_gone(bounded(self.pods(id).patch(&id.name, &PatchParams::default(), &patch)).await)
    }

    fn node(&self) -> Result<&Node, HearingError> {
        self.findings.node.as_ref().ok_or(HearingError::Overtaken)
    }

    fn pod(&self, id: &PodId) -> Result<&PodEntry, HearingError> {
        self.findings.pods.iter().find(|pod| pod.facts.id == *id).ok_or(HearingError::Overtaken)
    }

    fn pods(&self, id: &PodId) -> Api<Pod> {
        Api::namespaced(self.aggregator.client.clone(), &id.namespace)
    }
}

/// One pod whose request fails does not hold back the others.
async fn run_for_each<'a, T, F>(pods: &'a [T], action: impl FnMut(&'a T) -> F) -> Result<(), HearingError>
where
    F: Future<Output = Result<(), HearingError>>,
{
    let actions: Vec<_> = pods.iter().map(action).collect();
    let outcomes: Vec<_> = stream::iter(actions).buffer_unordered(MOST_PODS_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

pub async fn forget(aggregator: &Aggregator, record: &NodeRecord) -> Result<(), HearingError> {
    if record.is_stored() {
        let records = Api::<NodeRecord>::all(aggregator.client.clone());
        delete::unchanged(&records, &record.metadata).await?;
        tracing::info!(node = %record.node(), "deleted the record of a living machine that has left");
    }
    Ok(())
}
