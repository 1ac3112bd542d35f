//! From a case to the next status and the steps that follow from it.

use std::{sync::Arc, time::Duration};

use coroner_protocol::{BootId, Moment, Orders, Posture};

use crate::{
    Case, Evidence, Incident, NodeProfile, Phase, PodId, PodKind, PowerOrder, Reason, ReleasedPod, Status, arming,
    clearing, deleted_pods, homecoming, readiness,
    verdict::{self, Finding, Life},
};

/// How often an inquest is repeated while nothing is about to change.
pub(crate) const ROUTINE: Duration = Duration::from_secs(3);
/// An inquest's probes take about this long, and its live read comes after them.
pub(crate) const INQUEST_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing can be said before this moment.
    Wait(Moment),
    /// Read the record, hold an inquest and ask again.
    Inquire,
    /// Store `status` if it is new, then take the steps in order, stopping at the first that fails.
    Proceed {
        status: Box<Status>,
        steps: Vec<Step>,
        /// When the next inquest is worth holding.
        revisit: Moment,
    },
    /// The record is of no more use.
    Forget,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Taint,
    /// Fail and force-delete. A condemned pod is first deleted gracefully, and the kubelet's Lease read once more.
    Release(Vec<ReleasedPod>),
    /// Set the pods' Ready condition to False.
    MarkNotReady(Vec<PodId>),
    /// Remove these unique names from the Node's `volumesInUse`.
    DetachVolumes(Vec<String>),
    /// Add the out-of-service taint.
    FreeVolumes,
    DeleteNode,
    /// Start an attempt in the background. It sends nothing unless [`Case::warrants_power`] holds at that moment.
    Power(PowerOrder),

    /// Undo [`Step::MarkNotReady`].
    MarkReady(Vec<PodId>),
    /// Put the orders in an annotation on the agent's pod.
    Notify(PodId, Orders),
    /// Gracefully delete a condemned pod whose release was interrupted: its agent will not let it run again.
    Finish(PodId),
    /// Create the Node and its CSINode, for a kubelet that will not register again.
    Recreate(Arc<NodeProfile>),
    /// Give the Node these labels, annotations, taints and cordon.
    Amend(Arc<NodeProfile>),
}

impl Step {
    /// Whether it is allowed only while [`Case::still_warrants`] holds.
    pub fn presumes_death(&self) -> bool {
        match self {
            Self::Taint
            | Self::Release(_)
            | Self::MarkNotReady(_)
            | Self::DetachVolumes(_)
            | Self::FreeVolumes
            | Self::DeleteNode
            | Self::Power(_) => true,
            Self::MarkReady(_) | Self::Notify(..) | Self::Finish(_) | Self::Recreate(_) | Self::Amend(_) => false,
        }
    }
}

pub fn decide(case: &Case<'_>) -> Decision {
    let mut status = case.status.clone();
    let mut steps = Vec::new();
    let mut revisit = case.now + ROUTINE;
    if let Some(node) = case.node {
        status.addresses.clone_from(&node.addresses);
    }

    let (phase, reason) = match verdict::find(case) {
        Finding::TooEarly(until) => return Decision::Wait(until),
        Finding::NeedsInquest if is_at_rest(case) => return Decision::Wait(Moment::NEVER),
        Finding::NeedsInquest => return Decision::Inquire,
        Finding::Living(life) => match living(case, life, &mut status, &mut steps) {
            Some(outcome) => outcome,
            None => return Decision::Inquire,
        },
        Finding::Suspect(reason) => {
            silent(case, &mut status);
            if reason == Reason::AwaitingKubelet {
                revisit = revisit.min(case.signals.renewal_missed_at() - INQUEST_TIME);
            }
            // A brake suspends a verdict; only life ends one.
            (if status.phase.has_verdict() { status.phase } else { Phase::Suspect }, reason)
        }
        Finding::Dead(inquest) => {
            silent(case, &mut status);
            let outcome = clearing::plan(case, inquest, &mut status, &mut steps);
            let awaits_gate = status.held().iter().any(|pod| pod.why.reason == Reason::AwaitingGate);
            if !steps.is_empty() || !case.status.phase.has_verdict() || awaits_gate {
                revisit = case.now;
            }
            outcome
        }
    };
    if is_abandoned(case, &status, &reason) {
        return Decision::Forget;
    }
    status.phase = phase;
    status.why = reason.explain(case.name);
    Decision::Proceed { status: Box::new(status), steps, revisit }
}

/// A removed node needs no more inquests, and its address may soon be another machine's.
fn is_at_rest(case: &Case<'_>) -> bool {
    case.status.phase == Phase::Removed && case.node.is_none() && case.pods.is_empty()
}

/// A living machine that has left, and whose agent has gone.
fn is_abandoned(case: &Case<'_>, status: &Status, reason: &Reason) -> bool {
    let agent_gone = !case.pods.iter().any(|pod| pod.kind == PodKind::Agent);
    case.is_outside()
        && agent_gone
        && status.incident.is_none()
        && matches!(reason, Reason::AgentSilent | Reason::NoAgent)
}

/// `None` when a live read must come first.
fn living(case: &Case<'_>, life: Life, status: &mut Status, steps: &mut Vec<Step>) -> Option<(Phase, Reason)> {
    let verdict_ends = status.phase.has_verdict();
    if let Some(incident) = &mut status.incident {
        *incident = Incident { ended: true, confirmed: false, lapse: None, held: Vec::new(), ..incident.clone() };
    }
    deleted_pods::record_deleted_pods(case, status)?;

    let (phase, reason) = match (life, case.heartbeat()) {
        (_, Some(heartbeat)) => (Phase::Alive, arming::review(case, heartbeat, verdict_ends, status)),
        (Life::HeartbeatAtWitness, _) => {
            if verdict_ends || arming::veto(case).is_some() || is_stranded(case) {
                arming::disarm(verdict_ends, status);
            }
            (Phase::Alive, Reason::HeardByWitnessesOnly)
        }
        _ => {
            arming::disarm(verdict_ends, status);
            (Phase::AgentDown, if case.never_had_agent() { Reason::NoAgent } else { Reason::AgentSilent })
        }
    };
    if life != Life::Heartbeat {
        steps.extend(plan_notifications(case, status));
    }
    steps.extend(readiness::plan_restoration(case));
    if let Some(reason) = homecoming::plan(case, status, steps) {
        return Some((Phase::Returning, reason));
    }
    if phase == Phase::Alive && case.node.is_none() {
        return Some((Phase::KubeletDown, Reason::NodeDeleted));
    }
    if phase == Phase::Alive && kubelet_is_down(case) {
        // A dead watch makes every Lease look stale.
        return case.inquest.map(|_| (Phase::KubeletDown, Reason::KubeletSilent));
    }
    Some((phase, reason))
}

/// Two missed renewals, since one is common and this only raises an alert.
fn kubelet_is_down(case: &Case<'_>) -> bool {
    let signals = case.signals;
    let since = if case.status.phase == Phase::KubeletDown { Moment::BOOT } else { case.listening_since };
    case.now >= signals.renewal_missed_at().max(since + signals.renewal_period()) + signals.renewal_period()
}

/// Frozen, and unable to ask the leader for a thaw.
fn is_stranded(case: &Case<'_>) -> bool {
    let depositions = case.inquest.iter().flat_map(|inquest| inquest.depositions.values());
    let mut hearings = depositions.filter_map(|deposition| deposition.testimony.hearing.as_ref());
    hearings.any(|hearing| hearing.ago < case.lease() && hearing.pulse.posture == Posture::Fenced)
}

/// Returns the agents' pods whose annotation lacks the node's unarmed terms.
pub(crate) fn list_unnotified_agents<'a>(
    case: &Case<'a>,
    status: &Status,
) -> impl Iterator<Item = &'a PodId> + use<'a> {
    let epoch = status.charter.as_ref().filter(|charter| !charter.terms.armed).map(|charter| charter.terms.epoch);
    let agents = case.pods.iter().filter(|pod| pod.kind == PodKind::Agent);
    agents.filter(move |pod| epoch.is_some() && pod.notified != epoch).map(|pod| &pod.id)
}

fn plan_notifications(case: &Case<'_>, status: &Status) -> impl Iterator<Item = Step> {
    list_unnotified_agents(case, status)
        .filter_map(|pod| Some(Step::Notify(pod.clone(), deleted_pods::condemn_deleted_pods(case, status.orders()?)?)))
}

/// Makes sure that a silent node has an open incident, and is not taken for armed if its agent died before it did.
fn silent(case: &Case<'_>, status: &mut Status) {
    let booted_as = |boot: &BootId| status.charter.as_ref().is_some_and(|charter| charter.terms.boot == *boot);
    if case.signals.outlived_agent(case.lease()) || !case.kubelet_boot().is_none_or(booted_as) {
        arming::disarm(false, status);
    }
    if status.open_incident().is_none() {
        start_incident(case, status);
    }
}

pub(crate) fn start_incident<'a>(case: &Case<'_>, status: &'a mut Status) -> &'a mut Incident {
    // What an interrupted return left undone carries over.
    let earlier = status.close_incident(case.timestamp).unwrap_or_default();
    let id = status.history.last().map_or(0, |closed| closed.id);
    // Above every request too, so that none can be made in advance.
    let id = id.max(case.spec.confirmed_dead.max(case.spec.retired).unwrap_or(0)).saturating_add(1);
    status.incident.insert(Incident {
        id,
        opened_at: case.timestamp.into(),
        evidence: Evidence {
            node_uid: case.node.map(|node| node.profile.uid.clone()),
            boot: case.kubelet_boot().cloned(),
            kubelet_renewal: case.renewal_token().cloned(),
            ..Evidence::default()
        },
        released: earlier.released,
        deleted: earlier.deleted,
        tainted_boot: earlier.tainted_boot,
        saved_node: earlier.saved_node,
        ..Incident::default()
    })
}
