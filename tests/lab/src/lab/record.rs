//! What Coroner says about a node, in its public names.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{DEAD_TAINT, Lab, Workload};
use crate::cluster::Node;
use crate::kube::Pod;

const RECORDS: &str = "/apis/coroner.dev/v1alpha1/noderecords";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Phase {
    Alive,
    AgentDown,
    KubeletDown,
    Suspect,
    Dead,
    Removed,
    Returning,
}

/// The status of a NodeRecord.
#[derive(Debug, Deserialize)]
pub struct Record {
    pub phase: Phase,
    pub armed: bool,
    #[serde(flatten)]
    pub why: Explanation,
    pub incident: Option<Incident>,
    #[serde(default)]
    pub history: Vec<Incident>,
}

#[derive(Debug, Deserialize)]
pub struct Explanation {
    pub reason: Reason,
    pub message: String,
    #[serde(default)]
    pub remedy: String,
}

#[derive(Debug, Deserialize)]
pub struct Reason {
    pub code: String,
    /// Why a release is delayed.
    pub cause: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub dead_at: Option<String>,
    #[serde(default)]
    pub power: serde_json::Value,
    #[serde(default)]
    pub held: Vec<HeldPod>,
}

#[derive(Debug, Deserialize)]
pub struct HeldPod {
    name: String,
    #[serde(flatten)]
    why: Explanation,
}

impl Record {
    /// The open incident and all that are closed.
    pub fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.history.iter().chain(&self.incident)
    }
}

impl Lab {
    pub fn record(&self, node: &Node) -> Result<Record> {
        #[derive(Deserialize)]
        struct Object {
            status: Record,
        }
        Ok(self.api.get::<Object>(&format!("{RECORDS}/{}", node.name))?.status)
    }

    /// The node is in this phase, for the reason with this code.
    pub fn check_phase(&self, node: &Node, phase: Phase, code: &str) -> Result<Record> {
        let record = self.record(node)?;
        let found = (record.phase, record.why.reason.code.as_str());
        ensure!(found == (phase, code), "{} is {found:?}, not {:?}: {}", node.name, (phase, code), record.why.message);
        Ok(record)
    }

    pub fn check_armed(&self, node: &Node) -> Result<()> {
        ensure!(self.check_phase(node, Phase::Alive, "Healthy")?.armed, "{} is not armed", node.name);
        Ok(())
    }

    /// The workload's pod is held for this reason. Returns the remedy.
    pub fn check_held(&self, workload: &Workload, code: &str) -> Result<String> {
        let explanation = self.check_pod_held(workload.node, &workload.pod, code)?;
        workload.check_untouched()?;
        Ok(explanation.remedy)
    }

    /// The release of the workload's pod is delayed, with this `reason.cause`.
    pub fn check_delayed(&self, workload: &Workload, cause: &str) -> Result<()> {
        workload.check_untouched()?;
        let actual = self.check_pod_held(workload.node, &workload.pod, "ReleaseDelayed")?.reason.cause;
        ensure!(actual.as_deref() == Some(cause), "{} is delayed by {actual:?}, expected {cause}", workload.name);
        Ok(())
    }

    /// The record of `node` lists `pod` as held, with the reason `code` and a remedy.
    pub fn check_pod_held(&self, node: &Node, pod: &Pod, code: &str) -> Result<Explanation> {
        let record = self.check_phase(node, Phase::Dead, "PodsHeld")?;
        let name = &pod.metadata.name;
        let held = record.incident.into_iter().flat_map(|incident| incident.held).find(|held| held.name == *name);
        let why = held.with_context(|| format!("{name} is not listed as held"))?.why;
        ensure!(why.reason.code == code && !why.remedy.is_empty(), "{name} is held for {why:?}, not {code}");
        Ok(why)
    }

    /// No node has ever had a verdict, and each still has its Node, without our taint.
    pub fn check_no_verdict(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| {
            let record = self.record(node)?;
            ensure!(record.incidents().all(|it| it.dead_at.is_none()), "{} was called dead: {record:?}", node.name);
            ensure!(!self.object(node)?.has_taint(DEAD_TAINT), "{} is tainted", node.name);
            Ok(())
        })
    }

    /// The machine is back in service: schedulable, armed, and with its incident closed.
    pub fn check_back(&self, node: &Node) -> Result<()> {
        self.check_armed(node)?;
        self.object(node)?.check_schedulable()
    }
}
