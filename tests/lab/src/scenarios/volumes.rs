//! How a volume's kind affects the failover of its node, the deletion of the Node, and the node's return.

use anyhow::{Context, Result, bail, ensure};

use super::{check_all, scenarios};
use crate::cluster::{Fault, Spec, power_off_together};
use crate::lab::{Kind, Lab, OUT_OF_SERVICE_TAINT, Phase, Volume};
use crate::wait::{eventually, seconds, throughout, within};

scenarios![
    a_csi_volume_with_node_affinity_blocks_no_failover_and_keeps_its_node_even_when_released,
    a_read_write_many_volume_of_a_deployment_demands_no_reboot,
];

fn a_csi_volume_with_node_affinity_blocks_no_failover_and_keeps_its_node_even_when_released() -> Result<()> {
    let lab = Lab::armed(Spec::of(5), &["config.deleteNodeAfter=1s", "config.nodeBoundReleaseAfter=0s"])?;
    let [bound_node, released_node, ..] = lab.plain_nodes()?[..] else {
        bail!("fewer than 2 nodes have no aggregator")
    };
    Volume::create_local_csi(&lab, "released", released_node)?.delete_claim()?;
    let local_volume = Volume::create_local_csi(&lab, "bound", bound_node)?;
    let local_user = lab.bind(Kind::StatefulSet.on(bound_node).claiming(local_volume.name))?;
    let network_volume = Volume::network(&lab)?;
    network_volume.mount(Kind::StatefulSet.on(bound_node).annotated("coroner.dev/class", "replaceable"))?;

    power_off_together(&[bound_node, released_node])?;
    let check_nodes_kept = || {
        check_all([bound_node, released_node].map(|node| {
            lab.object(node).context("the Node of a PersistentVolume was deleted")?;
            lab.check_phase(node, Phase::Dead, "LocalVolume").map(drop)
        }))
    };
    within(seconds(60), || {
        check_all([local_user.check_released(), network_volume.check_detached(bound_node), check_nodes_kept()])
    })?;
    throughout(seconds(8), check_nodes_kept)
}

fn a_read_write_many_volume_of_a_deployment_demands_no_reboot() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let deployment = Volume::create_network(&lab, "shared", "ReadWriteMany")?.mount(Kind::Deployment.on(node))?;

    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| deployment.check_released())?;
    let taint_check = throughout(seconds(8), || {
        ensure!(!lab.object(node)?.has_taint(OUT_OF_SERVICE_TAINT), "{} has {OUT_OF_SERVICE_TAINT}", node.name);
        Ok(())
    });
    lab.mend_network()?;
    check_all([taint_check, eventually(|| lab.check_back(node))])
}
