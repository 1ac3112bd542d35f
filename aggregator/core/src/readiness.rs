//! Taking the pods that stay on a dead node out of their Services, and putting them back when it returns.

use crate::{Case, Class, Incident, PodFacts, PodId, PodKind, Readiness, Reason, Step, proof};

pub(crate) fn plan_withdrawal(case: &Case<'_>, incident: &Incident) -> Option<Step> {
    let should_withdraw = |pod: &&PodFacts| {
        let held = incident.held.iter().find(|held| held.id == pod.id);
        pod.readiness == Readiness::Ready && held.is_some_and(|held| may_withdraw(pod, &held.why.reason, incident))
    };
    collect_ids(case.pods.iter().filter(should_withdraw)).map(Step::MarkNotReady)
}

/// The kubelet would do the same, but only at its next status sync. After a reboot only the kubelet can tell.
pub(crate) fn plan_restoration(case: &Case<'_>) -> Option<Step> {
    let incident = case.status.incident.as_ref()?;
    let boot = &case.heartbeat()?.pulse.boot;
    let is_running = |pod: &PodFacts| {
        incident.evidence.boot.as_ref() == Some(boot) && !pod.terminating && !incident.is_released(&pod.id.uid)
    };
    let withdrawn = case.pods.iter().filter(|pod| pod.readiness == Readiness::Withdrawn && is_running(pod));
    collect_ids(withdrawn).map(Step::MarkReady)
}

fn may_withdraw(pod: &PodFacts, reason: &Reason, incident: &Incident) -> bool {
    match reason {
        // The pod asked to be left alone.
        Reason::ReleaseDelayed { cause: Some(cause), .. } if !cause.is_node_bound() => false,
        // Its operator may promote another replica when it sees the change.
        _ if pod.kind == PodKind::Other && pod.class() == Class::Exclusive => incident
            .lapse
            .iter()
            .any(|lapse| proof::get_freeze_delay(pod, &lapse.coverage).is_some_and(|delay| delay <= lapse.lasted)),
        _ => true,
    }
}

fn collect_ids<'a>(pods: impl Iterator<Item = &'a PodFacts>) -> Option<Vec<PodId>> {
    Some(pods.map(|pod| pod.id.clone()).collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
}
