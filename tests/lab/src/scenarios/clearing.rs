//! The dead are cleared, fast.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{FAILOVER, check_released_within, scenarios};
use crate::cluster::{Family, Naming, Spec};
use crate::lab::{DEAD_TAINT, Kind, Lab, Phase, path_of};
use crate::wait::{eventually, seconds, throughout, within};

scenarios![
    a_node_named_by_its_address_loses_power_is_removed_and_returns_with_its_labels,
    the_same_holds_with_ipv6_and_fully_qualified_names,
    a_job_with_a_failure_policy_gets_its_replacement,
    a_daemon_set_that_tolerates_everything_is_not_chased,
    a_pod_bound_to_a_node_after_it_died_is_not_stuck,
    deleting_the_node_of_a_silent_machine_releases_its_pods_at_once,
];

fn a_node_named_by_its_address_loses_power_is_removed_and_returns_with_its_labels() -> Result<()> {
    power_loss_and_return(Spec { naming: Naming::Address, ..Spec::of(3) })
}

fn the_same_holds_with_ipv6_and_fully_qualified_names() -> Result<()> {
    power_loss_and_return(Spec { naming: Naming::Fqdn, family: Family::Ipv6, ..Spec::of(3) })
}

fn power_loss_and_return(spec: Spec) -> Result<()> {
    let lab = Lab::armed(spec, &["config.deleteNodeAfter=10s"])?;
    let node = lab.plain_node()?;
    let marks = json!({"lab.test/rack": "7"});
    lab.api.patch(&path_of(node), &json!({"metadata": {"labels": marks, "annotations": marks}}))?;
    let workloads = lab.start([Kind::DaemonSet.on(node), Kind::Deployment.on(node)])?;
    let [daemon_set, deployment] = &workloads;

    let death = Instant::now();
    node.power_off()?;
    check_released_within(FAILOVER, death, &workloads)?;
    throughout(seconds(6), || lab.check_tainted(node, DEAD_TAINT))?;
    within(seconds(15), || lab.check_removed(node))?;
    eventually(|| lab.check_phase(node, Phase::Removed, "NodeRemoved"))?;
    deployment.check_replaced()?;
    lab.event(&node.name, "Dead")?;
    lab.event(&daemon_set.name, "PodReleased")?;
    ensure!(lab.metric("coroner_pods_released_total", &[])? >= 2.0, "the releases were not counted");

    node.power_on()?;
    eventually(|| lab.check_back(node))?;
    let restored = lab.object(node)?.metadata;
    for marks in [restored.labels, restored.annotations] {
        ensure!(marks.get("lab.test/rack").is_some_and(|rack| rack == "7"), "the Node came back with only {marks:?}");
    }
    lab.start([Kind::Deployment.on(node)]).map(drop)
}

fn a_job_with_a_failure_policy_gets_its_replacement() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let jobs = lab.start([Kind::Job.on(node)])?;

    let death = Instant::now();
    node.power_off()?;
    check_released_within(FAILOVER, death, &jobs)?;
    eventually(|| jobs[0].check_replaced())
}

fn a_daemon_set_that_tolerates_everything_is_not_chased() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.deleteNodeAfter=15s"])?;
    let node = lab.plain_node()?;
    let [daemon_set] = lab.start([Kind::DaemonSet.on(node).with("tolerations", json!([{"operator": "Exists"}]))])?;
    let pod_uids =
        || anyhow::Ok(lab.pods_of(&daemon_set.name)?.into_iter().map(|pod| pod.metadata.uid).collect::<Vec<_>>());

    node.power_off()?;
    eventually(|| daemon_set.check_released())?;
    let recreated = eventually(|| {
        let uids = pod_uids()?;
        ensure!(!uids.is_empty(), "the DaemonSet has made no new pod");
        Ok(uids)
    })?;
    throughout(seconds(8), || {
        ensure!(pod_uids()? == recreated, "the new pod was deleted too");
        Ok(())
    })?;
    within(seconds(20), || lab.check_removed(node))
}

fn a_pod_bound_to_a_node_after_it_died_is_not_stuck() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.nodeBoundReleaseAfter=0s"])?;
    let node = lab.plain_node()?;

    let death = Instant::now();
    node.power_off()?;
    let before_the_verdict = [lab.bind(Kind::StatefulSet.on(node))?];
    check_released_within(FAILOVER, death, &before_the_verdict)?;
    eventually(|| before_the_verdict[0].check_replaced())?;

    // It may be released before the lab has seen it, so only its absence is checked.
    let after_the_verdict = Kind::Pod.on(node);
    lab.create(&after_the_verdict)?;
    within(FAILOVER, || {
        ensure!(lab.pods_of(&after_the_verdict.name)?.is_empty(), "the pod is stuck");
        Ok(())
    })
}

fn deleting_the_node_of_a_silent_machine_releases_its_pods_at_once() -> Result<()> {
    let lab = Lab::armed(Spec { naming: Naming::Address, ..Spec::of(3) }, &[])?;
    let node = lab.plain_node()?;
    // They ask for an hour, so only the deletion of the Node can explain their release.
    let patient = |kind: Kind| kind.on(node).annotated("coroner.dev/release-after", "1h");
    let workloads = lab.start([Kind::DaemonSet, Kind::StatefulSet].map(patient))?;

    node.power_off()?;
    eventually(|| workloads.iter().try_for_each(|workload| lab.check_held(workload, "ReleaseDelayed").map(drop)))?;
    let deletion = Instant::now();
    lab.api.delete(&path_of(node))?;
    check_released_within(seconds(10), deletion, &workloads)?;
    within(seconds(10), || lab.check_removed(node))
}
