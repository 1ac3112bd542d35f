//! Any aggregator resumes any incident.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::json;

use super::scenarios;
use crate::cluster::Spec;
use crate::lab::{DEAD_TAINT, Kind, Lab, OUT_OF_SERVICE_TAINT, Phase, Veto, Volume, path_of};
use crate::wait::{eventually, seconds, throughout};

scenarios![killing_the_leader_between_any_two_clearing_steps_loses_nothing];

const OPERATORS_TAINT: &str = "lab.test/reserved";

/// A step, as the request that takes it and the sign that it was taken.
struct Step<'a> {
    veto: Veto,
    is_taken: &'a dyn Fn() -> Result<bool>,
}

fn adding_taint(name: &'static str, key: &str) -> Veto {
    let on = |object| format!("has({object}.spec.taints) && {object}.spec.taints.exists(it, it.key == '{key}')");
    Veto::on(name, "UPDATE", "nodes").when(format!("{} && !({})", on("object"), on("oldObject")))
}

impl Step<'_> {
    /// Kills the leader while it is refused this step, then lets the next one take it.
    fn hand_over(&self, lab: &Lab) -> Result<()> {
        let name = self.veto.name();
        let check_waiting = || {
            ensure!(!(self.is_taken)()?, "the step {name} was taken in spite of its veto");
            Ok(())
        };
        eventually(|| lab.check_replicas())?;
        throughout(seconds(2), check_waiting)?;
        let leader = lab.leader()?;
        lab.host_of(&leader)?.signal("coroner", Signal::SIGKILL)?;
        // A new pod starts at once, where a restarted container would wait longer each time.
        lab.api.delete(&leader.path())?;
        check_waiting()?;

        self.veto.lift(lab)?;
        eventually(|| (self.is_taken)()?.then_some(()).with_context(|| format!("no new leader took the step {name}")))
    }
}

fn killing_the_leader_between_any_two_clearing_steps_loses_nothing() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.deleteNodeAfter=1s", "config.nodeBoundReleaseAfter=0s"])?;
    let node = lab.plain_node()?;
    // Bare pods, so that no controller takes a step for Coroner.
    let [exclusive] = lab.start([Kind::Pod.on(node)])?;
    Volume::network(&lab)?.mount(Kind::Pod.on(node).annotated("coroner.dev/class", "replaceable"))?;
    // It keeps new aggregators off the dead node, and must be there again in the end.
    lab.api.patch(&path_of(node), &json!({"spec": {"taints": [{"key": OPERATORS_TAINT, "effect": "NoSchedule"}]}}))?;

    let deleting = |name| Veto::on(name, "DELETE", "pods");
    let pod = || exclusive.current_pod();
    let clearing = [
        Step { veto: adding_taint("taint", DEAD_TAINT), is_taken: &|| Ok(lab.object(node)?.has_taint(DEAD_TAINT)) },
        Step {
            veto: deleting("delete-gracefully").when("oldObject.status.phase != 'Failed'"),
            is_taken: &|| Ok(pod()?.is_none_or(|pod| pod.metadata.deletion_timestamp.is_some())),
        },
        Step {
            veto: Veto::on("fail", "UPDATE", "pods/status"),
            is_taken: &|| Ok(pod()?.is_none_or(|pod| pod.status.phase == "Failed")),
        },
        Step {
            veto: deleting("delete-by-force").when("oldObject.status.phase == 'Failed'"),
            is_taken: &|| Ok(pod()?.is_none()),
        },
        Step {
            veto: adding_taint("free-volumes", OUT_OF_SERVICE_TAINT),
            is_taken: &|| Ok(lab.object(node)?.has_taint(OUT_OF_SERVICE_TAINT)),
        },
        Step { veto: Veto::on("delete-node", "DELETE", "nodes"), is_taken: &|| Ok(lab.check_removed(node).is_ok()) },
    ];
    let restoring = Step {
        veto: adding_taint("restore", OPERATORS_TAINT),
        is_taken: &|| Ok(lab.object(node)?.has_taint(OPERATORS_TAINT)),
    };
    clearing.iter().chain([&restoring]).try_for_each(|step| step.veto.impose(&lab))?;

    node.power_off()?;
    eventually(|| (lab.record(node)?.phase == Phase::Dead).then_some(()).context("there is no verdict"))?;
    clearing.iter().try_for_each(|step| step.hand_over(&lab))?;

    node.power_on()?;
    eventually(|| lab.check_phase(node, Phase::Returning, "Restoring"))?;
    restoring.hand_over(&lab)?;
    eventually(|| lab.check_armed(node))?;
    let object = lab.object(node)?;
    ensure!(!object.has_taint(DEAD_TAINT) && !object.has_taint(OUT_OF_SERVICE_TAINT), "our taints stayed");
    Ok(())
}
