//! Whatever is held back says why, and what would unblock it.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::{FAILOVER, PAST_A_VERDICT, check_nothing_removed, check_released_within, check_writers_run_for, scenarios};
use crate::cluster::{Fault, Spec, power_off_together};
use crate::host::command::Run;
use crate::lab::{Kind, Lab, OUT_OF_SERVICE_TAINT, Phase, Volume, Workload, path_of};
use crate::wait::{eventually, seconds, throughout, within};

scenarios![
    a_node_that_died_before_coroner_was_installed_holds_its_stateful_set_pod_until_confirm_dead,
    an_unarmed_node_holds_its_stateful_set_pod_until_confirm_dead,
    a_confirmation_is_refused_for_the_living_and_good_for_one_incident,
    a_network_volume_is_freed_with_its_pod_and_not_before,
    control_plane_nodes_and_nodes_with_local_volumes_are_kept_until_retired,
    a_pod_that_asks_for_time_gets_it,
    a_pause_or_a_hold_stops_the_verdict_until_it_is_lifted,
    a_cluster_of_two_never_freezes_and_says_what_it_needs,
    a_cluster_of_one_never_freezes_and_says_what_it_needs,
];

const REMOVE_AT_ONCE: &str = "config.deleteNodeAfter=1s";
const NEVER_FREEZE: &str = "config.mode=release";

/// The pod is held, and holds its Node, until the remedy that Coroner names is applied.
fn hold_then_confirm(lab: &Lab, workload: &Workload, reason: &str) -> Result<()> {
    let node = workload.node;
    let remedy = eventually(|| lab.check_held(workload, reason))?;
    ensure!(remedy.contains(&format!("coroner confirm-dead {}", node.name)), "the remedy is: {remedy}");
    throughout(seconds(8), || {
        ensure!(!lab.object(node)?.has_taint(OUT_OF_SERVICE_TAINT), "the held pod's volumes are being freed");
        lab.check_held(workload, reason).map(drop)
    })?;
    let held_count = lab.record(node)?.incident.map_or(0, |incident| incident.held.len());
    let gauge = lab.metric("coroner_pods_held", &[])?;
    ensure!(gauge == held_count as f64, "coroner_pods_held is {gauge}, expected {held_count}");
    let status = lab.coroner(&["status"]).run()?;
    ensure!(status.contains(&workload.pod.metadata.name), "`coroner status` does not show the held pod:\n{status}");

    lab.confirm_dead(node).run()?;
    within(seconds(10), || workload.check_released())
}

fn unarmed_lab(values: &[&str]) -> Result<Lab> {
    let lab = Lab::without_coroner(Spec::of(3))?;
    lab.install(&[&[NEVER_FREEZE], values].concat())?;
    lab.await_unarmed("NotEnforcing")?;
    Ok(lab)
}

fn an_unarmed_node_holds_its_stateful_set_pod_until_confirm_dead() -> Result<()> {
    let lab = unarmed_lab(&[REMOVE_AT_ONCE])?;
    let node = lab.plain_node()?;
    let [stateful_set] = lab.start([Kind::StatefulSet.on(node)])?;
    let marked = Kind::StatefulSet.on(node).annotated("coroner.dev/class", "replaceable");
    let replaceable = lab.start([Kind::Deployment.on(node), marked])?;

    let death = Instant::now();
    node.power_off()?;
    check_released_within(FAILOVER, death, &replaceable)?;
    hold_then_confirm(&lab, &stateful_set, "Unarmed")?;
    eventually(|| stateful_set.check_replaced().and(lab.check_removed(node)))
}

fn a_node_that_died_before_coroner_was_installed_holds_its_stateful_set_pod_until_confirm_dead() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(3))?;
    let node = &lab.nodes[2];
    let [stateful_set, daemon_set] = lab.start([Kind::StatefulSet.on(node), Kind::DaemonSet.on(node)])?;
    node.power_off()?;
    eventually(|| lab.check_tainted(node, "node.kubernetes.io/unreachable"))?;

    lab.install(&["config.agentlessAfter=5s", REMOVE_AT_ONCE])?;
    eventually(|| lab.check_pod_held(node, &daemon_set.pod, "WorkloadsRemain"))?;
    hold_then_confirm(&lab, &stateful_set, "Unarmed")?;
    within(seconds(10), || daemon_set.check_released())?;
    eventually(|| stateful_set.check_replaced().and(lab.check_removed(node)))
}

fn a_confirmation_is_refused_for_the_living_and_good_for_one_incident() -> Result<()> {
    let lab = unarmed_lab(&[])?;
    let node = lab.plain_node()?;
    let refusal = lab.confirm_dead(node).refusal()?;
    ensure!(refusal.contains(&node.name), "the refusal does not name the node: {refusal}");

    for _incident in 0..2 {
        let [exclusive] = lab.start([Kind::Deployment.on(node).annotated("coroner.dev/class", "exclusive")])?;
        node.power_off()?;
        hold_then_confirm(&lab, &exclusive, "Unarmed")?;
        node.power_on()?;
        lab.await_unarmed("NotEnforcing")?;
        eventually(|| lab.object(node)?.check_schedulable())?;
    }
    Ok(())
}

fn a_network_volume_is_freed_with_its_pod_and_not_before() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[REMOVE_AT_ONCE])?;
    let node = lab.plain_node()?;
    let volume = Volume::network(&lab)?;
    let stateful_set = volume.mount(Kind::StatefulSet.on(node))?;
    // As an attacher's would, this keeps the attachment until the lab has "detached" it.
    let Some(attachment) = volume.attachment(node)? else { bail!("the volume is not attached") };
    lab.api.patch(&attachment, &json!({"metadata": {"finalizers": ["lab.test/attacher"]}}))?;

    node.power_off()?;
    hold_then_confirm(&lab, &stateful_set, "NetworkVolume")?;
    within(seconds(10), || {
        let attachment: serde_json::Value = lab.api.get(&attachment)?;
        ensure!(attachment["metadata"]["deletionTimestamp"].is_string(), "nothing asks to detach the volume");
        lab.check_phase(node, Phase::Dead, "VolumeAttached")
    })?;
    throughout(seconds(5), || lab.object(node).map(drop))?;

    lab.api.patch(&attachment, &json!({"metadata": {"finalizers": null}}))?;
    within(seconds(15), || lab.check_removed(node))
}

fn control_plane_nodes_and_nodes_with_local_volumes_are_kept_until_retired() -> Result<()> {
    let lab = Lab::armed(Spec::of(5), &[REMOVE_AT_ONCE])?;
    let [server, storage, ..] = lab.plain_nodes()?[..] else { bail!("too few nodes") };
    lab.api.patch(&path_of(server), &json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}))?;
    Volume::local(&lab, storage, Path::new("/var/lib"))?;
    let workloads = lab.start([Kind::DaemonSet.on(server), Kind::DaemonSet.on(storage)])?;

    let death = Instant::now();
    power_off_together(&[server, storage])?;
    check_released_within(FAILOVER, death, &workloads)?;
    let check_kept = || {
        [(server, "ControlPlane"), (storage, "LocalVolume")].into_iter().try_for_each(|(node, reason)| {
            let remedy = lab.check_phase(node, Phase::Dead, reason)?.why.remedy;
            ensure!(remedy.contains("coroner retire"), "the remedy is: {remedy}");
            lab.object(node).map(drop)
        })
    };
    eventually(check_kept)?;
    throughout(seconds(8), check_kept)?;

    for node in [server, storage] {
        lab.coroner(&["retire", &node.name, "--yes"]).run()?;
        within(seconds(10), || lab.check_removed(node))?;
    }
    Ok(())
}

fn a_pod_that_asks_for_time_gets_it() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.maxReleaseAfter=25s"])?;
    let node = lab.plain_node()?;
    let tolerations = json!([
        {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600},
    ]);
    let capped = lab.start([Kind::StatefulSet.on(node).annotated("coroner.dev/release-after", "1h")])?;
    let [tolerant] = lab.start([Kind::Deployment.on(node).with("tolerations", tolerations)])?;

    let death = Instant::now();
    node.power_off()?;
    eventually(|| lab.check_held(&capped[0], "ReleaseDelayed"))?;
    throughout(seconds(22).saturating_sub(death.elapsed()), || capped[0].check_untouched())?;
    check_released_within(seconds(35), death, &capped)?;
    lab.check_held(&tolerant, "ReleaseDelayed").map(drop)
}

fn a_pause_or_a_hold_stops_the_verdict_until_it_is_lifted() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let workloads = lab.start([Kind::Deployment.on(node)])?;
    let hold = |value: Option<&str>| {
        lab.api.patch(&path_of(node), &json!({"metadata": {"annotations": {"coroner.dev/hold": value}}}))
    };
    let check_braked = |reason: &str| {
        eventually(|| lab.check_phase(node, Phase::Suspect, reason))?;
        throughout(seconds(5), || check_nothing_removed(&lab, &workloads))
    };

    lab.coroner(&["pause"]).run()?;
    eventually(|| lab.check_phase(node, Phase::Alive, "Paused"))?;
    node.power_off()?;
    check_braked("Paused")?;
    hold(Some("true"))?;
    lab.coroner(&["resume"]).run()?;
    check_braked("Held")?;

    let lifted = Instant::now();
    hold(None)?;
    check_released_within(FAILOVER, lifted, &workloads)
}

/// A cluster too small for a quorum, whose writers ride out a network outage.
fn tiny_lab(nodes: u8) -> Result<Lab> {
    let lab = Lab::without_coroner(Spec::of(nodes))?;
    lab.install(&[REMOVE_AT_ONCE])?;
    lab.await_unarmed("TooFewNodes")?;
    for node in &lab.nodes {
        let record = lab.record(node)?;
        ensure!(!record.armed && record.why.remedy.contains("confirm-dead"), "{record:?}");
    }
    Ok(lab)
}

fn ride_out_an_outage(lab: &Lab, writers: &[Workload]) -> Result<()> {
    lab.break_network(&[Fault::SwitchDown])?;
    check_writers_run_for(PAST_A_VERDICT, writers)?;
    lab.mend_network()?;
    check_writers_run_for(FAILOVER, writers)?;
    lab.await_unarmed("TooFewNodes")?;
    check_nothing_removed(lab, writers)
}

fn a_cluster_of_one_never_freezes_and_says_what_it_needs() -> Result<()> {
    let lab = tiny_lab(1)?;
    ride_out_an_outage(&lab, &lab.start_writers()?)
}

fn a_cluster_of_two_never_freezes_and_says_what_it_needs() -> Result<()> {
    let lab = tiny_lab(2)?;
    let writers = lab.start_writers()?;
    ride_out_an_outage(&lab, &writers)?;

    let leader = eventually(|| lab.leader())?;
    let Some(writer) = writers.iter().find(|it| it.node.name != leader.spec.node_name) else { bail!("no follower") };
    writer.node.power_off()?;
    hold_then_confirm(&lab, writer, "Unarmed")?;
    eventually(|| writer.check_replaced())
}
