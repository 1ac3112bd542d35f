//! Which pods are exclusive, and what happens to a frozen pod that another client deletes.

use anyhow::{Context, Result};
use serde_json::json;

use super::never_twice::check_return;
use super::{UNTIL_CLASSES_ARE_KNOWN, check_all, check_writers_run_for, scenarios};
use crate::cluster::{Fault, Spec};
use crate::lab::{Kind, Lab, Phase, Workload, path_of};
use crate::wait::{eventually, seconds, throughout};

scenarios![
    a_frozen_pod_that_is_force_deleted_is_killed_and_never_thawed,
    a_recreate_deployment_and_a_job_fail_over_with_one_writer,
];

fn a_recreate_deployment_and_a_job_fail_over_with_one_writer() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.nodeBoundReleaseAfter=20s"])?;
    let node = lab.plain_node()?;
    let writers = lab.start([
        Kind::Deployment.on(node).with_owner_field("strategy", json!({"type": "Recreate"})),
        Kind::Job.on(node).without_failure_policy().with_owner_field("backoffLimit", json!(6)),
    ])?;
    // A new pod of any class is frozen, which would hide a wrong class.
    check_writers_run_for(2 * UNTIL_CLASSES_ARE_KNOWN, &writers)?;

    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| writers.iter().try_for_each(|writer| writer.check_released().and(writer.check_replaced())))?;
    throughout(seconds(3), || check_all(writers.iter().map(Workload::check_never_twice)))?;
    check_return(&lab, &writers)
}

fn a_frozen_pod_that_is_force_deleted_is_killed_and_never_thawed() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    let set_unschedulable = |value: bool| lab.api.patch(&path_of(node), &json!({"spec": {"unschedulable": value}}));

    for (phase, reason) in [(Phase::Dead, "PodsHeld"), (Phase::Suspect, "AwaitingKubelet")] {
        let plan = || Kind::StatefulSet.on(node).annotated("coroner.dev/release-after", "10m");
        let [deleted, kept] = lab.start([plan(), plan()])?;
        // Before a verdict, no taint keeps the replacement off the node.
        set_unschedulable(true)?;
        lab.break_network(&[Fault::Unplugged(node)])?;
        if phase == Phase::Suspect {
            lab.prevent_verdict(node)?;
        }
        eventually(|| deleted.freezer()?.context("the pod is not frozen").and(lab.check_phase(node, phase, reason)))?;
        lab.api.delete(&format!("{}?gracePeriodSeconds=0", deleted.pod.path()))?;
        eventually(|| deleted.check_replaced())?;

        lab.mend_network()?;
        set_unschedulable(false)?;
        eventually(|| deleted.check_processes_gone().and(kept.check_writing()).and(lab.check_back(node)))?;
        deleted.check_never_twice().with_context(|| format!("the pod was deleted in phase {phase:?}"))?;
        kept.check_untouched()?;
    }
    Ok(())
}
