//! The supervisor keeps the lease and the fence when the agent's pod stops.

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::never_twice::{check_failover, check_return, partition};
use super::own_failures::check_pods_replaced;
use super::{FAILOVER, check_nothing_removed, scenarios};
use crate::cluster::{AGENT_PROCESS, Fault, Node, SUPERVISOR_PROCESS, Spec};
use crate::host::command::{Run, script};
use crate::lab::{Kind, Lab, Workload};
use crate::wait::{eventually, seconds, throughout, wait_with_invariant};

scenarios![
    nodes_stay_armed_through_a_rollout_an_agent_crash_and_an_agent_stall,
    a_killed_or_stopped_supervisor_is_replaced_by_one_that_fences,
    sigstop_of_the_agents_pod_at_the_cut_gives_a_failover_with_one_writer,
    sigkill_of_the_agents_pod_and_a_stopped_kubelet_at_the_cut_give_a_failover_with_one_writer,
];

fn sigstop_of_the_agents_pod_at_the_cut_gives_a_failover_with_one_writer() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    check_failover_with_agent_pod_stopped(&lab, &lab.start([Kind::StatefulSet.on(lab.plain_node()?)])?)
}

/// Unplugs the node of `writers` and sends SIGSTOP to every process of its agent's pod.
fn check_failover_with_agent_pod_stopped(lab: &Lab, writers: &[Workload]) -> Result<()> {
    let node = writers[0].node;
    let agent_pod = lab.get_agent_pod(node)?;
    partition(lab, writers, FAILOVER, || {
        lab.break_network(&[Fault::Unplugged(node)])?;
        node.signal_pod(&agent_pod.metadata.uid, Signal::SIGSTOP)
    })
}

/// `k3s-killall.sh` does this.
fn sigkill_of_the_agents_pod_and_a_stopped_kubelet_at_the_cut_give_a_failover_with_one_writer() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let writers = lab.start([Kind::StatefulSet.on(node)])?;
    let agent_pod = lab.get_agent_pod(node)?;
    check_failover(&writers, FAILOVER, || {
        lab.break_network(&[Fault::Unplugged(node)])?;
        node.stop_kubelet()?;
        node.signal_pod(&agent_pod.metadata.uid, Signal::SIGKILL)
    })?;
    // This exceeds the 30 s after which a supervisor with no successor exits, unless its node is frozen.
    throughout(seconds(35), || {
        node.process(SUPERVISOR_PROCESS)?;
        writers[0].ledger()?.check_never_twice()
    })?;
    node.start_kubelet()?;
    check_return(&lab, &writers)
}

/// Every node is armed, and no writer has paused.
fn check_armed_and_writing(lab: &Lab, writers: &[Workload]) -> Result<()> {
    for node in &lab.nodes {
        let record = lab.record(node)?;
        ensure!(record.armed, "{} is unarmed: {}", node.name, record.why.message);
    }
    writers.iter().try_for_each(Workload::check_never_paused)
}

/// The only process of `program` on `node` is not `old_pid`.
fn check_process_replaced(node: &Node, program: &str, old_pid: Pid) -> Result<()> {
    let pids = node.list_processes(program);
    ensure!(pids.len() == 1 && pids[0] != old_pid, "{program} on {} has PIDs {pids:?}; it had {old_pid}", node.name);
    Ok(())
}

fn nodes_stay_armed_through_a_rollout_an_agent_crash_and_an_agent_stall() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let writers = lab.start_writers()?;
    let invariant = || check_armed_and_writing(&lab, &writers);

    let old_pods = lab.agents()?;
    script("kubectl rollout restart --namespace=coroner daemonset/coroner-agent").run()?;
    wait_with_invariant(invariant, || check_pods_replaced(&lab, &old_pods))?;
    throughout(seconds(5), invariant)?;

    let [crashed, stalled, ..] = &lab.nodes[..] else { bail!("the lab has fewer than 2 nodes") };
    for (node, signal) in [(crashed, Signal::SIGKILL), (stalled, Signal::SIGSTOP)] {
        let old_pid = node.process(AGENT_PROCESS)?;
        node.signal(AGENT_PROCESS, signal)?;
        wait_with_invariant(invariant, || check_process_replaced(node, AGENT_PROCESS, old_pid))?;
    }
    // This exceeds the 30 s after which a supervisor that missed its successor would disarm.
    throughout(seconds(35), invariant)?;
    for node in &lab.nodes {
        let pids = node.list_processes(SUPERVISOR_PROCESS);
        ensure!(pids.len() == 1, "{} has the supervisors {pids:?}, expected 1", node.name);
    }
    lab.await_armed()?;
    check_nothing_removed(&lab, &writers)
}

fn a_killed_or_stopped_supervisor_is_replaced_by_one_that_fences() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let writers = lab.start([Kind::StatefulSet.on(node)])?;
    let agent_pid = node.process(AGENT_PROCESS)?;
    let invariant = || check_armed_and_writing(&lab, &writers);

    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let old_pid = eventually(|| node.process(SUPERVISOR_PROCESS))?;
        node.signal(SUPERVISOR_PROCESS, signal)?;
        wait_with_invariant(invariant, || check_process_replaced(node, SUPERVISOR_PROCESS, old_pid))?;
        throughout(seconds(5), invariant)?;
    }
    ensure!(node.process(AGENT_PROCESS)? == agent_pid, "the agent with PID {agent_pid} was restarted");
    check_failover_with_agent_pod_stopped(&lab, &writers)
}
