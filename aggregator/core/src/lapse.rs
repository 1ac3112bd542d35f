//! The proof that a node has fenced itself.
//!
//! The agent's lease holds while it has a promise from the leader or from a quorum of witnesses. If at one instant
//! neither the leader nor a majority of the witnesses had one outstanding, the lease lapsed then, and stays lapsed.
//! The instant used is the one at which the witnesses were asked; to show that the lapse has lasted, an earlier one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coroner_protocol::{Cover, Coverage, Hearing, NodeName, Pulse, proof_silence, with_drift};

use crate::{Case, Charter, Deposition, Inquest, Lapse, Reason};

/// A lapse is sticky, so a `stored` proof is good for as long as the terms that it is about.
pub(crate) fn prove(
    case: &Case<'_>,
    inquest: &Inquest,
    charter: Option<&Charter>,
    stored: Option<Lapse>,
) -> Result<Lapse, Reason> {
    let charter = charter.ok_or(Reason::Unarmed)?;
    let mut lapse = match stored.filter(|lapse| lapse.epoch == charter.terms.epoch) {
        Some(lapse) => lapse,
        None => {
            let attesters = attesters(case, inquest, charter, Duration::ZERO)?;
            Lapse {
                epoch: charter.terms.epoch,
                attested_by: attesters.keys().map(|&name| name.clone()).collect(),
                coverage: coverage(case, inquest, attesters.into_values().collect()),
                lasted: Duration::ZERO,
            }
        }
    };
    // Only the times that some pod or volume waits for, so that the record changes only when a proof does.
    let covers = lapse.coverage.volumes.values().flat_map(BTreeMap::values);
    let freeze_delays = lapse.coverage.freeze_delays.values().copied().map(Duration::from_secs);
    let awaited: BTreeSet<_> =
        covers.filter_map(Cover::settles_within).chain(freeze_delays).filter(|time| *time > lapse.lasted).collect();
    // The witnesses can show it sooner, but our own clock does not need them to stay.
    let seen = case.signals.lapse_seen.filter(|(epoch, _)| *epoch == lapse.epoch).map(|(_, at)| case.now.since(at));
    let has_lasted =
        |time: &Duration| seen >= Some(with_drift(*time)) || attesters(case, inquest, charter, *time).is_ok();
    lapse.lasted = awaited.into_iter().rfind(has_lasted).unwrap_or(lapse.lasted);
    Ok(lapse)
}

/// The witnesses that show the lease to have lapsed `age` before they were asked.
fn attesters<'a>(
    case: &Case<'_>,
    inquest: &'a Inquest,
    charter: &'a Charter,
    age: Duration,
) -> Result<BTreeMap<&'a NodeName, &'a Hearing>, Reason> {
    let armed_since = charter.armed_since.ok_or(Reason::Unarmed)?;
    let silence = proof_silence(charter.longest_lease()).saturating_add(with_drift(age));

    let attestation = |deposition: &'a Deposition| {
        let hearing = deposition.testimony.hearing.as_ref()?;
        let pulse = &hearing.pulse;
        let was_armed = pulse.boot == charter.terms.boot && pulse.epoch >= armed_since && pulse.vouches_for_fence();
        // The witness may have read its clock as late as the moment that its answer arrived.
        let needed = silence.saturating_add(with_drift(deposition.received.since(inquest.asked)));
        (was_armed && hearing.attested? >= needed).then_some(hearing)
    };

    let mut attesters = BTreeMap::new();
    for terms in charter.possible_terms() {
        let attest = |name| Some((name, attestation(inquest.depositions.get(name)?)?));
        let attesting: Vec<_> = terms.witnesses.0.iter().filter_map(attest).collect();
        let (got, needed) = (attesting.len(), terms.witnesses.majority());
        if got < needed {
            return Err(Reason::TooFewWitnesses { got, needed });
        }
        attesters.extend(attesting);
    }
    if inquest.asked.since(case.unanswered_since()) < silence {
        return Err(Reason::NotFrozen);
    }
    Ok(attesters)
}

/// A pod is spared or pinned if any attester says so. Volumes are as the last attester heard of them, less whatever
/// a still later heartbeat to anyone took back.
fn coverage(case: &Case<'_>, inquest: &Inquest, attested: Vec<&Hearing>) -> Coverage {
    let mut coverage = Coverage::default();
    for hearing in &attested {
        coverage.merge_exemptions(&hearing.coverage);
    }
    let Some(last) = attested.into_iter().max_by_key(|hearing| hearing.pulse.sent) else { return coverage };
    coverage.volumes.clone_from(&last.coverage.volumes);

    let witnesses = inquest.depositions.values().filter_map(|deposition| deposition.testimony.hearing.as_ref());
    let ours = case.signals.heard().map(|(_, heartbeat)| (&heartbeat.pulse, &heartbeat.report.coverage));
    let is_later = |pulse: &Pulse| pulse.boot == last.pulse.boot && pulse.sent >= last.pulse.sent;
    let heard = witnesses.map(|hearing| (&hearing.pulse, &hearing.coverage)).chain(ours);
    for (_, later) in heard.filter(|(pulse, _)| is_later(pulse)) {
        coverage.has_network_mounts |= later.has_network_mounts;
        for (pod, volumes) in &mut coverage.volumes {
            volumes.retain(|name, cover| later.volume(pod, name) == Some(cover));
        }
    }
    coverage
}
