//! A machine that comes back is put back as it was.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{FAILOVER, UNTIL_CLASSES_ARE_KNOWN, check_writers_run_for, scenarios};
use crate::cluster::{Fault, Spec};
use crate::lab::{DEAD_TAINT, Kind, Lab, Phase, Veto, path_of};
use crate::wait::{eventually, seconds};

scenarios![
    a_node_that_returns_in_mid_clearing_keeps_its_old_pods_and_its_new_ones,
    a_node_whose_kubelet_never_stopped_gets_its_node_and_csi_node_back,
    a_reboot_takes_our_taint_off_and_the_agent_tolerates_everyone_elses,
];

fn a_node_that_returns_in_mid_clearing_keeps_its_old_pods_and_its_new_ones() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.deleteNodeAfter=1s"])?;
    let node = lab.plain_node()?;
    let mut workloads = lab.start_all([Kind::Deployment.on(node)])?;
    let vetoes = [Veto::on("failing", "UPDATE", "pods/status"), Veto::on("deleting", "DELETE", "pods")];
    vetoes.iter().try_for_each(|veto| veto.impose(&lab))?;
    check_writers_run_for(UNTIL_CLASSES_ARE_KNOWN, &workloads)?;

    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| lab.check_tainted(node, DEAD_TAINT))?;
    eventually(|| lab.event(&node.name, "StepRefused"))?;
    lab.mend_network()?;
    eventually(|| {
        ensure!(lab.record(node)?.phase != Phase::Dead, "the node is still called dead");
        Ok(())
    })?;
    vetoes.iter().try_for_each(|veto| veto.lift(&lab))?;

    eventually(|| lab.check_back(node))?;
    workloads.extend(lab.start([Kind::StatefulSet.on(node)])?);
    check_writers_run_for(FAILOVER, &workloads)?;
    workloads.iter().try_for_each(|workload| workload.check_untouched())?;
    lab.check_back(node)
}

fn a_node_whose_kubelet_never_stopped_gets_its_node_and_csi_node_back() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.deleteNodeAfter=1s"])?;
    let node = lab.plain_node()?;
    let csi_node = format!("/apis/storage.k8s.io/v1/csinodes/{}", node.name);
    lab.api.patch(&path_of(node), &json!({"metadata": {"labels": {"lab.test/rack": "7"}}}))?;
    lab.api.patch(&csi_node, &json!({"spec": {"drivers": [{"name": "disks.lab.test", "nodeID": "initiator-7"}]}}))?;
    let [writer] = lab.start([Kind::StatefulSet.on(node)])?;
    let kubelet = node.process("kubelet")?;

    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| lab.check_removed(node).and(lab.api.check_absent(&csi_node)).and(writer.check_replaced()))?;
    lab.mend_network()?;
    eventually(|| lab.check_back(node))?;

    ensure!(node.process("kubelet")? == kubelet, "the kubelet restarted, so it registered by itself");
    ensure!(lab.object(node)?.metadata.labels.contains_key("lab.test/rack"), "the Node lost its label");
    let restored: Value = lab.api.get(&csi_node)?;
    ensure!(restored["spec"]["drivers"][0]["nodeID"] == "initiator-7", "the CSINode lost its driver: {restored}");
    writer.check_processes_gone()?;
    writer.ledger()?.check_never_twice()?;
    check_writers_run_for(seconds(1), &lab.start([Kind::Deployment.on(node)])?)
}

fn a_reboot_takes_our_taint_off_and_the_agent_tolerates_everyone_elses() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let taints = json!([{"key": "lab.test/upgrading", "effect": "NoExecute"}]);
    lab.api.patch(&path_of(node), &json!({"spec": {"taints": taints, "unschedulable": true}}))?;

    node.power_off()?;
    eventually(|| lab.check_phase(node, Phase::Dead, "RemovalPending"))?;
    eventually(|| lab.check_tainted(node, DEAD_TAINT))?;
    node.power_on()?;
    eventually(|| lab.check_armed(node))?;

    let object = lab.object(node)?;
    ensure!(!object.has_taint(DEAD_TAINT), "our taint stayed");
    ensure!(object.has_taint("lab.test/upgrading") && object.spec.unschedulable, "the operator's marks were removed");
    Ok(())
}
