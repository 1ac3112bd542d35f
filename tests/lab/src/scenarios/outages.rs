//! Many nodes at once is usually the network, or the power.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{FAILOVER, PAST_A_VERDICT, check_nothing_removed, check_released_within, scenarios};
use crate::cluster::{Fault, Node, Spec, power_off_together};
use crate::lab::{Kind, Lab, Phase, Workload};
use crate::wait::{eventually, seconds, throughout, within};

scenarios![
    a_switch_that_is_down_for_a_minute_releases_nothing_and_all_runs_again_within_fifteen_seconds,
    a_cold_start_releases_nothing_and_all_runs_again_within_fifteen_seconds,
    a_rack_of_three_nodes_out_of_nine_fails_over_after_the_group_delay,
    nothing_is_removed_when_most_nodes_vanish_at_once,
];

/// The time starts once every pod has a sandbox. Until then only the kubelet is at work, and nothing can be frozen.
fn await_running_again(writers: &[Workload]) -> Result<()> {
    eventually(|| {
        for Workload { name, node, pod, .. } in writers {
            ensure!(node.has_processes_of(&pod.metadata.uid), "the kubelet of {} has not started {name}", node.name);
        }
        Ok(())
    })?;
    let start = Instant::now();
    within(seconds(15), || writers.iter().try_for_each(Workload::check_writing))?;
    println!("    all ran again after {:.1?}", start.elapsed());
    Ok(())
}

fn check_all_braked(lab: &Lab, nodes: &[&Node], reason: &str) -> Result<()> {
    nodes.iter().try_for_each(|node| lab.check_phase(node, Phase::Suspect, reason).map(drop))
}

fn a_switch_that_is_down_for_a_minute_releases_nothing_and_all_runs_again_within_fifteen_seconds() -> Result<()> {
    let lab = Lab::armed(Spec::of(4), &["config.deleteNodeAfter=1s"])?;
    let writers = lab.start_writers()?;
    let boots = || lab.nodes.iter().map(Node::boot_id).collect::<Result<Vec<_>>>();
    let boots_before = boots()?;

    lab.break_network(&[Fault::SwitchDown])?;
    throughout(seconds(60), || check_nothing_removed(&lab, &writers))?;
    for writer in &writers {
        writer.freezer()?.with_context(|| format!("{} never froze, so it shows no thaw", writer.node.name))?;
    }
    lab.mend_network()?;
    await_running_again(&writers)?;
    throughout(PAST_A_VERDICT, || writers.iter().try_for_each(Workload::check_writing))?;
    ensure!(boots()? == boots_before, "a node rebooted");
    lab.await_armed()?;
    check_nothing_removed(&lab, &writers)
}

fn a_cold_start_releases_nothing_and_all_runs_again_within_fifteen_seconds() -> Result<()> {
    let lab = Lab::armed(Spec::of(4), &["config.deleteNodeAfter=1s"])?;
    let slowest = lab.plain_node()?;
    let mut writers = lab.start_writers()?;
    writers.sort_by_key(|writer| writer.node.name == slowest.name);
    let (prompt, late) = writers.split_at(writers.len() - 1);

    power_off_together(&lab.nodes.iter().collect::<Vec<_>>())?;
    lab.stop_control_plane()?;
    eventually(|| {
        ensure!(writers.iter().all(|writer| writer.check_writing().is_err()), "the last writes are still fresh");
        Ok(())
    })?;
    lab.start_control_plane()?;
    prompt.iter().try_for_each(|writer| writer.node.power_on())?;
    await_running_again(prompt)?;

    // One machine takes long to boot, as servers do.
    eventually(|| check_all_braked(&lab, &[slowest], "ColdStart"))?;
    throughout(seconds(5), || check_nothing_removed(&lab, &writers))?;
    slowest.power_on()?;
    await_running_again(late)?;
    lab.await_armed()?;
    check_nothing_removed(&lab, &writers)
}

fn a_rack_of_three_nodes_out_of_nine_fails_over_after_the_group_delay() -> Result<()> {
    let group_delay = seconds(25);
    let spec = Spec { zones: 3.try_into().ok(), ..Spec::of(9) };
    let lab = Lab::armed(spec, &[&format!("config.groupDelay={group_delay:?}")])?;
    let mut plain = lab.plain_nodes()?;
    plain.sort_by_key(|node| node.zone());
    let rack = plain.chunk_by(|one, next| one.zone() == next.zone()).find(|rack| rack.len() == 3);
    let rack = rack.context("two aggregators cannot be in all three racks")?;
    let writers = lab.start_all(rack.iter().map(|node| Kind::StatefulSet.on(node)))?;

    let death = Instant::now();
    power_off_together(rack)?;
    within(group_delay, || check_all_braked(&lab, rack, "GroupSilence"))?;
    throughout(group_delay.saturating_sub(death.elapsed()), || writers.iter().try_for_each(Workload::check_untouched))?;
    check_released_within(group_delay + FAILOVER, death, &writers)?;
    eventually(|| writers.iter().try_for_each(Workload::check_replaced))
}

fn nothing_is_removed_when_most_nodes_vanish_at_once() -> Result<()> {
    let lab = Lab::armed(Spec::of(5), &["config.groupDelay=1s", "config.deleteNodeAfter=1s"])?;
    let most = lab.plain_nodes()?;
    let workloads = lab.start_all(most.iter().map(|node| Kind::Deployment.on(node)))?;

    power_off_together(&most)?;
    eventually(|| check_all_braked(&lab, &most, "MajoritySilent"))?;
    throughout(PAST_A_VERDICT, || check_nothing_removed(&lab, &workloads))?;
    check_all_braked(&lab, &most, "MajoritySilent")
}
