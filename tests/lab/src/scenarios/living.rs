//! Never the living: a node that shows any sign of life loses nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{
    PAST_A_VERDICT, UNTIL_CLASSES_ARE_KNOWN, check_calm, check_nothing_removed, check_writers_run_for, scenarios,
};
use crate::cluster::{Fault, Node, Spec};
use crate::host::command::Run;
use crate::lab::{Kind, Lab, Phase, Veto, Workload};
use crate::wait::{eventually, seconds, throughout, within};

scenarios![
    a_node_whose_clock_steps_backwards_keeps_its_pods,
    a_node_whose_kubelet_stops_keeps_its_pods,
    a_node_whose_agent_and_supervisor_hang_keeps_its_pods,
    a_node_that_answers_with_neither_kubelet_nor_agent_keeps_its_pods,
    a_node_whose_firewall_rejects_everything_keeps_its_pods,
    a_node_that_loses_only_the_api_server_keeps_its_pods,
    a_node_that_cannot_reach_its_witnesses_is_disarmed_and_never_freezes,
    a_node_on_which_only_our_ports_are_blocked_ends_unarmed_and_thawed_with_an_alert,
    an_api_server_that_takes_no_lease_renewals_removes_nothing,
];

/// A lab in which a wrong verdict would soon take the Node too.
fn eager_lab() -> Result<Lab> {
    Lab::armed(Spec::of(3), &["config.deleteNodeAfter=1s"])
}

fn one_of_each<'a>(lab: &'a Lab, node: &'a Node) -> Result<[Workload<'a>; 3]> {
    lab.start([Kind::StatefulSet, Kind::Deployment, Kind::DaemonSet].map(|kind| kind.on(node)))
}

/// The node reaches this phase, and an operator is told by a Warning Event and a metric.
fn await_alert(lab: &Lab, node: &Node, phase: Phase, reason: &str) -> Result<()> {
    let name = format!("{phase:?}");
    eventually(|| {
        lab.check_phase(node, phase, reason)?;
        ensure!(lab.event(&node.name, &name)?.r#type == "Warning", "the {name} Event is no warning");
        let gauge = lab.metric("coroner_node_phase", &[("node", &node.name), ("phase", &name)])?;
        ensure!(gauge == 1.0, "the metrics do not show {name}");
        Ok(())
    })
}

/// After `fault`, the node raises this alert, and none of its pods is paused or removed.
fn only_alerts(phase: Phase, reason: &str, fault: impl FnOnce(&Lab, &Node) -> Result<()>) -> Result<()> {
    let lab = eager_lab()?;
    let node = lab.plain_node()?;
    let workloads = one_of_each(&lab, node)?;

    fault(&lab, node)?;
    check_writers_run_for(PAST_A_VERDICT, &workloads)?;
    await_alert(&lab, node, phase, reason)?;
    check_writers_run_for(seconds(5), &workloads)?;
    check_nothing_removed(&lab, &workloads)
}

fn a_node_whose_kubelet_stops_keeps_its_pods() -> Result<()> {
    only_alerts(Phase::KubeletDown, "KubeletSilent", |_, node| node.stop_kubelet())
}

fn a_node_whose_agent_and_supervisor_hang_keeps_its_pods() -> Result<()> {
    only_alerts(Phase::AgentDown, "AgentSilent", |_, node| node.signal_agent_and_supervisor(Signal::SIGSTOP))
}

fn a_node_that_answers_with_neither_kubelet_nor_agent_keeps_its_pods() -> Result<()> {
    only_alerts(Phase::AgentDown, "AgentSilent", |_, node| {
        node.stop_kubelet()?;
        node.signal_agent_and_supervisor(Signal::SIGKILL)
    })
}

fn a_node_whose_firewall_rejects_everything_keeps_its_pods() -> Result<()> {
    only_alerts(Phase::AgentDown, "AgentSilent", |_, node| {
        node.stop_kubelet()?;
        node.signal_agent_and_supervisor(Signal::SIGKILL)?;
        let rules = "table ip firewall { chain input { type filter hook input priority 0; \
                     reject with icmp type host-prohibited; }; }";
        node.enter()?.args(["nft", rules]).run().map(drop)
    })
}

fn a_node_that_loses_only_the_api_server_keeps_its_pods() -> Result<()> {
    only_alerts(Phase::KubeletDown, "KubeletSilent", |lab, node| lab.break_network(&[Fault::CutFromApi(node)]))
}

/// As when etcd goes read-only: every kubelet looks dead at once.
fn an_api_server_that_takes_no_lease_renewals_removes_nothing() -> Result<()> {
    only_alerts(Phase::KubeletDown, "KubeletSilent", |lab, _| {
        Veto::on("renewals", "UPDATE", "leases").against_kubelets().impose(lab)
    })
}

/// Nodes share the machine's clock, so the lab renews the Lease as a kubelet with a wrong one would.
fn a_node_whose_clock_steps_backwards_keeps_its_pods() -> Result<()> {
    let lab = eager_lab()?;
    let node = lab.plain_node()?;
    let workloads = one_of_each(&lab, node)?;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", node.name);
    let mut renewals = 0;
    let mut renew_in_the_past = || {
        renewals += 1;
        lab.api.patch(&lease, &json!({"spec": {"renewTime": format!("2001-01-01T00:00:00.{renewals:06}Z")}}))
    };

    node.stop_kubelet()?;
    eventually(|| {
        renew_in_the_past()?;
        check_writers_run_for(seconds(3), &workloads)?;
        ensure!(!lab.object(node)?.is_ready(), "Kubernetes still calls the node Ready");
        Ok(())
    })?;
    throughout(seconds(10), || renew_in_the_past().and(lab.check_armed(node)))?;
    check_writers_run_for(Duration::ZERO, &workloads)?;
    check_nothing_removed(&lab, &workloads)
}

fn a_node_on_which_only_our_ports_are_blocked_ends_unarmed_and_thawed_with_an_alert() -> Result<()> {
    let lab = eager_lab()?;
    let node = lab.plain_node()?;
    let workloads = one_of_each(&lab, node)?;
    let [exclusive, replaceable @ ..] = &workloads;
    check_writers_run_for(UNTIL_CLASSES_ARE_KNOWN, &workloads)?;

    lab.break_network(&[Fault::PortsBlocked(node, &[AGENT_PORT, AGGREGATOR_PORT])])?;
    await_alert(&lab, node, Phase::AgentDown, "AgentSilent")?;
    ensure!(!lab.record(node)?.armed, "the node is still armed");
    // The agent may or may not have frozen before it was told to disarm.
    within(seconds(30), || {
        throughout(seconds(5), || exclusive.check_writing())?;
        ensure!(exclusive.freezer()?.is_none(), "the pod is frozen");
        Ok(())
    })?;
    throughout(seconds(10), || exclusive.check_writing())?;
    exclusive.check_untouched()?;

    lab.mend_network()?;
    check_calm(&lab, replaceable)?;
    eventually(|| lab.check_armed(node))
}

fn a_node_that_cannot_reach_its_witnesses_is_disarmed_and_never_freezes() -> Result<()> {
    let lab = eager_lab()?;
    let node = lab.plain_node()?;
    let workloads = one_of_each(&lab, node)?;

    lab.break_network(&[Fault::PortsBlocked(node, &[AGENT_PORT])])?;
    check_calm(&lab, &workloads)?;
    let record = eventually(|| lab.check_phase(node, Phase::Alive, "WitnessesUnreachable"))?;
    ensure!(!record.armed, "the node is still armed");

    lab.mend_network()?;
    lab.await_armed()?;
    workloads.iter().try_for_each(Workload::check_never_paused)
}
