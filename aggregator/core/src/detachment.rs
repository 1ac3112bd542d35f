//! Freeing a dead node's volumes for other nodes.
//!
//! Kubernetes detaches a volume once no pod on the node wants it and the Node no longer lists it as in use. Removing
//! one entry from that list frees one volume. The out-of-service taint frees them all, and storage operators fence
//! the node on it, so it comes last.

use coroner_protocol::Cover;

use crate::{Attachment, Case, Incident, Lapse, NodeFacts, OUT_OF_SERVICE_TAINT, Reason, Step, power};

/// Returns why the node still has volumes, if it has any.
pub(crate) fn plan_detachments(
    case: &Case<'_>,
    node: &NodeFacts,
    incident: &mut Incident,
    steps: &mut Vec<Step>,
) -> Option<Reason> {
    let attached = Reason::VolumeAttached { volume: case.attachments.first()?.volume.clone() };
    if node.profile.has_taint(OUT_OF_SERVICE_TAINT) {
        return Some(attached);
    }
    let (detachable, blocked): (Vec<_>, Vec<_>) =
        case.attachments.iter().filter(|attachment| attachment.in_use).partition(|it| may_detach(case, incident, it));
    let needs_taint = |attachment: &Attachment| attachment.is_single_writer || attachment.unique_name.is_none();
    let freed = if incident.held.is_empty() && blocked.is_empty() && case.attachments.iter().any(needs_taint) {
        steps.push(Step::FreeVolumes);
        detachable
    } else {
        let named: Vec<_> = detachable.into_iter().filter(|attachment| attachment.unique_name.is_some()).collect();
        if !named.is_empty() {
            steps.push(Step::DetachVolumes(named.iter().filter_map(|it| it.unique_name.clone()).collect()));
        }
        named
    };
    if freed.iter().any(|attachment| attachment.is_single_writer) {
        require_reboot(case, incident);
    }
    let lack = blocked.first().map(|attachment| Reason::VolumeInUse { volume: attachment.volume.clone() });
    lack.and_then(|lack| power::prove(case, incident, lack).err()).or(Some(attached))
}

/// The node stays tainted until this boot is over, and resets itself if it has a gate.
pub(crate) fn require_reboot(case: &Case<'_>, incident: &mut Incident) {
    let agent_boot = case.status.charter.as_ref().map(|charter| &charter.terms.boot);
    incident.tainted_boot = incident.evidence.boot.as_ref().or(agent_boot).cloned();
}

fn may_detach(case: &Case<'_>, incident: &Incident, Attachment { volume, .. }: &Attachment) -> bool {
    let mut users = case.pods.iter().filter(|pod| pod.volumes.iter().any(|used| used.name == *volume));
    let has_held_user = users.any(|pod| incident.held.iter().any(|held| held.id == pod.id));
    let is_released = incident.released.iter().any(|pod| pod.volumes.contains(volume));
    !has_held_user && (incident.is_proven_off() || is_released || incident.lapse.iter().any(|it| is_fenced(volume, it)))
}

/// Returns true if a gate or a watchdog has stopped the writes to `volume`.
fn is_fenced(volume: &str, Lapse { coverage, lasted, .. }: &Lapse) -> bool {
    let has_settled = |cover: &Cover| cover.settles_within().is_some_and(|time| time <= *lasted);
    let mounts = coverage.volumes.iter().filter(|(pod, _)| coverage.get_freeze_delay(pod).is_some());
    mounts.filter_map(|(_, volumes)| volumes.get(volume)).any(|cover| *cover != Cover::Local && has_settled(cover))
}
