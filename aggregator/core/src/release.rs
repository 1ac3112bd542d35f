//! Which of a dead node's pods are released now, on what proof, and why the others are held.

use std::time::Duration;

use crate::{
    Case, Class, Delay, HeldPod, Incident, Lapse, PodFacts, PodKind, Proof, Reason, ReleasedPod, Stage, Step, Volume,
    detachment, power, proof,
};

/// Workloads go first, then the node's own services, then the agent. Each group waits while an earlier one is held.
pub(crate) fn plan_releases(
    case: &Case<'_>,
    lapse: &Result<Lapse, Reason>,
    incident: &mut Incident,
    steps: &mut Vec<Step>,
) {
    let earlier = incident.released.clone();
    let (mut workloads, mut services, mut agents) = (Vec::new(), Vec::new(), Vec::new());
    let mut has_held_workload = false;
    let build_held_pod =
        |pod: &PodFacts, reason: Reason| HeldPod { id: pod.id.clone(), why: reason.explain(case.name) };
    incident.held.clear();
    for pod in case.pods {
        // An unfinished release is judged afresh: the pod may have changed class, or run again after a reboot.
        let stored = earlier.iter().find(|released| released.id.uid == pod.id.uid);
        // But the agent may have been told to kill it, and that cannot be taken back.
        let condemnation = stored.map(|released| released.proof).filter(|proof| proof.condemns());
        match prove_stopped(case, pod, lapse, incident).map(|proof| condemnation.unwrap_or(proof)) {
            Err(reason) => {
                has_held_workload |= pod.is_unfinished_workload();
                incident.held.push(build_held_pod(pod, reason));
            }
            Ok(_) if stored.is_none() && waits_for_node(case, pod, &earlier) => {}
            Ok(proof) if pod.kind == PodKind::Agent => agents.push((pod, proof)),
            Ok(proof) if pod.kind.is_node_service() => services.push((pod, proof)),
            Ok(proof) => workloads.push((pod, proof)),
        }
    }
    if has_held_workload {
        let in_use = services.extract_if(.., |(pod, _)| pod.stage != Stage::Finished && !pod.terminating);
        incident.held.extend(in_use.map(|(pod, _)| build_held_pod(pod, Reason::WorkloadsRemain)));
    }
    // While anything is held, the agent's pod stays: it is how a frozen node that comes back is told to thaw.
    if !incident.held.is_empty() {
        agents.clear();
    }
    for batch in [workloads, services, agents].into_iter().filter(|batch| !batch.is_empty()) {
        steps.push(Step::Release(batch.into_iter().map(|(pod, proof)| commit(case, pod, proof, incident)).collect()));
    }
}

impl PodFacts {
    /// Returns true if the pod may need its node's own services.
    pub(crate) fn is_unfinished_workload(&self) -> bool {
        self.stage != Stage::Finished && !self.kind.is_node_service()
    }
}

fn prove_stopped(
    case: &Case<'_>,
    pod: &PodFacts,
    lapse: &Result<Lapse, Reason>,
    incident: &Incident,
) -> Result<Proof, Reason> {
    if pod.stage == Stage::Finished && !is_still_mounted(case, pod, lapse) {
        return Ok(Proof::Verdict);
    }
    let coverage = lapse.as_ref().ok().map(|lapse| &lapse.coverage).or(case.latest_coverage());
    // On a machine that is off a pod has nothing left to lose, so only a finite delay that it asks for applies.
    let delay = match incident.is_proven_off() {
        true => pod.get_requested_delay(case.settings).filter(|delay| delay.wait != Delay::Never),
        false => pod.get_covered_release_delay(case.settings, coverage),
    };
    if let Some(delay) = delay.filter(|delay| case.node.is_some() && Delay::After(silent_for(case)) < delay.wait) {
        return Err(delay.into());
    }
    if pod.class() == Class::Replaceable {
        return Ok(Proof::Verdict);
    }
    if case.is_confirmed() {
        return Ok(Proof::Confirmation);
    }
    prove_fenced(case, pod, lapse).or_else(|lack| power::prove(case, incident, lack))
}

/// That a pod has ended does not show that the kernel has written its last pages.
fn is_still_mounted(case: &Case<'_>, pod: &PodFacts, lapse: &Result<Lapse, Reason>) -> bool {
    let mut reports = lapse.iter().map(|lapse| &lapse.coverage).chain(case.latest_coverage()).peekable();
    if reports.peek().is_some() {
        return reports.any(|coverage| proof::has_mounted(pod, coverage, case.attachments));
    }
    // Nobody is left who heard the agent. A kubelet removes a terminating pod as soon as it has unmounted it.
    let is_in_doubt = pod.terminating || case.status.held().iter().any(|held| held.id == pod.id);
    is_in_doubt && proof::remote_volumes(pod, None, case.attachments).next().is_some()
}

fn prove_fenced(case: &Case<'_>, pod: &PodFacts, lapse: &Result<Lapse, Reason>) -> Result<Proof, Reason> {
    let lapse = lapse.as_ref().map_err(Clone::clone)?;
    let fence = proof::self_fence(pod, &lapse.coverage, case.attachments)?;
    match fence.proof {
        proof if lapse.lasted >= fence.after => Ok(proof),
        _ if proof::get_freeze_delay(pod, &lapse.coverage) == Some(fence.after) => {
            Err(Reason::AwaitingFreeze { wait: Delay::After(fence.after) })
        }
        Proof::Watchdog => Err(Reason::AwaitingWatchdog { wait: Delay::After(fence.after) }),
        _ => Err(Reason::AwaitingGate),
    }
}

fn silent_for(case: &Case<'_>) -> Duration {
    case.now.since(case.signals.last_life().unwrap_or(case.signals.first_seen))
}

/// Pods that there is no point in deleting while the Node exists: those that have finished, and those that would
/// only be made again.
fn waits_for_node(case: &Case<'_>, pod: &PodFacts, released: &[ReleasedPod]) -> bool {
    let replaces_released = |owner: &str| released.iter().any(|released| released.owner_uid.as_deref() == Some(owner));
    case.node.is_some()
        && match pod.stage {
            Stage::Finished => !pod.terminating || has_reader(case, pod),
            Stage::Pending => {
                pod.ignores_taint && pod.owner.as_ref().is_some_and(|owner| replaces_released(&owner.uid))
            }
            Stage::Started => false,
        }
}

/// A writer must outlast the readers of its volumes, so that [`volumes_freed_by`] can see it.
fn has_reader(case: &Case<'_>, writer: &PodFacts) -> bool {
    let others = case.pods.iter().filter(|pod| pod.stage != Stage::Finished).flat_map(|pod| &pod.volumes);
    others.filter(|it| !it.writable).any(|read| writer.volumes.iter().any(|it| it.writable && it.name == read.name))
}

/// Writes down a release, which must be stored before it begins.
fn commit(case: &Case<'_>, pod: &PodFacts, proof: Proof, incident: &mut Incident) -> ReleasedPod {
    let stored = incident.released.iter().position(|stored| stored.id.uid == pod.id.uid);
    // A finished pod that needed no proof proves nothing of its volumes.
    let gives_up_volumes = pod.stage != Stage::Finished || (stored.is_none() && proof.condemns());
    let volumes = match stored {
        _ if gives_up_volumes => volumes_freed_by(case, pod),
        Some(index) => incident.released[index].volumes.clone(),
        None => Vec::new(),
    };
    let owner_uid = pod.owner.as_ref().map(|owner| owner.uid.clone());
    let released = ReleasedPod { id: pod.id.clone(), proof, owner_uid, volumes };
    match stored {
        Some(index) => incident.released[index].clone_from(&released),
        None => incident.released.push(released.clone()),
    }
    let coverage = incident.lapse.as_ref().map(|lapse| &lapse.coverage);
    // A replaceable pod shares its filesystem with its replacement, so what the kernel holds for that stays valid.
    let goes_stale = |volume: &Volume| proof.condemns() || !volume.shared;
    if gives_up_volumes && proof::remote_volumes(pod, coverage, case.attachments).any(goes_stale) {
        detachment::require_reboot(case, incident);
    }
    released
}

/// A reader's proof says nothing of what another pod wrote.
fn volumes_freed_by(case: &Case<'_>, pod: &PodFacts) -> Vec<String> {
    let is_written = |name| case.pods.iter().flat_map(|pod| &pod.volumes).any(|it| it.writable && it.name == name);
    let freed = pod.volumes.iter().filter(|volume| volume.writable || !is_written(volume.name.as_str()));
    freed.filter(|volume| !volume.location.is_host_path()).map(|volume| volume.name.clone()).collect()
}
