//! Clearing a dead node: taint it, release its pods, free its volumes, delete it.

use crate::{
    Case, DEAD_TAINT, Delay, Incident, Inquest, Lapse, Mode, NodeFacts, Phase, Prospect, Reason, RehearsedPod, Stage,
    Status, Step, detachment, lapse, power, readiness, release, verdict,
};

pub(crate) fn plan(case: &Case<'_>, inquest: &Inquest, status: &mut Status, steps: &mut Vec<Step>) -> (Phase, Reason) {
    let incident = status.incident.as_mut().expect("a silent node has an incident");
    if incident.dead_at.is_none() {
        incident.dead_at = Some(case.timestamp.into());
        incident.evidence.probed_by = verdict::silent_probes(inquest);
    }
    incident.confirmed = case.is_confirmed();
    let lapse = lapse::prove(case, inquest, status.charter.as_ref(), incident.lapse.take());
    incident.lapse = lapse.clone().ok();
    if case.mode() == Mode::Observe {
        // Kubernetes evicts them later, and the record should say what the verdict would have done.
        if let Some(node) = case.node.filter(|_| incident.rehearsal.is_empty()) {
            incident.rehearsal = rehearse(case, node);
        }
        return (if case.node.is_some() { Phase::Dead } else { Phase::Removed }, Reason::Observing);
    }

    power::absorb(case, incident);
    let (phase, reason) = clear(case, &lapse, incident, steps);
    power::direct(case, incident, &reason, steps);
    (phase, reason)
}

fn clear(
    case: &Case<'_>,
    lapse: &Result<Lapse, Reason>,
    incident: &mut Incident,
    steps: &mut Vec<Step>,
) -> (Phase, Reason) {
    if case.node.is_some_and(|node| !node.profile.has_taint(DEAD_TAINT)) {
        steps.push(Step::Taint);
    }
    release::plan_releases(case, lapse, incident, steps);
    let volumes = case.node.and_then(|node| detachment::plan_detachments(case, node, incident, steps));
    steps.extend(readiness::plan_withdrawal(case, incident));
    let count = incident.held.len();
    if count > 0 {
        return (Phase::Dead, Reason::PodsHeld { count });
    }
    let is_releasing = steps.iter().any(|step| matches!(step, Step::Release(_)));
    match (case.node, volumes) {
        _ if is_releasing => (Phase::Dead, Reason::Releasing),
        (_, Some(reason)) => (Phase::Dead, reason),
        _ if power::awaits_power_on(case, incident) => (Phase::Dead, Reason::PoweringOn),
        (Some(node), None) => (Phase::Dead, remove_node(case, node, incident, steps)),
        (None, None) => (Phase::Removed, Reason::NodeRemoved),
    }
}

/// What the node's pods would have got.
fn rehearse(case: &Case<'_>, node: &NodeFacts) -> Vec<RehearsedPod> {
    let Case { settings, paused, name, status, attachments, signals, .. } = *case;
    let prospect = Prospect { settings, paused, name, status, node, attachments, signals };
    let running = prospect.forecast_pods(case.pods).filter(|(pod, _)| pod.stage != Stage::Finished);
    running.map(|(pod, outcome)| RehearsedPod { id: pod.id.clone(), outcome }).collect()
}

fn remove_node(case: &Case<'_>, node: &NodeFacts, incident: &mut Incident, steps: &mut Vec<Step>) -> Reason {
    let settings = case.settings;
    let wait = if node.profile.cordoned { settings.delete_cordoned_node_after } else { settings.delete_node_after };
    if case.spec.retired != Some(incident.id) {
        if node.profile.is_control_plane() {
            return Reason::ControlPlane;
        }
        if let Some(volume) = &node.local_volume {
            return Reason::LocalVolume { volume: volume.clone() };
        }
        let dead_for =
            case.signals.verdict_seen.filter(|_| case.status.phase.has_verdict()).map(|at| case.now.since(at));
        if !matches!(wait, Delay::After(wait) if dead_for >= Some(wait)) {
            return Reason::RemovalPending { wait };
        }
    }
    // A Node that came back bare and died before it was restored must not replace what was saved of it.
    let saved = incident.saved_node.as_ref().and_then(|saved| crate::homecoming::restored(&node.profile, saved));
    incident.saved_node = Some(saved.map_or_else(|| node.profile.clone(), Into::into));
    steps.push(Step::DeleteNode);
    Reason::RemovalPending { wait }
}
