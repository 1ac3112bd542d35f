//! Removing one object that the survey has cleared, and checking that it went.

use std::fmt;

use coroner_core::EVIDENCE_LIFETIME;
use coroner_sweep::{Lookup, PodFacts, Task, Topic};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::DynamicObject, core::ObjectMeta};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    SweepError, Sweeper,
    follow::{Selection, api, resource},
    lineage::{Foundling, Tracer},
};
use crate::delete;

/// Why an object that was deleted is still there.
pub enum Remains {
    Finalizers(Vec<String>),
    Kubelet,
    Contents,
    Server,
}

impl Sweeper {
    /// Says whether this request was the one that deleted it. `may_act` is asked at the last moment.
    pub(super) async fn remove(
        &self,
        task: &Task,
        surveyed: Instant,
        may_act: impl Fn() -> bool,
    ) -> Result<bool, SweepError> {
        self.confirm(task).await?;
        if task.is_unwarned {
            self.events.expiring(&self.plan, task).await;
        }
        if surveyed.elapsed() > EVIDENCE_LIFETIME || !may_act() {
            return Err(SweepError::Stale);
        }
        let matched = ObjectMeta {
            name: Some(task.key.name.to_string()),
            uid: Some(task.subject.uid.clone()),
            resource_version: Some(task.subject.version.clone()),
            ..ObjectMeta::default()
        };
        let is_deleted = match &task.subject.pod {
            Some(pod) if !pod.is_finished => {
                let pods = Api::namespaced(self.client.clone(), &task.key.namespace);
                delete::evict(&pods, &matched, pod.grace_seconds).await?
            }
            _ => {
                let kind = resource(&self.plan.kinds[task.key.kind]);
                delete::unchanged(&api::<DynamicObject>(&self.client, &kind, &task.key.namespace), &matched).await?
            }
        };
        if is_deleted {
            self.events.swept(&self.plan, task).await;
        }
        Ok(is_deleted)
    }

    /// A watch can be silently out of date, and absence is what a dead watch would show.
    pub(super) async fn confirm(&self, task: &Task) -> Result<(), SweepError> {
        for (lookup, answer) in &task.relies_on {
            if self.look_up(task, lookup).await? != *answer {
                return Err(SweepError::Overtaken);
            }
        }
        Ok(())
    }

    async fn look_up(&self, task: &Task, lookup: &Lookup) -> Result<bool, SweepError> {
        if lookup.topic == Topic::PodsFinished {
            return self.are_pods_finished(task).await;
        }
        let mut holds = true;
        for kind in self.plan.kinds_behind(lookup.topic) {
            let selection = Selection::new(resource(&self.plan.kinds[kind])).within(&lookup.namespace);
            let selection = match lookup.topic {
                Topic::NoNamesake(_) => selection.with_field("metadata.name", &task.key.name),
                _ => selection.whole(),
            };
            selection.list(&self.client, |object| holds &= !lookup.is_denied_by(&self.plan, kind, &object)).await?;
        }
        Ok(holds)
    }

    /// The watches know only a pod's own owners. This also finds those that it has through a workload.
    async fn are_pods_finished(&self, task: &Task) -> Result<bool, SweepError> {
        let mut unfinished = Vec::new();
        let visit = |pod: Value| unfinished.extend((!PodFacts::from(&pod).is_finished).then(|| Foundling::from(&pod)));
        let place = task.key.place(&self.plan.kinds[task.key.kind]);
        Selection::of::<Pod>().within(place).whole().list(&self.client, visit).await?;
        let mut tracer = Tracer::new(self, |group| matches!(group, "apps" | "batch"));
        for pod in unfinished {
            let lineage = tracer.trace(pod).await;
            if lineage.unread.is_some() || lineage.descends_from(&self.plan, &task.key, &task.subject.uid) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// An answer of 200 says only that the deletion has begun.
    pub(super) async fn remains(&self, task: &Task) -> Result<Option<Remains>, SweepError> {
        Ok(self.read_metadata(&task.key, &task.subject.uid).await?.map(|object| {
            let metadata = &object["metadata"];
            match serde_json::from_value::<Vec<String>>(metadata["finalizers"].clone()) {
                _ if metadata["deletionTimestamp"].is_null() => Remains::Server,
                Ok(finalizers) if !finalizers.is_empty() => Remains::Finalizers(finalizers),
                _ if task.subject.pod.is_some() => Remains::Kubelet,
                _ if self.plan.kinds[task.key.kind].is("", "namespaces") => Remains::Contents,
                _ => Remains::Server,
            }
        }))
    }
}

impl fmt::Display for Remains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finalizers(names) => write!(f, "it waits for these finalizers: {}", names.join(", ")),
            Self::Kubelet => f.write_str("it waits for its kubelet to stop it"),
            Self::Contents => f.write_str("it waits for its contents to go; `kubectl describe namespace` names them"),
            Self::Server => f.write_str("the server accepted the deletion and kept the object"),
        }
    }
}
