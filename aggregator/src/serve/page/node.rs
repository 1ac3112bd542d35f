//! One node: its signals, its agent's checks, and its pods.

use coroner_protocol::Probe;
use maud::{Html, html};

use super::{
    GetPage,
    parts::{ago, badge, explanation, pod, prose, protection, span, table, time, word},
};
use crate::{
    api::{AgentView, Check, Informant, NodeView, PodView},
    words,
};

pub fn sections(page: &GetPage, node: &NodeView, incidents: Html) -> Html {
    let incident = node.status.incident.as_ref();
    let held = node.status.held().iter().map(|held| html! { td { (pod(&held.id)) } td { (explanation(&held.why)) } });
    let released = incident.iter().flat_map(|incident| &incident.released);
    let released = released.map(|released| html! { td { (pod(&released.id)) } td { (word(released.proof)) } });
    let rehearsed = incident.iter().flat_map(|incident| &incident.rehearsal);
    let rehearsed = rehearsed.map(|it| html! { td { (pod(&it.id)) } td { (protection(&it.outcome)) } });
    let ghosts = node.ghosts.iter().map(|it| html! { td { (pod(&it.id)) } td { (span(it.for_seconds)) } });
    let strays = node.strays.iter().map(|it| html! { td.name { (it.uid) } td { (span(it.for_seconds)) } });
    let informants = node.inquest.iter().flat_map(|inquest| &inquest.informants).map(|it| informant(page, it));
    let inquest = node.inquest.as_ref().map(|inquest| format!("Inquest, {}", ago(inquest.held_seconds_ago)));
    html! {
        div.bar { h1.name { (node.name) } (badge(node.status.phase)) }
        div.lead { (explanation(&node.status.why)) }
        div.columns {
            section { h2 { "Signals" } dl.card.facts { (signals(page, node)) } }
            @if let Some(agent) = &node.agent { section { h2 { "Agent" } dl.card.facts { (checks(agent)) } } }
        }
        (table(&inquest.unwrap_or_default(), &["Asked", "Its probes", "It heard the agent"], informants))
        (table("Held pods", &["Pod", "Why"], held))
        (table("Released pods", &["Pod", "Proof"], released))
        (table("What enforce mode would have done", &["Pod", "Outcome"], rehearsed))
        (table("Ghosts: Running, but with no process", &["Pod", "For"], ghosts))
        (table("Strays: processes whose pod is gone", &["Pod's UID", "For"], strays))
        (table("Pods", &["Pod", "Class", words::if_it_died(node.mode)], node.pods.iter().filter_map(forecast)))
        (incidents)
    }
}

fn signals(page: &GetPage, node: &NodeView) -> Html {
    let terms = node.status.charter.as_ref().map(|charter| &charter.terms);
    let heard = node.heard_agent();
    let is_silent = |witness| heard.is_some_and(|agent| agent.silent_witnesses.contains(witness));
    html! {
        dt { "Agent" }
        dd { @match &node.agent { Some(agent) => { "heard " (ago(agent.heard_seconds_ago)) } None => "not heard" } }
        dt { "Kubelet" }
        dd {
            @if let Some(kubelet) = &node.kubelet {
                span.ink.warn[kubelet.overdue] {
                    (kubelet.renewed_seconds_ago.map_or("no Lease".into(), |it| format!("Lease renewed {}", ago(it))))
                }
                @if kubelet.ready { ", Ready" } @else { ", NotReady" }
            } @else { "there is no Node" }
        }
        dt { "Witnesses" }
        dd {
            @for witness in terms.iter().flat_map(|terms| &terms.witnesses.0) {
                a.badge.warn[is_silent(witness)] href=(page.link_to_node(witness)) {
                    (witness) @if is_silent(witness) { " (silent)" }
                }
                " "
            }
        }
        dt { "Mode" }
        dd { (word(node.mode)) @if node.status.armed { ", armed" } @else { ", unarmed" } }
        @if let Some((agent, terms)) = node.agent.as_ref().zip(terms) {
            dt { "Terms" }
            dd { "epoch " (terms.epoch.0) "; the agent was " (word(agent.posture)) " at epoch " (agent.epoch.0) }
        }
        @if let Some(zone) = &node.zone { dt { "Zone" } dd { (zone) } }
        @if let Some(hold) = &node.hold {
            dt { "Held" }
            dd {
                "until " @match hold.until { Some(until) => (time(&until.to_string())), None => "lifted" }
                @if let Some(reason) = &hold.reason { ": " bdi { (reason) } }
            }
        }
    }
}

fn checks(agent: &AgentView) -> Html {
    let outcome = |check: Option<&Check>| match check {
        Some(Check { ok, detail }) => html! {
            b.ink.(if *ok { "good" } else { "warn" }) { @if *ok { "passed" } @else { "failed" } }
            @if let Some(detail) = detail { ": " (prose(detail)) }
        },
        None => html! { span.faint { "not in use" } },
    };
    let health = &agent.health;
    html! {
        dt { "Freeze" } dd { (outcome(Some(&agent.self_test))) }
        dt { "Gate" } dd { (outcome(agent.gate.as_ref())) }
        dt { "Watchdog" } dd { (outcome(agent.watchdog.as_ref())) }
        dt { "Load" } dd { (health.load_percent) "%" }
        dt { "Memory" } dd { (health.memory_available_mib) " of " (health.memory_total_mib) " MiB available" }
        dt { "Boot" } dd.name { (agent.boot_id) }
    }
}

fn informant(page: &GetPage, informant: &Informant) -> Html {
    html! {
        td { a.name href=(page.link_to_node(&informant.name)) { (informant.name) } }
        td {
            @match informant.probe {
                Probe::Answered => "were answered",
                Probe::Silent => "were not answered",
                Probe::Unknown => "could not be sent",
            }
        }
        td { (informant.heard_seconds_ago.map_or("never".into(), ago)) }
    }
}

fn forecast(view: &PodView) -> Option<Html> {
    let outcome = protection(view.protection.as_ref()?);
    Some(html! { td { (pod(&view.id)) } td { (word(view.class)) } td { (outcome) } })
}
