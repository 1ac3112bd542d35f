//! The pause, as annotations on Coroner's Namespace. The chart does not render them, so neither an upgrade nor a sync
//! takes them off.

use k8s_openapi::{api::core::v1::Namespace, jiff::Timestamp};
use kube::{Api, Client, ResourceExt, api::Patch};
use serde::Serialize;
use serde_json::json;

use super::session::patch_params;
use crate::{
    cluster::Wishes,
    kubernetes::{ApiError, PAUSED_ANNOTATION, bounded},
};

const SINCE: &str = "coroner.dev/paused-at";
const REASON: &str = "coroner.dev/pause-reason";

/// A pause that was set by hand has neither.
#[derive(Default, Serialize)]
pub struct Pause {
    pub since: Option<Timestamp>,
    pub reason: Option<String>,
}

impl Pause {
    pub async fn read(client: &Client, namespace: &str) -> Result<Option<Self>, ApiError> {
        let namespace = bounded(Api::<Namespace>::all(client.clone()).get_metadata(namespace)).await?;
        let get = |key| namespace.annotations().get(key);
        let since = get(SINCE).and_then(|text| text.parse().ok());
        Ok(Wishes::from(&namespace.metadata).paused.then(|| Self { since, reason: get(REASON).cloned() }))
    }

    /// Sets `pause`, or ends any.
    pub async fn write(client: &Client, namespace: &str, pause: Option<&Self>) -> Result<(), ApiError> {
        let annotations = json!({
            PAUSED_ANNOTATION: pause.map(|_| "true"),
            SINCE: pause.and_then(|pause| pause.since),
            REASON: pause.and_then(|pause| pause.reason.as_ref()),
        });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        bounded(Api::<Namespace>::all(client.clone()).patch(namespace, &patch_params(), &patch)).await.map(drop)
    }
}
