//! Pods that someone else deleted while their node was fenced. Their replacements may be running, so no thaw may
//! let them run again.
//!
//! A pod counts as deleted if the agent reported it before a live list of the node's pods began, and that list lacks
//! it. Neither a lagging watch nor a new pod can then be mistaken for a deletion.

use std::{collections::BTreeSet, sync::Arc};

use coroner_protocol::{Cover, Coverage, Orders, PodUid, Posture, Report};

use crate::{Attachment, Case, Class, PodFacts, PodKind, Status, decision::start_incident};

impl Case<'_> {
    /// Returns the agent's latest report, if the leader hears it and it may have frozen a pod.
    pub fn get_fenced_report(&self) -> Option<&Arc<Report>> {
        let heartbeat = self.heartbeat().filter(|heartbeat| heartbeat.pulse.posture == Posture::Fenced)?;
        list_fenced_pods(&heartbeat.report).next().map(|_| &heartbeat.report)
    }

    fn has_live_pods(&self) -> bool {
        self.inquest.is_some_and(|inquest| !inquest.skipped_pods)
    }
}

/// Stores the deleted pods in the status that thaws the node. Returns `None` if a live list must come first.
pub(crate) fn record_deleted_pods(case: &Case<'_>, status: &mut Status) -> Option<()> {
    let Some(latest) = case.heartbeat().filter(|_| case.get_fenced_report().is_some()) else { return Some(()) };
    let report = case.inquest.filter(|_| case.has_live_pods())?.fenced_report.as_ref()?;
    let deleted = find_deleted_pods(case, list_fenced_pods(report));
    if deleted.is_empty() {
        return Some(());
    }
    if status.incident.is_none() {
        start_incident(case, status).ended = true;
    }
    let incident = status.incident.as_mut()?;
    if [report, &latest.report].iter().any(|it| may_have_lost_volume(&deleted, &it.coverage, case.attachments)) {
        incident.tainted_boot = Some(latest.pulse.boot.clone());
    }
    incident.deleted.extend(deleted);
    Some(())
}

/// Completes the orders for an agent that the leader does not hear, from the last that anyone heard of it. Returns
/// `None` if a live list must come first.
pub(crate) fn condemn_deleted_pods(case: &Case<'_>, mut orders: Orders) -> Option<Orders> {
    let Some(coverage) = case.latest_coverage() else { return Some(orders) };
    let deleted = find_deleted_pods(case, coverage.pinned.iter());
    // Thousands of agents can go unheard at once, so the watch is trusted for a node that has not been silent.
    let is_in_doubt = !deleted.is_empty() || case.status.incident.is_some();
    if is_in_doubt && case.inquest.is_some() && !case.has_live_pods() {
        return None;
    }
    if may_have_lost_volume(&deleted, coverage, case.attachments) {
        orders.abandoned = Some(orders.terms.boot.clone());
    }
    Some(Orders { deleted, ..orders })
}

fn list_fenced_pods(report: &Report) -> impl Iterator<Item = &PodUid> {
    let running = report.inventory.as_ref().unwrap_or(&report.coverage.pinned);
    running.iter().filter(|pod| report.coverage.get_freeze_delay(pod).is_some())
}

/// The pods that Coroner itself released are left out: their proof says whether they are killed.
fn find_deleted_pods<'a>(case: &Case<'_>, reported: impl Iterator<Item = &'a PodUid>) -> BTreeSet<PodUid> {
    let current: BTreeSet<_> = case.pods.iter().filter(|pod| !is_superseded(pod)).map(|pod| &pod.id.uid).collect();
    let is_released = |pod| case.status.incident.as_ref().is_some_and(|incident| incident.is_released(pod));
    reported.filter(|pod| !current.contains(pod) && !is_released(pod)).cloned().collect()
}

/// A ReplicaSet replaces a pod as soon as it is terminating, and so does a Job with no `podFailurePolicy`.
fn is_superseded(pod: &PodFacts) -> bool {
    use PodKind::{Job, RecreatedReplica, Replica};
    pod.terminating && pod.class() == Class::Exclusive && matches!(pod.kind, Replica | RecreatedReplica | Job)
}

/// Returns true if a replacement of one of `pods` may have written to a volume for which the kernel holds writes
/// behind the gate. No other node can mount a single-writer volume that is still attached here.
pub(crate) fn may_have_lost_volume(pods: &BTreeSet<PodUid>, coverage: &Coverage, attachments: &[Attachment]) -> bool {
    let is_attached = |volume| attachments.iter().any(|it| it.volume == volume && it.is_single_writer && it.in_use);
    let mut volumes = pods.iter().filter_map(|pod| coverage.volumes.get(pod)).flatten();
    volumes.any(|(volume, cover)| matches!(cover, Cover::Gate(_)) && !is_attached(volume.as_str()))
}
