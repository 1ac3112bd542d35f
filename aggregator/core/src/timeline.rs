//! What happened in an incident, in order. It is written for people, and no decision reads it.

use std::{collections::BTreeMap, fmt::Display, mem::discriminant, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Incident, Phase, PodId, Reason, Rehearsal, Status};

/// A longer timeline loses its middle.
const MOST_ENTRIES: usize = 20;
const LONGEST_MESSAGE: usize = 300;
/// How many pods or nodes an entry names.
const MOST_NAMED: usize = 3;

/// Oldest first. It is shared, because a status is copied at every look.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Timeline(Arc<Vec<TimelineEntry>>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    /// By the leader's wall clock.
    pub at: String,
    pub phase: Phase,
    pub message: String,
    /// How many entries before this one were dropped for lack of room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<u32>,
}

impl Timeline {
    pub fn entries(&self) -> &[TimelineEntry] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, at: &str, phase: Phase, mut message: String) {
        if message.len() > LONGEST_MESSAGE {
            message.replace_range(message.floor_char_boundary(LONGEST_MESSAGE - '…'.len_utf8()).., "…");
        }
        let entries = Arc::make_mut(&mut self.0);
        entries.push(TimelineEntry { at: at.into(), phase, message, skipped: None });
        while entries.len() > MOST_ENTRIES {
            let dropped = entries.remove(MOST_ENTRIES / 2);
            entries[MOST_ENTRIES / 2].skipped = Some(dropped.skipped.unwrap_or(0).saturating_add(1));
        }
    }
}

impl Status {
    /// Writes what has changed since `before` into the timelines. Call it only on a status that is about to be stored,
    /// so that a timeline never causes a write of its own.
    pub fn chronicle(&mut self, before: &Self, at: &str) {
        let (phase, earlier) = (self.phase, before.incident.as_ref());
        let goes_on = earlier.map(|it| it.id) == self.incident.as_ref().map(|it| it.id);
        if !goes_on && let Some(closed) = self.history.iter_mut().find(|it| Some(it.id) == earlier.map(|it| it.id)) {
            let ending = if self.incident.is_some() { "the node fell silent again" } else { &self.why.message };
            closed.timeline.add(at, phase, format!("closed: {ending}"));
        }
        let Some(incident) = &mut self.incident else { return };
        let mut messages = milestones(earlier.unwrap_or(&Incident::default()), incident);
        // The numbers in a reason may change many times, and the releases have entries of their own.
        let state = |phase, reason| (phase, discriminant(reason));
        let has_moved = state(phase, &self.why.reason) != state(before.phase, &before.why.reason);
        if (has_moved || !goes_on) && self.why.reason != Reason::Releasing {
            messages.push(self.why.message.clone());
        }
        messages.into_iter().for_each(|message| incident.timeline.add(at, phase, message));
    }
}

fn milestones(before: &Incident, after: &Incident) -> Vec<String> {
    let mut messages = Vec::new();
    if after.confirmed && !before.confirmed {
        messages.push("an operator confirmed that the machine is off".into());
    }
    if after.dead_at.is_some() && after.dead_at != before.dead_at {
        let probers = &after.evidence.probed_by;
        let probes = (!probers.is_empty()).then(|| format!(", and nothing answers probes from {}", some_of(probers)));
        messages.push(format!("verdict: the agent and the kubelet are silent{}", probes.unwrap_or_default()));
    }
    if let Some(lapse) = after.lapse.as_ref().filter(|_| before.lapse.is_none()) {
        messages.push(format!("the node's lease has lapsed, as attested by {}", some_of(&lapse.attested_by)));
    }
    messages.extend(after.power.iter().filter(|_| after.power != before.power).map(ToString::to_string));
    let released = after.released.iter().filter(|pod| before.released.iter().all(|known| known.id != pod.id));
    let by_proof = grouped(released.map(|pod| (format!("{:?}", pod.proof), &pod.id)));
    messages.extend(by_proof.map(|(proof, pods)| format!("releasing {pods} (proof: {proof})")));
    let held = after.held.iter().filter(|pod| before.held.iter().all(|known| known.id != pod.id));
    let by_reason = grouped(held.map(|pod| (pod.why.message.clone(), &pod.id)));
    messages.extend(by_reason.take(MOST_NAMED).map(|(reason, pods)| format!("holding {pods}: {reason}")));
    if after.deleted != before.deleted {
        let pods = some_of(after.deleted.difference(&before.deleted));
        messages.push(format!("killing the pods that were deleted while the node was fenced: {pods}"));
    }
    if let Some(Rehearsal { released, held }) = after.rehearsed().filter(|now| Some(*now) != before.rehearsed()) {
        messages.push(format!("pods that enforce mode would have released: {released}; and held: {held}"));
    }
    messages
}

/// Each distinct text, with the names of some of its pods.
fn grouped<'a>(pods: impl Iterator<Item = (String, &'a PodId)>) -> impl Iterator<Item = (String, String)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (text, pod) in pods {
        groups.entry(text).or_default().push(pod.to_string());
    }
    groups.into_iter().map(|(text, names)| (text, some_of(names)))
}

fn some_of(names: impl IntoIterator<Item: Display>) -> String {
    let mut names = names.into_iter();
    let named = names.by_ref().take(MOST_NAMED).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
