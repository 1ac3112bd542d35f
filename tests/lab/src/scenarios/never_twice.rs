//! Never twice: an exclusive pod fails over by itself, and its old copy never writes again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

use super::{FAILOVER, LEADER_FAILOVER, check_released_within, scenarios};
use crate::cluster::{Fault, Node, Spec};
use crate::host::cgroup::{self, Version};
use crate::host::command::Run;
use crate::lab::{Kind, Lab, Workload};
use crate::wait::{eventually, seconds, throughout};

scenarios![
    a_pulled_cable_fails_over_with_one_writer_among_three_nodes,
    a_pulled_cable_fails_over_with_one_writer_among_six_nodes,
    a_pulled_cable_on_the_leaders_node_fails_over_with_one_writer_among_six_nodes,
    a_pulled_cable_fails_over_with_one_writer_on_cgroup_v2,
    an_isolated_site_cannot_reassure_itself,
    without_the_freeze_a_pulled_cable_gives_two_writers,
    a_node_whose_agent_and_supervisor_are_killed_just_before_the_cut_is_not_taken_for_frozen,
    a_power_loss_fails_over_among_three_nodes,
    a_power_loss_fails_over_among_six_nodes,
    a_power_loss_on_the_leaders_node_fails_over_among_three_nodes,
    the_break_glass_thaw_warns_first_and_needs_no_api_server,
];

/// Cuts off these writers' nodes with `cut`, waits for the failover, mends the network, and checks the ledgers.
pub(super) fn partition(
    lab: &Lab,
    writers: &[Workload],
    bound: Duration,
    cut: impl FnOnce() -> Result<()>,
) -> Result<()> {
    check_failover(writers, bound, cut)?;
    check_return(lab, writers)
}

/// The pods of `writers` are released within `bound` of `cut`, and only their replacements write afterwards.
pub(super) fn check_failover(writers: &[Workload], bound: Duration, cut: impl FnOnce() -> Result<()>) -> Result<()> {
    let death = Instant::now();
    cut()?;
    check_released_within(bound, death, writers)?;
    eventually(|| writers.iter().try_for_each(Workload::check_replaced))?;
    throughout(seconds(3), || writers.iter().try_for_each(Workload::check_never_twice))
}

/// Mends the network. The nodes of `writers` return to service, and the old pods exit without another write.
pub(super) fn check_return(lab: &Lab, writers: &[Workload]) -> Result<()> {
    lab.mend_network()?;
    eventually(|| {
        writers.iter().try_for_each(|writer| writer.check_processes_gone().and(lab.check_back(writer.node)))
    })?;
    writers.iter().try_for_each(Workload::check_never_twice)
}

pub(super) fn pulled_cable(lab: &Lab, node: &Node, bound: Duration) -> Result<()> {
    let writers = lab.start([Kind::StatefulSet.on(node)])?;
    partition(lab, &writers, bound, || lab.break_network(&[Fault::Unplugged(node)]))
}

fn power_loss(lab: &Lab, node: &Node, bound: Duration) -> Result<()> {
    let writers = lab.start([Kind::StatefulSet.on(node)])?;
    let [writer] = &writers;
    let death = Instant::now();
    node.power_off()?;
    check_released_within(bound, death, &writers)?;
    eventually(|| writer.check_replaced())?;

    node.power_on()?;
    eventually(|| lab.check_back(node))?;
    writer.ledger()?.check_never_twice()
}

fn a_pulled_cable_fails_over_with_one_writer_among_three_nodes() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    pulled_cable(&lab, lab.plain_node()?, FAILOVER)
}

fn a_pulled_cable_fails_over_with_one_writer_among_six_nodes() -> Result<()> {
    let lab = Lab::armed(Spec::of(6), &[])?;
    pulled_cable(&lab, lab.plain_node()?, FAILOVER)
}

fn a_pulled_cable_on_the_leaders_node_fails_over_with_one_writer_among_six_nodes() -> Result<()> {
    let lab = Lab::armed(Spec::of(6), &[])?;
    pulled_cable(&lab, lab.host_of(&lab.leader()?)?, LEADER_FAILOVER)
}

fn a_power_loss_fails_over_among_three_nodes() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    power_loss(&lab, lab.plain_node()?, FAILOVER)
}

fn a_power_loss_fails_over_among_six_nodes() -> Result<()> {
    let lab = Lab::armed(Spec::of(6), &[])?;
    power_loss(&lab, lab.plain_node()?, FAILOVER)
}

fn a_power_loss_on_the_leaders_node_fails_over_among_three_nodes() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    power_loss(&lab, lab.host_of(&lab.leader()?)?, LEADER_FAILOVER)
}

/// On a host with both versions, the runtime puts each pod in the v2 hierarchy too.
fn a_pulled_cable_fails_over_with_one_writer_on_cgroup_v2() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[&format!("agent.cgroupRoot={}", cgroup::v2_mount_point().display())])?;
    let writers = lab.start([Kind::StatefulSet.on(lab.plain_node()?)])?;
    partition(&lab, &writers, FAILOVER, || {
        let version = unplug_until_frozen(&lab, &writers[0])?;
        ensure!(version == Version::V2, "the pod was frozen by {version:?}");
        Ok(())
    })
}

fn unplug_until_frozen(lab: &Lab, writer: &Workload) -> Result<Version> {
    lab.break_network(&[Fault::Unplugged(writer.node)])?;
    eventually(|| writer.freezer()?.context("the pod is not frozen"))
}

fn an_isolated_site_cannot_reassure_itself() -> Result<()> {
    let lab = Lab::armed(Spec::of(6), &[])?;
    let [one, other, ..] = lab.plain_nodes()?[..] else { bail!("too few nodes") };
    let writers = lab.start([Kind::StatefulSet.on(one), Kind::StatefulSet.on(other)])?;
    partition(&lab, &writers, FAILOVER, || lab.break_network(&[Fault::Isolated(&[one, other])]))
}

/// The control. With both the agent and its supervisor stopped at the cut, which is outside the fault model, nothing
/// freezes the pod.
fn without_the_freeze_a_pulled_cable_gives_two_writers() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let writers = lab.start([Kind::StatefulSet.on(node)])?;
    let outcome = partition(&lab, &writers, FAILOVER, || {
        lab.break_network(&[Fault::Unplugged(node)])?;
        node.signal_agent_and_supervisor(Signal::SIGSTOP)
    });
    let Err(failure) = outcome else { bail!("the test passes without the freeze, so it proves nothing") };
    ensure!(format!("{failure:#}").contains("two writers"), "it failed for another reason: {failure:#}");
    Ok(())
}

fn a_node_whose_agent_and_supervisor_are_killed_just_before_the_cut_is_not_taken_for_frozen() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let [writer] = lab.start([Kind::StatefulSet.on(lab.plain_node()?)])?;
    // Or it would restart the agent, which would freeze the pod after all.
    writer.node.stop_kubelet()?;
    writer.node.signal_agent_and_supervisor(Signal::SIGKILL)?;
    eventually(|| writer.node.check_no_coroner_process())?;
    lab.break_network(&[Fault::Unplugged(writer.node)])?;

    eventually(|| lab.check_held(&writer, "TooFewWitnesses"))?;
    throughout(seconds(5), || writer.check_untouched().and(writer.check_writing()))
}

fn the_break_glass_thaw_warns_first_and_needs_no_api_server() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let [writer] = lab.start([Kind::StatefulSet.on(lab.plain_node()?)])?;
    let thaw = || {
        let mut command = writer.node.enter_container("coroner-agent")?;
        command.args(["/coroner-agent", "thaw"]);
        anyhow::Ok(command)
    };
    lab.stop_api_server()?;
    unplug_until_frozen(&lab, &writer)?;

    let warning = thaw()?.refusal()?;
    ensure!(warning.contains("--yes"), "the warning does not say how to go on: {warning}");
    ensure!(writer.freezer()?.is_some(), "the pod was thawed without --yes");
    thaw()?.arg("--yes").run()?;
    eventually(|| writer.check_writing())?;
    throughout(seconds(8), || writer.check_writing())
}
