//! Everything that one decision about one node is made from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use coroner_protocol::{BootId, Coverage, Heartbeat, Moment, NodeName, Report, Testimony};

use crate::{
    Attachment, Charter, Crowd, Mode, NodeFacts, Peers, PodFacts, Renewal, Settings, Signals, Spec, Status,
    decision::{INQUEST_TIME, list_unnotified_agents},
    readiness,
};

/// How many nodes are asked to probe, where the witnesses are fewer.
const PROBERS: usize = 3;
/// Evidence older than this supports no step.
pub const EVIDENCE_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    /// The caller must be the leader at this moment, which must follow all of `signals`.
    pub now: Moment,
    /// The wall-clock time, to be written down and never compared.
    pub timestamp: &'a str,
    pub settings: &'a Settings,
    pub paused: bool,
    pub name: &'a NodeName,
    pub spec: &'a Spec,
    pub status: &'a Status,
    pub node: Option<&'a NodeFacts>,
    pub pods: &'a [PodFacts],
    /// They outlive a Node that someone else deletes.
    pub attachments: &'a [Attachment],
    /// From [`Observer::listening_since`](crate::Observer::listening_since).
    pub listening_since: Moment,
    /// With `inquest` already absorbed.
    pub signals: &'a Signals,
    pub crowd: Crowd,
    pub peers: &'a Peers,
    pub inquest: Option<&'a Inquest>,
}

/// Evidence gathered on purpose, all of it after the record was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inquest {
    /// When the inquiries were sent.
    pub asked: Moment,
    /// Those who did not answer are absent.
    pub depositions: BTreeMap<NodeName, Deposition>,
    /// When the live read of the kubelet's Lease began.
    pub read: Moment,
    /// `None` when there is no Lease.
    pub renewal: Option<Renewal>,
    /// The pods are as the watch has them, which supports no verdict. See [`Case::needs_live_pods`].
    pub skipped_pods: bool,
    /// [`Case::get_fenced_report`], as it was before the pods were listed.
    pub fenced_report: Option<Arc<Report>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Deposition {
    pub testimony: Testimony,
    pub received: Moment,
}

impl Case<'_> {
    /// Whom an inquest must ask. Nobody, while the leader hears the agent itself.
    pub fn informants(&self) -> BTreeSet<NodeName> {
        if self.heartbeat().is_some() {
            return BTreeSet::new();
        }
        let terms = self.status.charter.iter().flat_map(|charter| charter.possible_terms());
        let witnesses = terms.flat_map(|terms| &terms.witnesses.0);
        witnesses.chain(self.peers.around(self.name).take(PROBERS)).cloned().collect()
    }

    /// Whether an inquest that begins now must list the node's pods. An API server may read every pod to answer, and
    /// thousands of nodes can go unheard at once, so it need not unless the outcome could depend on them.
    pub fn needs_live_pods(&self) -> bool {
        let has_released = self.status.incident.as_ref().is_some_and(|incident| !incident.released.is_empty());
        // Every kubelet is nearly overdue before each renewal. That means something only if it stopped with its agent.
        let stopped_together = self.signals.renewed_by <= self.unanswered_since() + 2 * self.settings.heartbeat;
        let lead = if stopped_together { 2 * INQUEST_TIME } else { Duration::ZERO };
        let is_overdue = self.signals.renewal_missed_at() <= self.now + lead;
        let is_verdict_near = is_overdue && self.brake().is_none();
        // The watch will do for a first notification. If it does not show that, it may be behind.
        let is_known_unheard = !self.status.is_heard() && self.status.open_incident().is_none();
        let awaits_orders = is_known_unheard && list_unnotified_agents(self, self.status).next().is_some();
        let is_returning = self.get_fenced_report().is_some() || readiness::plan_restoration(self).is_some();
        has_released
            || is_returning
            || self.is_outside()
            || (self.heartbeat().is_none() && (is_verdict_near || awaits_orders))
    }

    /// Whether an inquest may wait its turn. The first may not: it finds out whether the machine outlived its agent.
    pub fn is_routine(&self) -> bool {
        !self.status.is_heard() && !self.needs_live_pods()
    }

    /// The machine has left the cluster, or our part of it.
    pub(crate) fn is_outside(&self) -> bool {
        self.node.is_none_or(|node| !self.settings.selects(&node.profile.labels))
    }

    /// Whether a step that was decided on `inquest` may still be taken. Ask before each one.
    pub fn still_warrants(&self, inquest: &Inquest) -> bool {
        self.is_silent_since(inquest.asked)
            && self.now.since(inquest.asked) < EVIDENCE_LIFETIME
            && self.brake().is_none()
    }

    /// Whether an operator has said that nothing is to be done to this node.
    pub fn is_off_limits(&self) -> bool {
        self.manual_brake().is_some() || self.mode() == Mode::Observe
    }

    /// This leader has listened without a break since `moment`, and has had no sign of life.
    pub(crate) fn is_silent_since(&self, moment: Moment) -> bool {
        self.listening_since <= moment && self.signals.last_life().max(Some(self.signals.renewed_by)) < Some(moment)
    }

    pub(crate) fn mode(&self) -> Mode {
        self.settings.mode_of(self.node.map(|node| &*node.profile), self.status)
    }

    /// The latest heartbeat, if it came within a lease.
    pub(crate) fn heartbeat(&self) -> Option<&Heartbeat> {
        let (at, heartbeat) = self.signals.heard.as_ref()?;
        (self.now.since(*at) < self.lease()).then_some(heartbeat)
    }

    /// What the agent last said of its volumes, to us or else to a witness.
    pub(crate) fn latest_coverage(&self) -> Option<&Coverage> {
        let depositions = self.inquest.iter().flat_map(|inquest| inquest.depositions.values());
        let hearing = depositions.filter_map(|it| it.testimony.hearing.as_ref()).min_by_key(|hearing| hearing.ago);
        self.signals.heard().map(|(_, heartbeat)| &heartbeat.report.coverage).or(hearing.map(|it| &it.coverage))
    }

    pub(crate) fn lease(&self) -> Duration {
        self.status.charter.as_ref().map_or(self.settings.lease, Charter::longest_lease)
    }

    /// Since when no leader has promised the agent anything.
    pub(crate) fn unanswered_since(&self) -> Moment {
        self.signals.heard.as_ref().map_or(self.signals.first_seen, |(at, _)| *at).max(self.listening_since)
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.status.open_incident().is_some_and(|incident| self.spec.confirmed_dead == Some(incident.id))
    }

    pub(crate) fn never_had_agent(&self) -> bool {
        self.status.charter.is_none() && self.signals.agent_heard().is_none()
    }

    /// The boot that the kubelet last reported.
    pub(crate) fn kubelet_boot(&self) -> Option<&BootId> {
        self.node.map(|node| &node.profile.boot).filter(|boot| !boot.as_str().is_empty())
    }

    pub(crate) fn renewal_token(&self) -> Option<&String> {
        self.signals.renewal.as_ref().map(|renewal| &renewal.token)
    }
}
