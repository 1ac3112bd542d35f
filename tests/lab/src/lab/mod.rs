//! A cluster with Coroner and workloads on it: the terms in which scenarios are told.

mod bmc;
mod coroner;
mod description;
mod diagnosis;
mod postgres;
mod prometheus;
mod record;
mod veto;
mod volume;
mod workload;

use std::ops::Deref;

use anyhow::{Result, ensure};
use serde_json::json;

pub use self::bmc::Bmc;
pub use self::coroner::{DEAD_TAINT, HTTP_PORT, OUT_OF_SERVICE_TAINT};
pub use self::description::DescribedApi;
pub use self::diagnosis::diagnosis;
pub use self::postgres::Postgres;
pub use self::prometheus::{Prometheus, promtool};
pub use self::record::{Phase, Record};
pub use self::veto::Veto;
pub use self::volume::Volume;
pub use self::workload::{Kind, Plan, Workload, time_releases};
use crate::cluster::{Cluster, Node, Spec};
use crate::kube::{ALL_PODS, Event, KUBELET_LEASES, NODES, NodeObject, Pod};

pub struct Lab(Cluster);

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Lab {
    /// Stock Kubernetes.
    pub fn without_coroner(spec: Spec) -> Result<Self> {
        Cluster::start(spec).map(Self)
    }

    /// Coroner installed with these chart values, and every node armed.
    pub fn armed(spec: Spec, values: &[&str]) -> Result<Self> {
        let lab = Self::without_coroner(spec)?;
        lab.install(values)?;
        lab.await_armed()?;
        Ok(lab)
    }

    pub fn object(&self, node: &Node) -> Result<NodeObject> {
        self.api.get(&path_of(node))
    }

    pub fn pods_on(&self, node: &Node) -> Result<Vec<Pod>> {
        self.api.list(&format!("{ALL_PODS}?fieldSelector=spec.nodeName={}", node.name))
    }

    pub fn check_tainted(&self, node: &Node, key: &str) -> Result<()> {
        ensure!(self.object(node)?.has_taint(key), "{} has no {key} taint", node.name);
        Ok(())
    }

    /// Lengthens the kubelet's Lease, so that `node` misses no renewal and gets no verdict. A real kubelet undoes
    /// this at its next renewal.
    pub fn prevent_verdict(&self, node: &Node) -> Result<()> {
        self.api.patch(&format!("{KUBELET_LEASES}/{}", node.name), &json!({"spec": {"leaseDurationSeconds": 1000}}))
    }

    /// The Node is gone, and so is every pod that was bound to it.
    pub fn check_removed(&self, node: &Node) -> Result<()> {
        self.api.check_absent(&path_of(node))?;
        let left: Vec<_> = self.pods_on(node)?.into_iter().map(|pod| pod.metadata.name).collect();
        ensure!(left.is_empty(), "{} is gone, but these pods are still bound to it: {left:?}", node.name);
        Ok(())
    }

    /// The Event with this reason about the object with this name.
    pub fn event(&self, about: &str, reason: &str) -> Result<Event> {
        let events: Vec<Event> = self.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={about}"))?;
        let reasons: Vec<_> = events.iter().map(|event| event.reason.clone()).collect();
        let found = events.into_iter().find(|event| event.reason == reason);
        found.ok_or_else(|| anyhow::anyhow!("{about} has no {reason} Event, only {reasons:?}"))
    }
}

/// The API path of a machine's Node.
pub fn path_of(node: &Node) -> String {
    format!("{NODES}/{}", node.name)
}
