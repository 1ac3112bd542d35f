//! Uninstalling in the middle of an incident strands nothing that is safe to clear, and says what must stay.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::scenarios;
use crate::cluster::{Fault, Node, Spec};
use crate::host::command::{Run, script};
use crate::host::in_checkout;
use crate::kube::Pod;
use crate::lab::{DEAD_TAINT, Kind, Lab, OUT_OF_SERVICE_TAINT, Phase, Volume, path_of};
use crate::wait::eventually;

scenarios![
    helm_uninstall_leaves_each_kind_of_dead_node_a_safe_way_back,
    the_plain_manifests_are_uninstalled_with_no_aggregator_running_and_a_node_frozen,
];

/// The lab has no storage that can be gated, so a table with no rule stands for the one that outlives the agent. It
/// lists an unused target, since a supervisor that takes over removes a gate that has none.
fn plant_gate(node: &Node) -> Result<()> {
    let table = "table inet coroner { \
                 set targets4 { type ipv4_addr . inet_service; elements = { 198.18.0.250 . 3260 }; }; }";
    node.enter()?.args(["nft", table]).run().map(drop)
}

fn has_gate(node: &Node) -> Result<bool> {
    Ok(node.enter()?.args(["nft", "list", "tables"]).run()?.contains("coroner"))
}

/// The node is back, and nothing of Coroner's runs there.
fn await_stood_down(lab: &Lab, node: &Node) -> Result<()> {
    eventually(|| {
        let ours: Vec<Pod> = lab.pods_on(node)?.into_iter().filter(|pod| pod.metadata.namespace == "coroner").collect();
        ensure!(matches!(&ours[..], [pod] if pod.status.phase == "Succeeded"), "{} has {ours:?}", node.name);
        node.check_no_coroner_process()
    })
}

fn helm_uninstall_leaves_each_kind_of_dead_node_a_safe_way_back() -> Result<()> {
    let lab = Lab::armed(Spec::of(6), &["config.groupDelay=1s"])?;
    let [cut_off, stripped, removed, healthy] = lab.plain_nodes()?[..] else { bail!("the aggregators moved") };
    let patient = Kind::StatefulSet.on(cut_off).annotated("coroner.dev/release-after", "1h");
    let [released, held, bystander] =
        lab.start([Kind::StatefulSet.on(cut_off), patient, Kind::StatefulSet.on(healthy)])?;
    Volume::network(&lab)?.mount(Kind::StatefulSet.on(stripped))?;
    lab.api.patch(&path_of(removed), &json!({"metadata": {"labels": {"lab.test/rack": "7"}}}))?;

    plant_gate(cut_off).and(plant_gate(stripped))?;
    lab.break_network(&[Fault::Unplugged(cut_off), Fault::Unplugged(stripped)])?;
    removed.power_off()?;
    eventually(|| released.check_replaced().and(lab.check_held(&held, "ReleaseDelayed")))?;
    eventually(|| lab.check_phase(stripped, Phase::Dead, "PodsHeld"))?;
    lab.confirm_dead(stripped).run()?;
    eventually(|| lab.check_phase(removed, Phase::Dead, "RemovalPending"))?;
    lab.coroner(&["retire", &removed.name, "--yes"]).run()?;
    eventually(|| lab.check_removed(removed).and(lab.check_tainted(stripped, OUT_OF_SERVICE_TAINT)))?;
    ensure!(held.freezer()?.is_some(), "the held pod is not frozen");

    let said = script("helm uninstall coroner --namespace=coroner 2>&1").run()?;
    print!("{said}");
    ensure!(!lab.object(cut_off)?.has_taint(DEAD_TAINT), "{} kept our taint", cut_off.name);
    lab.check_tainted(stripped, DEAD_TAINT).and(lab.check_tainted(stripped, OUT_OF_SERVICE_TAINT))?;
    let command_for = |node: &Node| {
        let remedy = lab.record(node)?.why.remedy;
        ensure!(said.contains(&remedy), "Helm did not say to {remedy}");
        anyhow::Ok(script(remedy.split('`').nth(1).with_context(|| format!("no command is in: {remedy}"))?))
    };
    ensure!(command_for(removed)?.run()?.contains("lab.test/rack"), "the saved Node was lost");

    lab.mend_network()?;
    await_stood_down(&lab, cut_off)?;
    eventually(|| held.check_writing().and(released.check_released()))?;
    eventually(|| released.freezer().err().context("the released pod's cgroup is still there"))?;
    released.ledger()?.check_never_twice()?;
    await_stood_down(&lab, stripped)?;
    ensure!(!has_gate(cut_off)?, "a gate was left on {}", cut_off.name);
    ensure!(has_gate(stripped)?, "the gate was opened on volumes that have moved");
    stripped.power_off().and_then(|()| stripped.power_on())?;
    command_for(stripped)?.run()?;
    eventually(|| [cut_off, stripped].iter().try_for_each(|node| lab.object(node)?.check_schedulable()))?;

    // A later installation is not paused, and still knows the machine whose Node was deleted.
    lab.install(&[])?;
    removed.power_on()?;
    lab.await_armed()?;
    ensure!(lab.object(removed)?.metadata.labels.contains_key("lab.test/rack"), "the Node was not restored");
    bystander.check_never_paused()
}

fn the_plain_manifests_are_uninstalled_with_no_aggregator_running_and_a_node_frozen() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(3))?;
    let kubectl = |verb: &str| {
        script(&format!("kubectl {verb} --filename \"$0\"")).arg(in_checkout("deploy/manifests/coroner.yaml")).run()
    };
    kubectl("apply")?;
    lab.await_armed()?;
    let (node, other) = (lab.plain_node()?, lab.host_of(&lab.leader()?)?);
    let [frozen, bystander] = lab.start([Kind::StatefulSet.on(node), Kind::StatefulSet.on(other)])?;
    script("kubectl scale --namespace=coroner deployment/coroner-aggregator --replicas=0").run()?;
    eventually(|| lab.leader().err().context("there is still a leader"))?;
    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| frozen.freezer()?.context("the pod is not frozen"))?;

    lab.coroner(&["prepare-uninstall", "--yes"]).run()?;
    kubectl("delete --selector='!coroner.dev/keep'")?;
    lab.mend_network()?;
    lab.nodes.iter().try_for_each(|node| await_stood_down(&lab, node).and(lab.record(node)).map(drop))?;
    eventually(|| frozen.check_writing())?;
    bystander.check_never_paused()
}
