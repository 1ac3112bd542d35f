//! The order in which a dead node's pods and attachments are released when some of its pods are delayed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{FAILOVER, check_released_within, scenarios};
use crate::cluster::{Fault, Spec};
use crate::host::command::Run;
use crate::kube::Pod;
use crate::lab::{Kind, Lab, OUT_OF_SERVICE_TAINT, Volume, Workload};
use crate::wait::{eventually, seconds, throughout, wait_with_invariant, within};

scenarios![
    node_bound_pods_are_released_after_their_delay_and_daemon_set_pods_after_them,
    attachments_are_freed_individually_while_a_pod_is_held,
];

const NODE_BOUND_DELAY: Duration = seconds(40);
/// The delay counts from the last heartbeat, which precedes the cut.
const DELAY_MARGIN: Duration = seconds(5);

fn node_bound_pods_are_released_after_their_delay_and_daemon_set_pods_after_them() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[&format!("config.nodeBoundReleaseAfter={NODE_BOUND_DELAY:?}")])?;
    let node = lab.plain_node()?;
    let requirement = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]});
    let selector = json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}});
    let node_bound = lab.start([
        Kind::Pod.on(node),
        Kind::StatefulSet.on(node).with("affinity", affinity),
        Kind::Deployment.on(node).with("nodeName", json!(node.name)),
    ])?;
    let [daemon_set, movable] = lab.start([Kind::DaemonSet.on(node), Kind::Deployment.on(node)])?;
    let static_pod = lab.start_static_pod(node)?;
    let system_pods = [&daemon_set.pod, &static_pod, &lab.get_agent_pod(node)?];
    let exists = |pod: &Pod| {
        let current: Option<Pod> = lab.api.find(&pod.path())?;
        anyhow::Ok(current.is_some_and(|current| current.metadata.uid == pod.metadata.uid))
    };
    // The system pods are read first, so a release between the two reads cannot appear out of order.
    let check_order = || {
        for pod in system_pods {
            let is_in_order = exists(pod)? || node_bound.iter().all(|workload| workload.check_untouched().is_err());
            ensure!(is_in_order, "{} was released before the node-bound pods", pod.metadata.name);
        }
        Ok(())
    };

    let cut_at = Instant::now();
    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| movable.check_released())?;
    within(seconds(10), || {
        lab.check_pod_held(node, &daemon_set.pod, "WorkloadsRemain")?;
        lab.check_pod_held(node, &static_pod, "WorkloadsRemain").map(drop)
    })?;
    throughout((NODE_BOUND_DELAY - DELAY_MARGIN).saturating_sub(cut_at.elapsed()), || {
        node_bound.iter().try_for_each(Workload::check_untouched).and(check_order())
    })?;

    wait_with_invariant(check_order, || node_bound.iter().try_for_each(Workload::check_released))?;
    let released_after = cut_at.elapsed();
    println!("    the node-bound pods were released after {released_after:.1?}");
    ensure!(
        released_after <= NODE_BOUND_DELAY + FAILOVER,
        "the delay of {NODE_BOUND_DELAY:?} took {released_after:.1?}"
    );
    let [bare, ..] = &node_bound;
    ensure!(bare.freezer()?.is_some(), "{} was released without being frozen", bare.name);
    within(FAILOVER, || {
        system_pods.iter().try_for_each(|pod| {
            ensure!(!exists(pod)?, "{} remains after the last workload pod", pod.metadata.name);
            Ok(())
        })
    })
}

fn attachments_are_freed_individually_while_a_pod_is_held() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let node = lab.plain_node()?;
    // No driver mounts these volumes, so nothing can gate them; a replaceable pod needs no gate.
    let replaceable = |kind: Kind| kind.on(node).annotated("coroner.dev/class", "replaceable");
    let movable_volume = Volume::create_network(&lab, "movable", "ReadWriteOnce")?;
    let bare_volume = Volume::create_network(&lab, "bare", "ReadWriteOnce")?;
    let movable = [movable_volume.mount(replaceable(Kind::StatefulSet))?];
    let bare = bare_volume.mount(replaceable(Kind::Pod))?;
    let [annotated] = lab.start([Kind::Deployment.on(node).annotated("coroner.dev/release-after", "1h")])?;
    let check_not_out_of_service = || {
        ensure!(
            !lab.object(node)?.has_taint(OUT_OF_SERVICE_TAINT),
            "{} is out of service while a pod is held",
            node.name
        );
        annotated.check_untouched()
    };

    let power_off_at = Instant::now();
    node.power_off()?;
    check_released_within(FAILOVER, power_off_at, &movable)?;
    within(seconds(30), || movable_volume.check_detached(node))?;
    println!("    the released pod's volume was detached after {:.1?}", power_off_at.elapsed());
    throughout(seconds(5), || {
        lab.check_delayed(&bare, "NoOwner")?;
        ensure!(bare_volume.attachment(node)?.is_some(), "the held pod's volume was detached");
        check_not_out_of_service()
    })?;

    // The confirmation ends the node-bound delay, and not the annotation's.
    lab.confirm_dead(node).run()?;
    wait_with_invariant(check_not_out_of_service, || bare.check_released().and(bare_volume.check_detached(node)))?;
    lab.check_delayed(&annotated, "Annotation")
}
