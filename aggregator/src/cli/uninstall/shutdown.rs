//! Bringing Coroner to rest. Every wait here ends by itself, and what did not happen in time is made up for later.

use std::time::Duration;

use coroner_protocol::proof_silence;
use k8s_openapi::{
    api::{apps::v1::Deployment, coordination::v1::Lease},
    jiff::Timestamp,
};
use kube::{Api, api::Patch};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cli::{
        installation::Installation,
        output,
        pause::Pause,
        session::{Session, patch_params},
    },
    kubernetes::{LEADER_LEASE, bounded, server_time},
    words::whole_seconds,
};

const AGGREGATORS: &str = "coroner-aggregator";
/// It tells our pause from an operator's, even on a second attempt.
const PAUSE_REASON: &str = "being uninstalled";
/// It outlasts the Lease of a leader that has died.
const PATIENCE: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_secs(1);
/// For the leader to hold an inquest on a silent node, and store the result.
const TIME_TO_SUSPECT: Duration = Duration::from_secs(3);

pub struct Shutdown<'a> {
    session: &'a Session,
    namespace: String,
}

impl<'a> Shutdown<'a> {
    pub fn new(session: &'a Session, namespace: String) -> Self {
        Self { session, namespace }
    }

    /// Pauses, and returns once the record of any agent that is still armed shows it.
    pub async fn disarm(&self) -> anyhow::Result<()> {
        output::note("Disarming the agents.");
        if Pause::read(&self.session.client, &self.namespace).await?.is_none() {
            let pause = Pause { since: Some(whole_seconds(Timestamp::now())), reason: Some(PAUSE_REASON.into()) };
            Pause::write(&self.session.client, &self.namespace, Some(&pause)).await?;
        }
        wait_until(async || {
            let is_done = !self.session.records().await?.iter().any(|record| record.status.awaits_disarming());
            Ok(is_done || !self.has_leader().await?)
        })
        .await?;
        // A node that was cut off just before its new terms reached it still looks alive.
        let records = self.session.records().await?;
        let lease = records.into_iter().filter_map(|record| Some(record.status.charter?.terms.lease)).max();
        sleep(lease.map_or(Duration::ZERO, |lease| proof_silence(lease) + TIME_TO_SUSPECT)).await;
        Ok(())
    }

    pub async fn stop_aggregators(&self) -> anyhow::Result<()> {
        output::note("Stopping the aggregators.");
        let deployments = Api::<Deployment>::namespaced(self.session.client.clone(), &self.namespace);
        let none = Patch::Merge(json!({ "spec": { "replicas": 0 } }));
        match bounded(deployments.patch_scale(AGGREGATORS, &patch_params(), &none)).await {
            Err(error) if !error.is_gone() => Err(error.into()),
            _ => wait_until(async || Ok(!self.has_leader().await?)).await,
        }
    }

    /// The namespace is kept, so a later installation would start paused. But an operator's pause is theirs to end,
    /// and a leader that is left would arm the agents again.
    pub async fn end_pause(&self) -> anyhow::Result<()> {
        let Some(pause) = Pause::read(&self.session.client, &self.namespace).await? else { return Ok(()) };
        if pause.reason.as_deref() == Some(PAUSE_REASON) && !self.has_leader().await? {
            return Ok(Pause::write(&self.session.client, &self.namespace, None).await?);
        }
        output::warn("Coroner stays paused: if you install it again in this namespace, run `coroner resume`.");
        Ok(())
    }

    async fn has_leader(&self) -> anyhow::Result<bool> {
        let leases = Api::<Lease>::namespaced(self.session.client.clone(), &self.namespace);
        let (lease, now) = tokio::try_join!(bounded(leases.get_opt(LEADER_LEASE)), server_time(&self.session.client))?;
        Ok(lease.is_some_and(|lease| Installation::read(lease, now).leader.is_some()))
    }
}

/// Returns when `is_so` says so, or when patience runs out.
async fn wait_until(is_so: impl AsyncFn() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let end = Instant::now() + PATIENCE;
    while !is_so().await? && Instant::now() < end {
        sleep(POLL).await;
    }
    Ok(())
}
