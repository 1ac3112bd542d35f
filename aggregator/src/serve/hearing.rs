//! One pass over one node: observe, decide, store, act.

use std::sync::Arc;

use coroner_core::{Decision, Status, decide};
use coroner_link::now;
use coroner_protocol::{Moment, NodeName};
use kube::{Api, api::PostParams};

use super::{
    error::HearingError,
    execute::{self, Executor},
    inquest,
    state::{Aggregator, timestamp},
};
use crate::{
    kubernetes::{ApiError, bounded},
    record::NodeRecord,
};

/// Returns when the node should next be looked at.
pub async fn hold(aggregator: &Aggregator, name: &NodeName) -> Result<Moment, HearingError> {
    if store_from_memory(aggregator, name).await? {
        return Ok(now());
    }
    // The version that the verdict is stored on is read before any of the evidence.
    let record = read(aggregator, name).await?;
    let findings = inquest::hold(aggregator, record.clone()).await?;
    match aggregator.consider(&findings.facts, Some(&findings.inquest), decide).ok_or(HearingError::Deposed)? {
        Decision::Wait(_) | Decision::Inquire => Ok(now()),
        Decision::Forget => execute::forget(aggregator, &record).await.map(|()| now()),
        Decision::Proceed { status, steps, revisit } => {
            if *status != record.status {
                store(aggregator, &record, *status).await?;
            }
            let has_steps = !steps.is_empty();
            Executor::new(aggregator, findings).take(steps).await?;
            Ok(if has_steps { now() } else { revisit })
        }
    }
}

/// New terms for a node that is heard need no evidence but the heartbeat: the compare-and-swap catches a stale record.
async fn store_from_memory(aggregator: &Aggregator, name: &NodeName) -> Result<bool, HearingError> {
    let facts = aggregator.cached_facts(name);
    match aggregator.consider(&facts, None, decide).ok_or(HearingError::Deposed)? {
        Decision::Proceed { status, steps, .. }
            if steps.is_empty() && facts.record.status.incident.is_none() && *status != facts.record.status =>
        {
            match store(aggregator, &facts.record, *status).await {
                Err(error) if error.is_conflict() || error.is_gone() => Ok(false),
                outcome => Ok(outcome.map(|()| true)?),
            }
        }
        _ => Ok(false),
    }
}

async fn read(aggregator: &Aggregator, name: &NodeName) -> Result<Arc<NodeRecord>, ApiError> {
    let Some(record) = bounded(records(aggregator).get_opt(name.as_str())).await?.map(Arc::new) else {
        aggregator.cluster.write().remove_record(name);
        return Ok(NodeRecord::new(name).into());
    };
    aggregator.cluster.write().set_record(record.clone());
    Ok(record)
}

/// A compare-and-swap on the version of `record`.
async fn store(aggregator: &Aggregator, record: &NodeRecord, status: Status) -> Result<(), ApiError> {
    let (api, params, name) = (records(aggregator), PostParams::default(), record.node());
    let mut next = record.clone();
    next.status = status;
    next.status.chronicle(&record.status, &timestamp());
    let stored = Arc::new(match record.is_stored() {
        true => bounded(api.replace(name.as_str(), &params, &next)).await?,
        false => bounded(api.create(&params, &next)).await?,
    });
    let node_uid = {
        let mut cluster = aggregator.cluster.write();
        cluster.set_record(stored.clone());
        cluster.nodes().get(&name).map(|node| node.profile.uid.clone())
    };
    let (before, after) = (&record.status, &stored.status);
    if before.phase != after.phase {
        aggregator.metrics.transitions.with_label_values(&[after.phase.to_string()]).inc();
    }
    aggregator.events.status_changed(&name, node_uid, before, after);
    Ok(())
}

fn records(aggregator: &Aggregator) -> Api<NodeRecord> {
    Api::all(aggregator.client.clone())
}
