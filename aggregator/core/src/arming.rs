//! Setting a node's terms: arming, disarming, thawing and changing witnesses.

use std::time::Duration;

use coroner_protocol::{Heartbeat, Posture, Pulse, Terms, Unfit, Witnesses};

use crate::{Case, Charter, Mode, Reason, Status, witnesses::FEWEST_WITNESSES};

/// Reviews the terms of an agent that the leader hears, and says how it stands.
///
/// With `reissue`, the epoch rises in any case, so that the agent's answer shows that it has the latest orders.
pub(crate) fn review(case: &Case<'_>, heartbeat: &Heartbeat, reissue: bool, status: &mut Status) -> Reason {
    let pulse = &heartbeat.pulse;
    let current = status.charter.as_ref().filter(|charter| charter.terms.boot == pulse.boot);
    let reissue = reissue || current.is_some_and(|charter| charter.terms.is_too_old_to_thaw(pulse));
    let no_witnesses = Witnesses::default();
    let best = case.peers.choose(case.name, current.map_or(&no_witnesses, |charter| &charter.terms.witnesses));
    let obstacle = obstacle(case, heartbeat, &best);

    let epoch = status.charter.as_ref().map(|charter| charter.terms.epoch).unwrap_or_default().max(pulse.epoch).next();
    let unarmed = Terms {
        epoch,
        boot: pulse.boot.clone(),
        stamp: pulse.sent,
        armed: false,
        witnesses: best,
        lease: case.settings.lease,
    };
    let charter = match current {
        Some(charter) if !charter.terms.armed => review_unarmed(charter, pulse, unarmed, obstacle.is_none(), reissue),
        Some(charter) if obstacle.is_none() && !has_disarmed_itself(charter, pulse) => {
            review_armed(charter, pulse, Terms { armed: true, ..unarmed }, reissue)
        }
        _ => fresh(unarmed),
    };

    let confirms = charter.armed_since.is_some_and(|since| pulse.epoch >= since);
    status.armed = charter.terms.armed && (confirms || status.armed);
    status.charter = Some(charter);
    obstacle.unwrap_or(if status.armed { Reason::Healthy } else { Reason::Arming })
}

/// Stores that an agent which the leader cannot hear is unarmed.
pub(crate) fn disarm(reissue: bool, status: &mut Status) {
    if let Some(charter) = status.charter.as_mut().filter(|charter| charter.terms.armed || reissue) {
        *charter = fresh(Terms { epoch: charter.terms.epoch.next(), armed: false, ..charter.terms.clone() });
    }
    status.armed = false;
}

/// Why no agent should be armed, or this node's should not, whatever its state.
pub(crate) fn veto(case: &Case<'_>) -> Option<Reason> {
    case.manual_brake().or((case.mode() != Mode::Enforce).then_some(Reason::NotEnforcing))
}

fn obstacle(case: &Case<'_>, heartbeat: &Heartbeat, witnesses: &Witnesses) -> Option<Reason> {
    // Its lease would rest on the leader alone, so a change of leader would freeze it.
    let unwitnessed_since = case.signals.unwitnessed_since.map(|since| since.max(case.listening_since));
    let patience =
        if case.status.why.reason == Reason::WitnessesUnreachable { Duration::ZERO } else { 2 * case.lease() };
    let has_lost_witnesses = unwitnessed_since.is_some_and(|since| case.now.since(since) >= patience);
    // Its next lapse would reset it, with no verdict.
    let tainted_boot = case.status.incident.as_ref().and_then(|incident| incident.tainted_boot.as_ref());
    veto(case)
        .or((tainted_boot == Some(&heartbeat.pulse.boot)).then_some(Reason::RebootNeeded))
        .or((case.node.is_none() && !heartbeat.pulse.leaving).then_some(Reason::NodeDeleted))
        .or_else(|| unfitness(heartbeat, witnesses.0.len()))
        .or(has_lost_witnesses.then_some(Reason::WitnessesUnreachable))
}

/// Why an agent with so many `peers` for witnesses cannot be armed in any mode.
pub(crate) fn unfitness(heartbeat: &Heartbeat, peers: usize) -> Option<Reason> {
    match &heartbeat.report.unfit {
        _ if heartbeat.pulse.leaving => Some(Reason::AgentLeaving),
        Some(Unfit::SelfTestFailed(detail)) => Some(Reason::SelfTestFailed { detail: detail.clone() }),
        Some(Unfit::RecentCrash) => Some(Reason::RecentCrash),
        None => (peers < FEWEST_WITNESSES).then_some(Reason::TooFewNodes { peers }),
    }
}

fn has_disarmed_itself(charter: &Charter, pulse: &Pulse) -> bool {
    // An epoch that we never stored means that the record was replaced, and says nothing we can rely on.
    pulse.epoch > charter.terms.epoch || (pulse.posture == Posture::Unarmed && Some(pulse.epoch) >= charter.armed_since)
}

fn review_unarmed(charter: &Charter, pulse: &Pulse, next: Terms, may_arm: bool, reissue: bool) -> Charter {
    let terms = &charter.terms;
    if pulse.epoch < terms.epoch && !reissue {
        charter.clone()
    } else if reissue || pulse.epoch > terms.epoch || pulse.posture != Posture::Unarmed || differ(terms, &next) {
        fresh(next)
    } else if may_arm && pulse.witnessed {
        fresh(Terms { armed: true, ..next })
    } else {
        charter.clone()
    }
}

fn review_armed(charter: &Charter, pulse: &Pulse, next: Terms, reissue: bool) -> Charter {
    let terms = &charter.terms;
    let repeated = Terms { epoch: next.epoch, stamp: next.stamp, ..terms.clone() };
    if pulse.epoch < terms.epoch {
        // One change at a time: until the agent names these terms, they can only be repeated.
        let expired = pulse.sent >= terms.stamp + terms.lease;
        return Charter { terms: if expired || reissue { repeated } else { terms.clone() }, ..charter.clone() };
    }
    let (terms, former) = match (differ(terms, &next), reissue || pulse.posture == Posture::Fenced) {
        (true, _) => (next, Some(terms.clone())),
        (false, true) => (repeated, None),
        (false, false) => (terms.clone(), None),
    };
    Charter { terms, former, armed_since: charter.armed_since }
}

fn differ(a: &Terms, b: &Terms) -> bool {
    a.witnesses != b.witnesses || a.lease != b.lease
}

fn fresh(terms: Terms) -> Charter {
    Charter { armed_since: terms.armed.then_some(terms.epoch), former: None, terms }
}
