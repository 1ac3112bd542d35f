//! What Coroner will do next by itself, and when.
//!
//! The leader times its waits on its own clock, so a time given here is an estimate from when the wait began.

use std::time::Duration;

use coroner_core::{Delay, Mode, Phase, Reason, Settings};
use k8s_openapi::jiff::Timestamp;

use crate::cli::picture::{Node, Picture};
use crate::words::{span, when};

pub fn next(node: &Node, picture: &Picture) -> String {
    if picture.leader.is_none() {
        return "nothing is decided until an aggregator leads; check the coroner-aggregator pods".into();
    }
    let status = node.status();
    let opened = status.incident.as_ref().map(|incident| &incident.opened_at);
    let dead = status.incident.as_ref().and_then(|incident| incident.dead_at.as_ref());
    let hold_ends = node.live().and_then(|view| view.hold.as_ref()?.until);
    match (&status.why.reason, status.phase) {
        (Reason::Paused, _) => "nothing is frozen or removed until the pause ends".into(),
        (Reason::Held, _) => {
            format!("nothing is frozen or removed until {}", hold_ends.map_or("the hold is lifted".into(), when))
        }
        (Reason::Observing, _) => "nothing: in observe mode, Coroner only records what it would do".into(),
        (Reason::AwaitingKubelet, _) => format!("the verdict{}, unless it shows life", kubelet_due(node)),
        (Reason::GroupSilence { wait } | Reason::ColdStart { wait } | Reason::Agentless { wait }, _) => {
            format!("the verdict {}, unless it shows life", after(opened, *wait))
        }
        (Reason::MajoritySilent { .. }, _) => "nothing, until half of the nodes answer again".into(),
        (Reason::RemovalPending { wait: wait @ Delay::After(_) }, _) => {
            format!("its Node is deleted {}, unless the machine returns", after(dead, *wait))
        }
        (Reason::RemovalPending { .. } | Reason::ControlPlane | Reason::LocalVolume { .. }, _) => {
            "its Node is kept until the machine returns or is retired".into()
        }
        (Reason::PodsHeld { .. }, _) => held_pods(node, opened),
        (Reason::PoweringOff, _) => "its exclusive pods are released once the BMC reports that it is off".into(),
        (Reason::PowerOffFailed { .. }, _) => "the BMC is tried again; until it answers, exclusive pods stay".into(),
        (Reason::VolumeInUse { .. }, _) => "nothing, until the machine returns or is confirmed dead".into(),
        (_, Phase::Suspect) => "the verdict, once the evidence is complete, unless it shows life".into(),
        (_, Phase::Dead) => "its pods and volumes are freed; then the wait for the deletion of its Node".into(),
        (_, Phase::Removed) => "nothing; if the machine returns, its Node gets its labels and taints back".into(),
        (_, Phase::Returning) => "our taints come off as soon as that is settled".into(),
        (_, Phase::AgentDown | Phase::KubeletDown) => "nothing is removed while the machine shows life".into(),
        (_, Phase::Alive) => {
            picture.settings.as_ref().map_or("nothing while it lives".into(), |it| if_it_dies(node, it))
        }
    }
}

fn after(start: Option<&String>, wait: Delay) -> String {
    let Delay::After(wait) = wait else { return "never".into() };
    match start.and_then(|start| start.parse::<Timestamp>().ok()?.checked_add(wait).ok()) {
        Some(end) if end > Timestamp::now() => format!("at about {}", when(end)),
        _ => format!("when the leader has itself waited {}", span(wait)),
    }
}

fn kubelet_due(node: &Node) -> String {
    let left = node.live().and_then(|view| view.kubelet.as_ref()?.overdue_in_seconds);
    match left.and_then(|left| Duration::try_from_secs_f64(left.0.ceil()).ok()) {
        Some(left) if !left.is_zero() => format!(" in about {}", span(left)),
        _ => " once the kubelet has missed a renewal".into(),
    }
}

fn held_pods(node: &Node, opened: Option<&String>) -> String {
    let waits = node.status().held().iter().filter_map(|pod| match pod.why.reason {
        Reason::ReleaseDelayed { wait: Delay::After(wait), .. }
        | Reason::AwaitingFreeze { wait: Delay::After(wait) }
        | Reason::AwaitingWatchdog { wait: Delay::After(wait) } => Some(wait),
        _ => None,
    });
    match waits.min() {
        Some(wait) => format!("the first wait for a held pod ends {}", after(opened, Delay::After(wait))),
        None => "each held pod stays, and so does the Node, until there is proof or the machine returns".into(),
    }
}

fn if_it_dies(node: &Node, settings: &Settings) -> String {
    match settings.delete_node_after {
        _ if node.live().is_some_and(|view| view.mode == Mode::Observe) => {
            "nothing, even if it dies: the mode is observe".into()
        }
        Delay::Never => "nothing while it lives; if it dies, its pods go as above".into(),
        Delay::After(wait) => format!(
            "nothing while it lives; if it dies, its Node goes {} later, unless it is cordoned or of a kind that is kept",
            span(wait)
        ),
    }
}
