//! A power loss, a pulled cable and a short outage, narrated. It fails if the story does not happen.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cluster::{Fault, Node, Spec};
use crate::host::command::Run;
use crate::lab::{Kind, Lab, Phase, Workload, path_of};
use crate::wait::{eventually, seconds, throughout};

const RACK_LABEL: &str = "example.com/rack";
const SHORT_OUTAGE: Duration = seconds(20);
/// A new pod of any class is frozen at the lease until the agent has learned and announced its class and delay.
const CLASSIFICATION_TIME: Duration = seconds(5);

/// Prints each event with the seconds since the chapter began.
struct Timeline(Instant);

impl Timeline {
    fn begin(title: &str) -> Self {
        println!("\n{title}");
        Self(Instant::now())
    }

    fn say(&self, event: &str) {
        println!("{:7.1} s  {event}", self.0.elapsed().as_secs_f64());
    }

    fn when<T>(&self, event: &str, check: impl FnMut() -> Result<T>) -> Result<()> {
        eventually(check).with_context(|| format!("this never happened: {event}"))?;
        self.say(event);
        Ok(())
    }
}

pub fn perform() -> Result<()> {
    let timeline = Timeline::begin("A real cluster, on this machine");
    let lab = Lab::without_coroner(Spec::of(3))?;
    timeline.say("three nodes are Ready, each with its own kubelet, containerd and kube-proxy");
    lab.install(&["config.deleteNodeAfter=10s"])?;
    timeline.say("the chart is installed, with deleteNodeAfter cut from an hour to 10 s");
    lab.await_armed()?;
    timeline.say("every agent is armed");

    let node = lab.plain_node()?;
    power_loss(&lab, node)?;
    pulled_cable(&lab, node)?;
    show_short_outage(&lab, node)?;
    println!("\n$ coroner status\n{}", lab.coroner(&["status"]).run()?);
    Ok(())
}

fn check_dead(lab: &Lab, node: &Node) -> Result<()> {
    ensure!(matches!(lab.record(node)?.phase, Phase::Dead | Phase::Removed), "there is no verdict");
    Ok(())
}

fn power_loss(lab: &Lab, node: &Node) -> Result<()> {
    let name = &node.name;
    lab.api.patch(&path_of(node), &json!({"metadata": {"labels": {RACK_LABEL: "7"}}}))?;
    let [daemon_set, deployment] = lab.start([Kind::DaemonSet.on(node), Kind::Deployment.on(node)])?;

    let timeline = Timeline::begin("A power loss. Stock Kubernetes would wait six minutes, and keep the Node for ever");
    node.power_off()?;
    timeline.say(&format!("{name} loses power, with a DaemonSet's pod and a Deployment's on it"));
    timeline.when("the verdict is Dead: agent and kubelet are silent, and no probe is answered", || {
        check_dead(lab, node)
    })?;
    timeline.when("both pods are gone", || daemon_set.check_released().and(deployment.check_released()))?;
    timeline.when("the Deployment runs on another node", || deployment.check_replaced())?;
    timeline.when(&format!("the Node {name} is gone"), || lab.check_removed(node))?;
    node.power_on()?;
    timeline.say(&format!("{name} is powered on"));
    timeline.when(&format!("{name} is schedulable and armed, and has its labels back"), || {
        ensure!(lab.object(node)?.metadata.labels.contains_key(RACK_LABEL), "its label is missing");
        lab.check_back(node)
    })
}

fn pulled_cable(lab: &Lab, node: &Node) -> Result<()> {
    let name = &node.name;
    let [writer] = lab.start([Kind::StatefulSet.on(node)])?;

    let timeline = Timeline::begin("A pulled cable. The node runs on, and can still write to a shared disk");
    lab.break_network(&[Fault::Unplugged(node)])?;
    timeline.say(&format!("{name} is unplugged, with a StatefulSet's pod writing twenty times a second"));
    timeline.when("its agent's lease lapses, and it freezes the pod", || writer.freezer()?.context("it runs"))?;
    timeline.when("the verdict is Dead, and the witnesses prove the freeze", || check_dead(lab, node))?;
    timeline.when("the pod is released", || writer.check_released())?;
    timeline.when("its replacement writes, on another node", || writer.check_replaced())?;
    lab.mend_network()?;
    timeline.say(&format!("{name} is plugged in again"));
    timeline.when("the old copy is killed without running again", || writer.check_processes_gone())?;
    timeline.when(&format!("{name} is schedulable and armed"), || lab.check_back(node))?;

    let ledger = writer.ledger()?;
    ledger.check_never_twice()?;
    println!("\nThe disk shows one writer throughout");
    for turn in ledger.turns() {
        println!("{:9} writes from {}", turn.len(), turn[0].node);
    }
    Ok(())
}

fn show_short_outage(lab: &Lab, node: &Node) -> Result<()> {
    let name = &node.name;
    let workloads = lab.start([
        Kind::Pod.on(node),
        Kind::Job.on(node).without_failure_policy(),
        Kind::Deployment.on(node).with_node_selector(),
    ])?;
    let check_running = || workloads.iter().try_for_each(|it| it.check_untouched().and(it.check_never_paused()));
    throughout(CLASSIFICATION_TIME, check_running)?;

    let timeline = Timeline::begin("A 20 s outage. Pods that cannot start elsewhere are kept, and keep running");
    lab.break_network(&[Fault::Unplugged(node)])?;
    timeline.say(&format!("{name} is unplugged, with a bare pod, a Job with backoffLimit 0 and a pinned Deployment"));
    timeline.when("the verdict is Dead, and all three pods wait for nodeBoundReleaseAfter", || {
        workloads.iter().try_for_each(|workload| lab.check_held(workload, "ReleaseDelayed").map(drop))
    })?;
    timeline.when("they are marked not Ready", || workloads.iter().try_for_each(Workload::check_not_ready))?;
    throughout(SHORT_OUTAGE.saturating_sub(timeline.0.elapsed()), check_running)?;
    lab.mend_network()?;
    timeline.say(&format!("{name} is plugged in again"));
    timeline.when("the same three pods are Ready", || workloads.iter().try_for_each(Workload::check_ready))?;
    timeline.when(&format!("{name} is schedulable and armed"), || lab.check_back(node))?;

    check_running()?;
    let [_, job, _] = &workloads;
    job.check_job_not_charged()?;
    println!("\nNo pod was lost or paused, and the Job has no failure");
    for workload in &workloads {
        println!("{:9} writes from {}", workload.ledger()?.turns().flatten().count(), workload.name);
    }
    Ok(())
}
