//! The metrics that are worked out at each scrape. Those about nodes come from the records, so both replicas agree.

use std::sync::Arc;

use coroner_core::{Mode, Reason};
use coroner_link::now;
use prometheus::{IntGaugeVec, Registry, Result, proto::MetricFamily};

use super::{
    metrics::{options, register},
    state::Aggregator,
};
use crate::{api::Counts, record::NodeRecord};

#[derive(Default)]
struct Gauges(Registry);

impl Gauges {
    fn labelled(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
        register(&self.0, IntGaugeVec::new(options(name, help), labels)?)
    }

    fn single(&self, name: &str, help: &str, value: impl Into<usize>) -> Result<()> {
        self.labelled(name, help, &[]).map(|gauge| gauge.with_label_values::<&str>(&[]).set(value.into() as i64))
    }
}

pub fn gather(aggregator: &Aggregator) -> Result<Vec<MetricFamily>> {
    let records = aggregator.records();
    let paused = aggregator.is_paused(&aggregator.cluster.read());
    let silent = aggregator.observer.lock().crowd().silent;
    let is_enforcing = aggregator.settings.strictest_mode() == Mode::Enforce && !paused;

    let gauges = Gauges::default();
    gauges.labelled("build_info", "The version.", &["version"])?.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    gauges.single("nodes_silent", "Nodes that show this replica no sign of life.", silent)?;
    gauges.single("enforcing", "Whether nodes are meant to be armed.", is_enforcing)?;
    gauges.single("paused", "Whether Coroner is paused.", paused)?;
    gauges.single("leader", "Whether this replica leads.", aggregator.leading_since(now()).is_some())?;
    describe_nodes(&gauges, &records)?;
    describe_audits(&gauges, aggregator)?;
    Ok(gauges.0.gather())
}

/// A healthy node has two series.
fn describe_nodes(gauges: &Gauges, records: &[Arc<NodeRecord>]) -> Result<()> {
    let phase = gauges.labelled("node_phase", "1 for the phase that the node is in.", &["node", "phase"])?;
    let armed = gauges.labelled("node_armed", "Whether the node freezes its pods when cut off.", &["node"])?;
    let reason = gauges.labelled("node_reason", "1 for why the node is not simply healthy.", &["node", "reason"])?;
    let held = gauges.labelled("node_pods_held", "Pods held on a node that has any.", &["node"])?;
    let delayed =
        gauges.labelled("node_pods_delayed", "Held pods that only wait for a delay or for other pods.", &["node"])?;
    for record in records {
        let (node, status) = (record.metadata.name.as_deref().unwrap_or_default(), &record.status);
        phase.with_label_values(&[node, &status.phase.to_string()]).set(1);
        armed.with_label_values(&[node]).set(status.armed.into());
        if status.why.reason != Reason::Healthy {
            reason.with_label_values(&[node, &code(&status.why.reason)]).set(1);
        }
        if !status.held().is_empty() {
            held.with_label_values(&[node]).set(status.held().len() as i64);
            let delayed_pods = status.held().iter().filter(|pod| pod.why.reason.is_intended_delay());
            delayed.with_label_values(&[node]).set(delayed_pods.count() as i64);
        }
    }
    let all_held: usize = records.iter().map(|record| record.status.held().len()).sum();
    gauges.single("pods_held", "Pods on dead nodes that cannot be released yet.", all_held)
}

/// Only the leader audits, so a follower reports zeros.
fn describe_audits(gauges: &Gauges, aggregator: &Aggregator) -> Result<()> {
    let counts = aggregator.audits.counts();
    let total: Counts = counts.iter().map(|(_, counts)| *counts).sum();
    gauges.single("pods_ghost", "Pods that are called Running and have no process.", total.ghost_pods)?;
    gauges.single("pods_stray", "Pods that have processes and are gone from the API.", total.stray_pods)?;
    gauges.single("pods_unprotected", "Pods that a node's death would hold.", total.unprotected_pods)?;

    let unprotected =
        gauges.labelled("node_pods_unprotected", "Pods that this node's death would hold.", &["node", "mode"])?;
    for (node, counts) in counts.iter().filter(|(_, counts)| counts.unprotected_pods > 0) {
        let Some(profile) = aggregator.cluster.read().nodes().get(node).map(|node| node.profile.clone()) else {
            continue;
        };
        let mode = aggregator.settings.mode_for(&profile.labels).to_string();
        unprotected.with_label_values(&[node.as_str(), &mode]).set(counts.unprotected_pods as i64);
    }
    Ok(())
}

/// The variant's name alone: its details would make a label without bound.
fn code(reason: &Reason) -> String {
    serde_json::json!(reason)["code"].as_str().unwrap_or_default().into()
}
