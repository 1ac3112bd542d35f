//! The signs of life from a node, with their ages, and the state of its fence.

use coroner_core::{Incident, Status};
use coroner_protocol::{NodeName, Posture, Probe};

use crate::words::{ago, count, list, when};
use crate::{
    api::{InquestView, NodeView},
    cli::{
        pause::Pause,
        phrases,
        picture::Node,
        text::{Text, Tone},
    },
};

pub fn fields(node: &Node, pause: Option<&Pause>) -> impl Iterator<Item = (&'static str, Text)> {
    let (status, view) = (node.status(), node.live());
    let inquest = view.and_then(|view| view.inquest.as_ref());
    let fields = [
        ("Agent", view.map(agent)),
        ("Kubelet", view.map(kubelet)),
        ("Witnesses", witnesses(node, inquest)),
        ("Probes", inquest.map(probes).or_else(|| stored_probes(status.open_incident()?))),
        ("Fence", Some(fence(node))),
        ("Mode", view.map(|view| view.mode.to_string().into())),
        ("Held", view.and_then(|view| Some(Tone::Doubtful.paint(phrases::hold(view.hold.as_ref()?))))),
        ("Paused", pause.map(|pause| Tone::Doubtful.paint(format!("yes{}", phrases::pause(pause))))),
        ("Incident", incident(status)),
    ];
    fields.into_iter().filter_map(|(label, text)| Some((label, text?)))
}

fn agent(view: &NodeView) -> Text {
    match &view.agent {
        Some(agent) if view.is_heard() => format!("heard {}", ago(agent.heard_seconds_ago.0)).into(),
        Some(agent) => Tone::Bad.paint("silent") + format!("; last heard {}", ago(agent.heard_seconds_ago.0)),
        None => Tone::Bad.paint("silent") + "; this leader has never heard it",
    }
}

fn kubelet(view: &NodeView) -> Text {
    let Some(kubelet) = &view.kubelet else { return "there is no Node".into() };
    let renewed =
        kubelet.renewed_seconds_ago.map_or("it has no Lease".into(), |age| format!("renewed its Lease {}", ago(age.0)));
    let condition = if kubelet.ready { "Ready" } else { "NotReady" };
    match kubelet.overdue {
        true => {
            Tone::Bad.paint("silent")
                + format!("; {renewed}; Kubernetes {}calls it {condition}", if kubelet.ready { "still " } else { "" })
        }
        false => format!("{renewed}; {condition}").into(),
    }
}

fn witnesses(node: &Node, inquest: Option<&InquestView>) -> Option<Text> {
    let witnesses = &node.status().charter.as_ref()?.terms.witnesses.0;
    let silent =
        node.agent().filter(|_| node.live().is_some_and(NodeView::is_heard)).map(|agent| &agent.silent_witnesses);
    Some(match (inquest, silent) {
        _ if witnesses.is_empty() => "none".into(),
        (Some(inquest), _) => {
            let testimony = |name: &NodeName| match inquest.informants.iter().find(|informant| informant.name == *name)
            {
                Some(informant) => match informant.heard_seconds_ago {
                    Some(age) => format!("{name} last heard it {}", ago(age.0)),
                    None => format!("{name} has never heard it"),
                },
                None => format!("{name} does not answer"),
            };
            list(witnesses.iter().map(testimony)).into()
        }
        (None, Some(silent)) if silent.is_empty() => format!("{}; all answer", list(witnesses)).into(),
        (None, Some(silent)) => {
            Text::from(list(witnesses)) + "; " + Tone::Doubtful.paint(format!("no answer from {}", list(silent)))
        }
        (None, None) => list(witnesses).into(),
    })
}

fn probes(inquest: &InquestView) -> Text {
    let outcomes = [
        (Probe::Answered, "it answered"),
        (Probe::Silent, "no answer to"),
        (Probe::Unknown, "nothing could be sent by"),
    ];
    let phrase = |(probe, words): (Probe, &str)| {
        let probers: Vec<_> = inquest.informants.iter().filter(|it| it.probe == probe).map(|it| &it.name).collect();
        (!probers.is_empty()).then(|| format!("{words} {}", list(probers)))
    };
    let phrases: Vec<_> = outcomes.into_iter().filter_map(phrase).collect();
    let outcome = if phrases.is_empty() { "no node could be asked".into() } else { phrases.join("; ") };
    format!("{outcome} ({})", ago(inquest.held_seconds_ago.0)).into()
}

fn stored_probes(incident: &Incident) -> Option<Text> {
    let probers = &incident.evidence.probed_by;
    (!probers.is_empty()).then(|| format!("no answer to {} (at the verdict)", list(probers)).into())
}

fn fence(node: &Node) -> Text {
    let status = node.status();
    let lease = status
        .charter
        .as_ref()
        .map(|charter| humantime::format_duration(charter.terms.lease).to_string())
        .unwrap_or_default();
    match status.open_incident().map(|incident| &incident.lapse) {
        Some(Some(lapse)) => {
            format!("its lease has lapsed, as attested by {}, so it is frozen or off", list(&lapse.attested_by)).into()
        }
        Some(None) if status.armed => "it was armed; that its lease has lapsed is not proved yet".into(),
        Some(None) => Tone::Doubtful.paint("it was unarmed, so its pods may be running"),
        None if node.agent().is_some_and(|agent| agent.posture == Posture::Fenced) => {
            Tone::Bad.paint("its exclusive pods are frozen")
        }
        None if status.armed => format!("armed; cut off for {lease}, it freezes its exclusive pods").into(),
        None => "unarmed; it freezes nothing".into(),
    }
}

fn incident(status: &Status) -> Option<Text> {
    let time = |text: &String| text.parse().map_or_else(|_| text.clone(), when);
    Some(Text::from(match (&status.incident, status.history.last()) {
        (Some(Incident { id, opened_at, .. }), _) => format!("number {id}, since {}", time(opened_at)),
        (None, Some(last)) => {
            let released = count(last.pods_released, "pod");
            format!("none; number {} ended at {} with {released} released", last.id, time(&last.closed_at))
        }
        (None, None) => return None,
    }))
}
