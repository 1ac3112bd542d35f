//! How Coroner's own notions are put, wherever a verb shows them.

use std::collections::BTreeSet;

use coroner_core::{Phase, Proof, Reason, Status};

use super::{
    pause::Pause,
    text::{Text, Tone},
};
use crate::cluster::Hold;
use crate::words::when;

pub fn phase(phase: Phase) -> Text {
    match phase {
        Phase::Alive => Tone::Good.paint(phase),
        Phase::Suspect | Phase::Dead => Tone::Bad.paint(phase),
        Phase::AgentDown | Phase::KubeletDown | Phase::Returning => Tone::Doubtful.paint(phase),
        Phase::Removed => phase.into(),
    }
}

/// Follows "released".
pub fn proof(proof: Proof) -> &'static str {
    match proof {
        Proof::Verdict => "on the verdict alone",
        Proof::Freeze => "on proof that it is frozen",
        Proof::Gate => "on proof that it is frozen and its volumes are gated",
        Proof::Watchdog => "on proof that the watchdog has reset the machine",
        Proof::PowerOff => "on its BMC's word that the machine is off",
        Proof::Confirmation => "on an operator's word that the machine is off",
    }
}

/// Follows "held".
pub fn hold(Hold { until, reason }: &Hold) -> String {
    format!("until {}{}", until.map_or_else(|| "resumed".into(), when), because(reason))
}

/// Follows "paused".
pub fn pause(Pause { since, reason }: &Pause) -> String {
    since.map(|since| format!(" since {}", when(since))).unwrap_or_default() + &because(reason)
}

fn because(reason: &Option<String>) -> String {
    reason.as_ref().map(|reason| format!(" for \"{reason}\"")).unwrap_or_default()
}

/// Those of held pods are more exact than their node's, unless a brake has come first.
pub fn remedies(status: &Status) -> BTreeSet<&str> {
    match status.why.reason {
        Reason::PodsHeld { .. } => status.held().iter().filter_map(|pod| pod.why.remedy.as_deref()).collect(),
        _ => status.why.remedy.as_deref().into_iter().collect(),
    }
}
