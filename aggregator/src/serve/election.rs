//! The I/O around [`Tenure`]: reading and writing the leader's Lease.

use std::{net::IpAddr, time::Duration};

use coroner_core::Tenure;
use coroner_link::now;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, ResourceExt, api::PostParams};
use tokio::time::{sleep, timeout};

use super::state::Aggregator;
use crate::kubernetes::{ApiError, LEADER_LEASE};

const ADDRESS_ANNOTATION: &str = "coroner.dev/address";
const POLL: Duration = Duration::from_millis(500);
/// Short enough that a request on a dead connection leaves time for another within the term.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Leader {
    pub identity: String,
    pub address: Option<IpAddr>,
}

pub async fn campaign(aggregator: &Aggregator) -> ! {
    let (mut was_leading, mut was_failing) = (false, false);
    loop {
        let outcome = timeout(PATIENCE, contest(aggregator)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let is_leading = aggregator.leading_since(now()).is_some();
        if std::mem::replace(&mut was_leading, is_leading) != is_leading {
            tracing::info!(is_leading, "leadership changed");
        }
        if let (Err(error), false) = (&outcome, std::mem::replace(&mut was_failing, outcome.is_err())) {
            tracing::warn!(%error, "cannot read or write the leader's Lease");
        }
        sleep(if is_leading && outcome.is_ok() { Tenure::RENEW_EVERY } else { POLL }).await;
    }
}

async fn contest(aggregator: &Aggregator) -> Result<(), ApiError> {
    let api = leases(aggregator);
    let stored = api.get_opt(LEADER_LEASE).await?;
    let leader = stored.as_ref().and_then(holder);
    aggregator.leader.lock().clone_from(&leader);
    let is_ours = leader.as_ref().is_some_and(|leader| leader.identity == aggregator.identity);
    // A Lease with no holder was given up. One that is missing may have been deleted under a running leader.
    if !is_ours && (leader.is_some() || stored.is_none()) {
        let version = stored.as_ref().and_then(Lease::resource_version).unwrap_or_default();
        if !aggregator.tenure.lock().rival_has_expired(&version, now()) {
            return Ok(());
        }
    }

    let mut lease = stored.unwrap_or_default();
    lease.metadata.name = Some(LEADER_LEASE.into());
    lease.annotations_mut().insert(ADDRESS_ANNOTATION.into(), aggregator.replica.address.to_string());
    aggregator.gaps.lock().merge_onto(&mut lease);
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(aggregator.identity.clone()),
        lease_duration_seconds: Tenure::TERM.as_secs().try_into().ok(),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    });
    let sent = now();
    match lease.resource_version() {
        Some(_) => api.replace(LEADER_LEASE, &PostParams::default(), &lease).await?,
        None => api.create(&PostParams::default(), &lease).await?,
    };
    aggregator.tenure.lock().won(sent, now());
    *aggregator.leader.lock() = holder(&lease);
    Ok(())
}

/// Lets the other replica take over at once. The campaign must have stopped.
pub async fn resign(aggregator: &Aggregator) {
    aggregator.tenure.lock().resign();
    let api = leases(aggregator);
    let release = async {
        let mut lease = api.get(LEADER_LEASE).await?;
        if holder(&lease).is_some_and(|leader| leader.identity == aggregator.identity) {
            lease.spec = None;
            api.replace(LEADER_LEASE, &PostParams::default(), &lease).await?;
        }
        kube::Result::<()>::Ok(())
    };
    let released = matches!(timeout(PATIENCE, release).await, Ok(Ok(())));
    tracing::info!(released, "stopped");
}

fn leases(aggregator: &Aggregator) -> Api<Lease> {
    Api::namespaced(aggregator.client.clone(), &aggregator.replica.namespace)
}

fn holder(lease: &Lease) -> Option<Leader> {
    let identity = lease.spec.as_ref()?.holder_identity.clone().filter(|identity| !identity.is_empty())?;
    Some(Leader { identity, address: lease.annotations().get(ADDRESS_ANNOTATION).and_then(|it| it.parse().ok()) })
}
