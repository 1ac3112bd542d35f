//! A node with as many pods as a kubelet takes: what its agent costs, and how soon the pods go once it is dead.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::cost::{leading_process, usage};
use super::failover::NODES;
use super::figure::{Figure, Unit};
use crate::cluster::{AGENT_PROCESS, SUPERVISOR_PROCESS, Spec};
use crate::host::command::Run;
use crate::kube::{PODS, Pod};
use crate::lab::{Kind, Lab, Phase};
use crate::wait::{PATIENCE, seconds, within};

/// The agent's is one of them.
const MOST_PODS: usize = 110;
/// Until the kubelet has reported on every pod, and the agent has announced them.
const SETTLING: Duration = seconds(10);
const POLL_EVERY: Duration = Duration::from_millis(25);

pub fn measure() -> Result<()> {
    let lab = Lab::armed(Spec::of(NODES), &["config.nodeBoundReleaseAfter=0s"])?;
    let (node, nodes) = (lab.plain_node()?, NODES.into());
    // A pod with no owner is exclusive, and those take the most requests to release.
    (1..MOST_PODS).try_for_each(|_| lab.create(&Kind::Pod.on(node).running(&[])))?;
    within(5 * PATIENCE, || {
        sleep(seconds(1));
        let ready = lab.pods_on(node)?.iter().filter(|pod| pod.is_ready()).count();
        ensure!(ready == MOST_PODS, "pods ready: {ready}");
        Ok(())
    })?;
    sleep(SETTLING);

    let [agent, supervisor, kubelet] = [AGENT_PROCESS, SUPERVISOR_PROCESS, "kubelet"].map(|name| node.process(name));
    let [agent, supervisor, kubelet, leader] = usage([agent?, supervisor?, kubelet?, leading_process(&lab)?])?;
    let create_figure = |resource: &str, value: f64, unit| {
        Figure::new(format!("Agent and supervisor with {MOST_PODS} pods, {resource}"), nodes, value, unit)
    };
    let cpu = create_figure("CPU", agent.millicores + supervisor.millicores, Unit::Millicores);
    cpu.target(5.0).beside("its kubelet", kubelet.millicores).publish();
    let pss = create_figure("memory (PSS)", agent.proportional_mib + supervisor.proportional_mib, Unit::Mebibytes);
    let rss_mib = agent.resident_mib + supervisor.resident_mib;
    pss.target(12.0).beside("RSS, which counts shared pages twice", rss_mib).publish();
    Figure::new(format!("Kubelet with {MOST_PODS} pods, memory (RSS)"), nodes, kubelet.resident_mib, Unit::Mebibytes)
        .publish();
    Figure::new("Leader of a small cluster, CPU", nodes, leader.millicores, Unit::Millicores).publish();
    Figure::new("Leader of a small cluster, memory", nodes, leader.resident_mib, Unit::Mebibytes).publish();

    let pods: Vec<Value> = lab.api.list(PODS)?;
    node.power_off()?;
    let verdict = moment_when(|| Ok(lab.record(node)?.phase == Phase::Dead))?;
    // The agent's DaemonSet puts a new pod there at once, which never starts.
    let first_pod = format!("/api/v1/pods?limit=1&fieldSelector=spec.nodeName={},status.phase!=Pending", node.name);
    let emptied = moment_when(|| Ok(lab.api.list::<Pod>(&first_pod)?.is_empty()))?;
    Figure::seconds(format!("Verdict to the last of {MOST_PODS} pods released"), nodes, emptied - verdict)
        .target(2.0)
        .beside("`kubectl delete --force`", force_delete(&lab, pods)?.as_secs_f64())
        .publish();
    Ok(())
}

/// Puts `pods` back as they were, on a node that Coroner does not know, and times kubectl on them.
fn force_delete(lab: &Lab, pods: Vec<Value>) -> Result<Duration> {
    for mut pod in pods {
        pod["metadata"] = json!({"name": pod["metadata"]["name"], "labels": pod["metadata"]["labels"]});
        pod["spec"]["nodeName"] = json!("elsewhere");
        let created: Pod = serde_json::from_value(lab.api.create(PODS, &pod)?)?;
        lab.api.patch(&format!("{}/status", created.path()), &json!({"status": pod["status"]}))?;
    }
    let start = Instant::now();
    Command::new("kubectl").args(["delete", "pods", "--all", "--force", "--wait=false"]).run()?;
    Ok(start.elapsed())
}

fn moment_when(holds: impl Fn() -> Result<bool>) -> Result<Instant> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "the node was not cleared");
        sleep(POLL_EVERY);
    }
    Ok(Instant::now())
}
