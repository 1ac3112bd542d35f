//! Finding Coroner in the cluster, and what its leader's Lease says.

use anyhow::{Context, bail};
use k8s_openapi::{
    api::coordination::v1::Lease,
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    gaps::Gaps,
    kubernetes::{LEADER_LEASE, bounded, server_time},
};

/// Generous, since it compares the API server's clock with the leader's.
const STALE: SignedDuration = SignedDuration::from_secs(30);

pub struct Installation {
    pub namespace: String,
    /// The pod that leads, if one does.
    pub leader: Option<String>,
    pub gaps: Option<Gaps>,
}

impl Installation {
    /// By its leader's Lease.
    pub async fn find(client: &Client) -> anyhow::Result<Self> {
        let named = ListParams::default().fields(&format!("metadata.name={LEADER_LEASE}"));
        let api = Api::<Lease>::all(client.clone());
        let (leases, now) = tokio::join!(bounded(api.list(&named)), server_time(client));
        // A pause must not fail for want of the time.
        let (leases, now) = (leases.context("cannot list Leases")?, now.unwrap_or_else(|_| Timestamp::now()));
        let mut found: Vec<_> = leases.into_iter().map(|lease| Self::read(lease, now)).collect();
        // An earlier installation leaves its Lease behind.
        if found.len() > 1 {
            found.retain(|installation| installation.leader.is_some());
        }
        match <[Self; 1]>::try_from(found) {
            Ok([installation]) => Ok(installation),
            Err(found) if found.is_empty() => {
                bail!("Coroner is not running: no Lease named {LEADER_LEASE} has a holder")
            }
            Err(_) => bail!("several namespaces have a live Lease named {LEADER_LEASE}"),
        }
    }

    /// `now` is the API server's time.
    pub fn read(lease: Lease, now: Timestamp) -> Self {
        let (namespace, gaps) = (lease.namespace().unwrap_or_default(), Gaps::read(&lease));
        let spec = lease.spec.unwrap_or_default();
        let is_fresh = spec.renew_time.is_some_and(|time| now.duration_since(time.0) < STALE);
        let leader =
            spec.holder_identity.filter(|_| is_fresh).and_then(|holder| Some(holder.split_once('_')?.0.into()));
        Self { namespace, leader, gaps }
    }
}
