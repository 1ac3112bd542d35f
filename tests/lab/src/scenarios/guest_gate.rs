//! What the agent does to a real kernel's cgroups and ruleset, and what it leaves alone.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT};
use serde_json::json;

use super::scenarios;
use crate::cluster::{Fault, KUBELET_PORT};
use crate::guest::{GuestLab, Stack};
use crate::host::command::Run;
use crate::lab::{Kind, Volume, Workload, path_of};
use crate::wait::{eventually, seconds, throughout, wait_with_invariant};

scenarios![
    the_gate_names_only_its_targets_survives_a_flush_and_goes_with_an_uninstall,
    pods_are_counted_frozen_and_killed_on_a_host_with_only_cgroup_v2,
    a_killed_agent_with_a_stopped_kubelet_stalls_no_gated_volume_on_a_healthy_node,
];

const LIST_GATE: &str = "nft list table inet coroner";
const REACH_TARGET: &str = "nc -w 2 $server 3260 </dev/null";

fn the_gate_names_only_its_targets_survives_a_flush_and_goes_with_an_uninstall() -> Result<()> {
    let modes = ["config.modes[0].nodeSelector.pool=new", "config.modes[0].mode=observe"];
    let guests = GuestLab::start(Stack::Iscsi, &modes)?;
    check_no_rule(&guests).context("before any volume was mounted")?;
    let writer = guests.start_writer(&Volume::network(&guests.lab)?)?;
    guests.await_promise(&writer, "Gate")?;

    observe_for_a_while(&guests, &writer)?;

    guests.on_node("nft flush ruleset")?;
    eventually(|| guests.on_node(LIST_GATE)).context("a flushed gate was not repaired")?;
    shut_the_gate_with_the_cable_in(&guests, &writer)?;
    keep_the_gate_from_being_repaired(&guests, &writer)?;
    uninstall(&guests, &writer)
}

fn check_no_rule(guests: &GuestLab) -> Result<()> {
    let rules = guests.on_node("nft list ruleset")?;
    ensure!(rules.is_empty(), "the guest has these rules: {rules}");
    Ok(())
}

/// Observe mode leaves no rule, and still says what enforce mode would give.
fn observe_for_a_while(guests: &GuestLab, writer: &Workload) -> Result<()> {
    let join = |pool| guests.lab.api.patch(&path_of(guests.node()), &json!({"metadata": {"labels": {"pool": pool}}}));
    guests.on_node(LIST_GATE)?;
    join("new")?;
    eventually(|| check_no_rule(guests))?;
    guests.await_promise(writer, "Gate")?;
    throughout(seconds(5), || check_no_rule(guests))?;
    join("old")?;
    eventually(|| guests.lab.check_armed(guests.node()).and(guests.on_node(LIST_GATE)))?;
    guests.await_promise(writer, "Gate")
}

fn shut_the_gate_with_the_cable_in(guests: &GuestLab, writer: &Workload) -> Result<()> {
    guests.on_node(REACH_TARGET)?;
    guests.lab.break_network(&[Fault::PortsBlocked(guests.node(), &[AGGREGATOR_PORT, AGENT_PORT, KUBELET_PORT])])?;
    eventually(|| guests.check_frozen(writer))?;
    guests.on_node(&format!("! {REACH_TARGET}")).context("the gate is not shut")?;
    guests.on_node(&format!("nft flush ruleset; ! {REACH_TARGET}")).context("a flush opened the gate")?;
    // Another protocol, another port of the target, and the target's port at another address.
    guests.on_node("ping -c 1 $server; nc -w 10 $server 23 </dev/null; nc -w 10 $server_ipv6 3260 </dev/null")?;

    guests.lab.mend_network()?;
    eventually(|| guests.on_node(REACH_TARGET))?;
    guests.await_promise(writer, "Gate")
}

/// A repair takes a moment, so to see what holds meanwhile, another program takes the table's name and keeps it.
fn keep_the_gate_from_being_repaired(guests: &GuestLab, writer: &Workload) -> Result<()> {
    let lab = &guests.lab;
    guests.on_node(
        "(echo 'flush ruleset; add table inet coroner { flags owner; }'; sleep 600) 2>&1 | nft -i >/dev/null 2>&1 &",
    )?;
    eventually(|| guests.check_exposed(writer, "nftables"))?;
    guests.unplug()?;
    eventually(|| lab.check_held(writer, "NetworkVolume"))?;
    throughout(seconds(5), || writer.check_untouched())?;

    guests.on_node("killall nft")?;
    lab.mend_network()?;
    eventually(|| lab.check_back(guests.node()))?;
    guests.await_promise(writer, "Gate")?;
    guests.on_node(LIST_GATE).map(drop)
}

fn uninstall(guests: &GuestLab, writer: &Workload) -> Result<()> {
    // The guest could not run the chart's hook.
    guests.lab.api.patch(&path_of(guests.node()), &json!({"spec": {"unschedulable": true}}))?;
    let reset_mark = guests.guest.reset_mark()?;
    Command::new("helm").args(["uninstall", "coroner", "--namespace=coroner"]).run()?;
    eventually(|| guests.check_no_coroner_process())?;
    check_no_rule(guests)?;
    guests.await_writes(writer)?;
    guests.on_node("sync")?;
    ensure!(guests.guest.reset_mark()? == reset_mark, "the guest was reset");
    Ok(())
}

fn a_killed_agent_with_a_stopped_kubelet_stalls_no_gated_volume_on_a_healthy_node() -> Result<()> {
    let guests = GuestLab::start(Stack::Iscsi, &[])?;
    let writer = guests.start_writer(&Volume::network(&guests.lab)?)?;
    guests.await_promise(&writer, "Gate")?;
    let reset_mark = guests.guest.reset_mark()?;
    let check_volume_writable = || {
        guests.on_node(REACH_TARGET).context("the gate is shut")?;
        ensure!(guests.check_frozen(&writer).is_err(), "{} is frozen", writer.name);
        guests.await_writes(&writer)?;
        guests.on_node("sync").map(drop)
    };

    // The lab's kubelet for a guest acts only while it can reach this port.
    guests.lab.break_network(&[Fault::PortsBlocked(guests.node(), &[KUBELET_PORT])])?;
    guests.signal_agent("KILL")?;
    let killed_at = Instant::now();
    wait_with_invariant(check_volume_writable, || guests.check_no_coroner_process())?;
    println!("    the supervisor exited {:.1?} after the agent was killed", killed_at.elapsed());
    // This exceeds the lease, after which a gate that was left behind would shut.
    throughout(seconds(20), check_volume_writable)?;
    check_no_rule(&guests)?;
    ensure!(guests.guest.reset_mark()? == reset_mark, "the guest was reset");
    writer.check_untouched()
}

fn pods_are_counted_frozen_and_killed_on_a_host_with_only_cgroup_v2() -> Result<()> {
    let guests = GuestLab::start(Stack::SharedDisk, &[])?;
    let (lab, reset_mark) = (&guests.lab, guests.guest.reset_mark()?);
    let (exclusive, ended) = (guests.start_local_writer(Kind::Pod)?, guests.start_local_writer(Kind::Pod)?);
    let replaceable = guests.start_local_writer(Kind::DaemonSet)?;
    let check_counted = |workload: &Workload, expected: bool| {
        let inventory = guests.view()?["agent"]["inventory"].take();
        let is_counted = inventory.as_array().context("no inventory")?.contains(&json!(workload.pod.metadata.uid));
        ensure!(is_counted == expected, "{} is wrongly in or not in {inventory}", workload.name);
        Ok(())
    };
    eventually(|| [&exclusive, &ended, &replaceable].into_iter().try_for_each(|pod| check_counted(pod, true)))?;
    guests.on_node(&format!("stop_pod {} KILL", ended.pod.metadata.uid))?;
    eventually(|| check_counted(&ended, false))?;
    throughout(super::UNTIL_CLASSES_ARE_KNOWN, || check_counted(&exclusive, true))?;

    guests.unplug()?;
    eventually(|| exclusive.check_released())?;
    let uid = &exclusive.pod.metadata.uid;
    guests.on_node(&format!("grep 'frozen 1' $(cgroup_of {uid})/cgroup.events"))?;
    let size = || guests.on_node(&format!("wc -c /run/{uid}.ledger"));
    let when_released = size()?;
    guests.await_writes(&replaceable)?;

    // With its kubelet still cut off, only the agent can have killed the pod.
    lab.replace_faults(&[Fault::PortsBlocked(guests.node(), &[KUBELET_PORT])])?;
    guests.on_node(&format!("await is_empty {uid}"))?;
    lab.mend_network()?;
    eventually(|| lab.check_back(guests.node()))?;
    ensure!(size()? == when_released, "the pod wrote after its release");
    ensure!(guests.guest.reset_mark()? == reset_mark, "a guest with no volume was reset");
    Ok(())
}
