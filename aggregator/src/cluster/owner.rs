//! What a pod's controller does when the pod is released, as far as its own spec says.

use std::collections::HashMap;

use coroner_core::{PodFacts, PodKind};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::{Job, PodFailurePolicyRule},
};
use kube::core::ObjectMeta;

use super::Key;

/// The controllers whose spec changes the kind of their pods.
#[derive(Default)]
pub struct Owners {
    pub jobs: HashMap<Key, OwnerEntry>,
    pub deployments: HashMap<Key, OwnerEntry>,
    pub replica_sets: HashMap<Key, ReplicaSetEntry>,
}

pub struct OwnerEntry {
    uid: String,
    pod_kind: PodKind,
}

pub struct ReplicaSetEntry {
    /// The name of the Deployment that controls it.
    deployment: Option<String>,
}

impl From<Job> for OwnerEntry {
    fn from(job: Job) -> Self {
        // The first rule that matches applies. A released pod has no exit code, so only its condition can match.
        let matches_release = |rule: &PodFailurePolicyRule| {
            let mut conditions = rule.on_pod_conditions.iter().flatten();
            conditions.any(|it| it.type_ == "DisruptionTarget" && it.status == "True")
        };
        let rule = job.spec.and_then(|spec| spec.pod_failure_policy?.rules.into_iter().find(matches_release));
        let pod_kind =
            if rule.is_some_and(|rule| rule.action == "Ignore") { PodKind::DisruptibleJob } else { PodKind::Job };
        Self { uid: job.metadata.uid.unwrap_or_default(), pod_kind }
    }
}

impl From<Deployment> for OwnerEntry {
    fn from(deployment: Deployment) -> Self {
        let strategy = deployment.spec.and_then(|spec| spec.strategy?.type_);
        let pod_kind =
            if strategy.as_deref() == Some("Recreate") { PodKind::RecreatedReplica } else { PodKind::Replica };
        Self { uid: deployment.metadata.uid.unwrap_or_default(), pod_kind }
    }
}

impl From<ObjectMeta> for ReplicaSetEntry {
    fn from(metadata: ObjectMeta) -> Self {
        let controller = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        let deployment = controller.filter(|owner| owner.api_version == "apps/v1" && owner.kind == "Deployment");
        Self { deployment: deployment.map(|owner| owner.name) }
    }
}

impl Owners {
    /// Returns the kind of `pod`, given its controller's spec. An unknown controller gets the more cautious kind.
    pub fn get_pod_kind(&self, pod: &PodFacts) -> PodKind {
        let build_key = |name: &str| (pod.id.namespace.as_str().into(), name.into());
        match (pod.kind, &pod.owner) {
            (PodKind::Job, Some(owner)) => {
                let job = self.jobs.get(&build_key(&owner.name)).filter(|job| job.uid == owner.uid);
                job.map_or(PodKind::Job, |job| job.pod_kind)
            }
            (PodKind::Replica, Some(owner)) if owner.kind == "ReplicaSet" => {
                let known = self.replica_sets.get(&build_key(&owner.name)).and_then(|set| match &set.deployment {
                    Some(name) => Some(self.deployments.get(&build_key(name))?.pod_kind),
                    None => Some(PodKind::Replica),
                });
                // A terminating pod has most likely lost its controller, and then nothing replaces it.
                known.unwrap_or(if pod.terminating { PodKind::Replica } else { PodKind::RecreatedReplica })
            }
            (kind, _) => kind,
        }
    }
}
