//! The return of a machine: restoring its Node and taking our taints off.

use std::sync::Arc;

use coroner_protocol::PodUid;

use crate::{Case, DEAD_TAINT, Incident, NodeProfile, Reason, Status, Step, Taint};

/// Plans the return of a living node. `None` once it is complete, and the incident closed.
pub(crate) fn plan(case: &Case<'_>, status: &mut Status, steps: &mut Vec<Step>) -> Option<Reason> {
    if let Some(incident) = &status.incident {
        steps.extend(interrupted_releases(case, incident));
        if let Some(step) = incident.saved_node.as_deref().and_then(|saved| restoration(case, saved)) {
            steps.push(step);
            return Some(Reason::Restoring);
        }
        if let Some(reason) = obstacle(case, status, incident) {
            // Saved only until it has been applied, or it would undo an operator's later changes.
            let restored = case.node.is_some_and(|node| Some(&node.profile.uid) != incident.evidence.node_uid.as_ref());
            status.incident.iter_mut().filter(|_| restored).for_each(|incident| incident.saved_node = None);
            return Some(reason);
        }
    }
    // With or without an incident: a deposed leader's taint can land late.
    if let Some(node) = case.node.filter(|node| node.profile.has_our_taints()) {
        let mut profile = NodeProfile::clone(&node.profile);
        profile.taints.retain(|taint| !taint.is_ours());
        steps.push(Step::Amend(profile.into()));
        return status.incident.as_ref().map(|_| Reason::Restoring);
    }
    status.close_incident(case.timestamp);
    None
}

fn interrupted_releases(case: &Case<'_>, incident: &Incident) -> impl Iterator<Item = Step> {
    let condemned = incident.released.iter().filter(|released| released.proof.condemns());
    condemned
        .filter(|released| case.pods.iter().any(|pod| pod.id == released.id && !pod.terminating))
        .map(|released| Step::Finish(released.id.clone()))
}

fn restoration(case: &Case<'_>, saved: &NodeProfile) -> Option<Step> {
    if let Some(node) = case.node {
        let profile = restored(&node.profile, saved).filter(|profile| *profile != *node.profile)?;
        return Some(Step::Amend(profile.into()));
    }
    // After a reboot the kubelet registers by itself.
    (case.heartbeat()?.pulse.boot == saved.boot).then(|| {
        let mut profile = saved.clone();
        profile.taints.retain(|taint| taint.is_ours() || is_operators(taint));
        if !profile.has_taint(DEAD_TAINT) {
            profile.taints.push(Taint::ours(DEAD_TAINT));
        }
        Step::Recreate(Arc::new(profile))
    })
}

/// `current` with what it lacks of `saved`, if it is a new Node for the same machine.
pub(crate) fn restored(current: &NodeProfile, saved: &NodeProfile) -> Option<NodeProfile> {
    if current.uid == saved.uid || current.system_uuid != saved.system_uuid || saved.system_uuid.is_empty() {
        return None;
    }
    let mut profile = current.clone();
    profile.labels = saved.labels.clone().into_iter().chain(profile.labels).collect();
    profile.annotations = saved.annotations.clone().into_iter().chain(profile.annotations).collect();
    let is_missing = |taint: &&Taint| !current.taints.iter().any(|it| it.key == taint.key && it.effect == taint.effect);
    profile.taints.extend(saved.taints.iter().filter(|taint| is_operators(taint)).filter(is_missing).cloned());
    profile.cordoned |= saved.cordoned;
    Some(profile)
}

/// Kubernetes' own taints describe a condition that is over.
fn is_operators(taint: &Taint) -> bool {
    let is_automatic =
        ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"].iter().any(|it| taint.key.starts_with(it));
    !is_automatic && !taint.is_ours()
}

fn obstacle(case: &Case<'_>, status: &Status, incident: &Incident) -> Option<Reason> {
    if case.signals.attempts.off_in_flight {
        return Some(Reason::PowerOffInFlight);
    }
    let has_lost_pods = !incident.released.is_empty() || !incident.deleted.is_empty();
    if !has_lost_pods && incident.tainted_boot.is_none() && incident.saved_node.is_none() {
        return None;
    }
    let boot = case.heartbeat().map(|heartbeat| &heartbeat.pulse.boot).or(case.kubelet_boot());
    let has_renewed = case.renewal_token().is_some_and(|now| Some(now) != incident.evidence.kubelet_renewal.as_ref());
    if case.kubelet_boot().is_none() || !has_renewed {
        Some(Reason::KubeletNotBack)
    } else if incident.tainted_boot.is_some() && incident.tainted_boot.as_ref() == boot {
        Some(Reason::RebootNeeded)
    } else {
        let has_rebooted = incident.evidence.boot.is_some() && incident.evidence.boot.as_ref() != boot;
        // With no agent there is no inventory, and the kubelet's return has to do.
        let is_clear = has_rebooted || status.charter.is_none() || inventory_is_clear(case, status, incident);
        (!is_clear || interrupted_releases(case, incident).next().is_some()).then_some(Reason::ReleasedPodsRemain)
    }
}

fn inventory_is_clear(case: &Case<'_>, status: &Status, incident: &Incident) -> bool {
    let Some((heartbeat, charter)) = case.heartbeat().zip(status.charter.as_ref()) else { return false };
    let Some(inventory) = &heartbeat.report.inventory else { return false };
    // The release of a replaceable pod is simply dropped if life interrupts it.
    let is_reprieved = |uid: &PodUid| case.pods.iter().any(|pod| pod.id.uid == *uid && !pod.terminating);
    heartbeat.pulse.epoch == charter.terms.epoch
        && incident.deleted.is_disjoint(inventory)
        && incident.released.iter().all(|pod| !inventory.contains(&pod.id.uid) || is_reprieved(&pod.id.uid))
}
