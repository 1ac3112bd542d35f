//! Is the node dead? Unknown is never silence.

use std::{collections::BTreeSet, time::Duration};

use coroner_protocol::{Moment, NodeName, Probe, proof_silence};

use crate::{Case, Delay, Inquest, Phase, Reason, decision::INQUEST_TIME, rush::LONGEST_QUEUE};

/// How many nodes must have probed in vain, where there are so many.
const SEVERAL: usize = 2;
/// Witnesses hear a heartbeat a little after the leader does. Waiting for that saves a second inquest.
const WITNESS_LAG: Duration = Duration::from_millis(100);

pub(crate) enum Finding<'a> {
    /// Nothing can be said until this moment.
    TooEarly(Moment),
    NeedsInquest,
    Living(Life),
    Suspect(Reason),
    Dead(&'a Inquest),
}

/// The best sign that a node is alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Heartbeat,
    HeartbeatAtWitness,
    MachineOnly,
}

pub(crate) fn find<'a>(case: &Case<'a>) -> Finding<'a> {
    let Case { signals, now, .. } = *case;
    if case.heartbeat().is_some() {
        return Finding::Living(Life::Heartbeat);
    }
    if has_stirred(case) {
        return Finding::Living(Life::MachineOnly);
    }
    let ripe = case.unanswered_since() + proof_silence(case.lease()) + WITNESS_LAG;
    if case.inquest.map_or(now, |inquest| inquest.asked) < ripe {
        return Finding::TooEarly(ripe);
    }
    let Some(inquest) = case.inquest else {
        let known_agentless = match case.status.phase {
            Phase::Alive => case.never_had_agent() && case.node.is_some_and(|node| node.ready),
            phase => phase == Phase::AgentDown,
        };
        let renewing = now < signals.renewal_missed_at();
        return if known_agentless && renewing {
            Finding::Living(Life::MachineOnly)
        } else if renewing && is_queueing(case) {
            Finding::TooEarly(now + INQUEST_TIME)
        } else {
            Finding::NeedsInquest
        };
    };

    let within_a_lease =
        |moment: Option<Moment>| moment.is_some_and(|moment| inquest.asked.since(moment) < case.lease());
    if within_a_lease(signals.relayed) {
        return Finding::Living(Life::HeartbeatAtWitness);
    }
    let renewing = inquest.read < signals.renewal_missed_at();
    if signals.outlived_agent(case.lease()) && (renewing || within_a_lease(signals.alive_at)) {
        return Finding::Living(Life::MachineOnly);
    }
    // Deleting a Node deletes its Lease, and a running kubelet would not renew it.
    if renewing && case.node.is_some() {
        return Finding::Suspect(Reason::AwaitingKubelet);
    }
    match case.brake().or_else(|| missing_evidence(case, inquest)) {
        Some(reason) => Finding::Suspect(reason),
        None if inquest.skipped_pods => Finding::NeedsInquest,
        None => Finding::Dead(inquest),
    }
}

/// Not during a pause: an uninstall waits only briefly for a node that is cut off to be found silent.
fn is_queueing(case: &Case<'_>) -> bool {
    let is_excused = case.crowd.is_rushing && case.now.since(case.unanswered_since()) < LONGEST_QUEUE;
    is_excused && !case.paused && !case.needs_live_pods()
}

/// Whether the node has shown any life since its incident began, to us or while nobody was looking.
fn has_stirred(case: &Case<'_>) -> bool {
    let Some(incident) = case.status.open_incident() else { return false };
    fn differs<T: PartialEq>(now: Option<&T>, then: Option<&T>) -> bool {
        now.is_some() && now != then
    }
    let evidence = &incident.evidence;
    // A cache may lag behind the live reads that the evidence came from.
    let changed = case.inquest.is_some_and(|inquest| {
        differs(inquest.renewal.as_ref().map(|renewal| &renewal.token), evidence.kubelet_renewal.as_ref())
            || differs(case.node.map(|node| &node.profile.uid), evidence.node_uid.as_ref())
            || differs(case.kubelet_boot(), evidence.boot.as_ref())
    });
    let seen = case.signals.incident_seen.filter(|(id, _)| *id == incident.id);
    changed || seen.is_some_and(|(_, seen)| case.signals.last_life() > Some(seen))
}

/// What an operator's confirmation can stand in for.
fn missing_evidence(case: &Case<'_>, inquest: &Inquest) -> Option<Reason> {
    if case.is_confirmed() {
        return None;
    }
    let got = silent_probes(inquest).len();
    let needed = case.crowd.total.saturating_sub(case.crowd.silent).clamp(1, SEVERAL);
    if got < needed {
        return Some(Reason::TooFewProbes { got, needed });
    }
    let wait = case.settings.agentless_after;
    let long_unready = case.signals.not_ready_since.is_some_and(|since| case.now.since(since) >= wait);
    let must_wait = case.never_had_agent() && case.node.is_some() && !case.status.phase.has_verdict();
    (must_wait && !long_unready).then_some(Reason::Agentless { wait: Delay::After(wait) })
}

pub(crate) fn silent_probes(inquest: &Inquest) -> BTreeSet<NodeName> {
    let silent = inquest.depositions.iter().filter(|(_, deposition)| deposition.testimony.probe == Probe::Silent);
    silent.map(|(name, _)| name.clone()).collect()
}
