//! Incidents, each with its timeline.

use coroner_core::{Phase, Rehearsal, Timeline};
use coroner_protocol::NodeName;
use k8s_openapi::jiff::Timestamp;
use maud::{Html, html};

use super::{
    GetPage,
    parts::{badge, prose, time, tone},
};
use crate::api::{AtNode, Incidents};
use crate::words;

pub fn section(page: &GetPage, incidents: &Incidents) -> Html {
    html! {
        section #incidents {
            h2 { "Incidents" }
            @if incidents.current.is_empty() && incidents.closed.is_empty() { p.faint { "None." } }
            @for AtNode { node, incident } in &incidents.current {
                @let (released, held) = (incident.released.len(), incident.held.len());
                @let outcome = incident.dead_at.as_ref().map(|_| outcome(released, held, incident.rehearsed()));
                @let state = match incident.timeline.entries().last().map(|entry| entry.phase) {
                    // It stays open for good, but nothing more happens in it.
                    Some(Phase::Removed) => badge(Phase::Removed),
                    _ => html! { span.badge.(if outcome.is_some() { "bad" } else { "warn" }) { "Open" } },
                };
                (card(page, node, &incident.opened_at, state, outcome, &incident.timeline))
            }
            @for AtNode { node, incident } in &incidents.closed {
                @let (released, lasted) = (incident.pods_released, between(&incident.opened_at, &incident.closed_at));
                @let outcome = incident.dead_at.as_ref().map(|_| outcome(released, 0, incident.rehearsal));
                @let state = html! { span.badge { "Closed after " (lasted) } };
                (card(page, node, &incident.opened_at, state, outcome, &incident.timeline))
            }
            @if incidents.next.is_some() {
                @let older = GetPage { after: incidents.next.clone(), ..page.clone() };
                a href={ (older.link()) "#incidents" } { "Older incidents" }
            }
        }
    }
}

fn outcome(released: usize, held: usize, rehearsal: Option<Rehearsal>) -> String {
    let pods = words::count(released, "pod");
    match (rehearsal, held) {
        (Some(it), _) if released == 0 => {
            format!("enforce mode would have released {} and held {}", words::count(it.released, "pod"), it.held)
        }
        (_, 0) => format!("{pods} released"),
        _ => format!("{pods} released, {held} held"),
    }
}

fn card(
    page: &GetPage,
    node: &NodeName,
    opened_at: &str,
    state: Html,
    outcome: Option<String>,
    timeline: &Timeline,
) -> Html {
    // What is the same as on the line before is left out.
    let (mut at, mut phase) = (None, None);
    html! {
        article.card {
            div.bar {
                a.name href=(page.link_to_node(node)) { (node) }
                (state)
                span { (outcome.as_deref().unwrap_or("no verdict")) }
                span.clock { (time(opened_at)) }
            }
            ol.timeline {
                @for entry in timeline.entries() {
                    @if let Some(skipped) = entry.skipped { li.gone { time {} b {} i { (skipped) " not kept" } } }
                    li.(tone(entry.phase)) {
                        time { @if at.replace(&entry.at) != Some(&entry.at) { (clock(&entry.at, opened_at)) } }
                        b.ink { @if phase.replace(entry.phase) != Some(entry.phase) { (entry.phase) } }
                        span { (prose(&entry.message)) }
                    }
                }
            }
        }
    }
}

/// With its date only if that is not the day when the incident opened.
fn clock(at: &str, opened_at: &str) -> String {
    let day = |text: &str| text.split('T').next().map(str::to_owned);
    let format = if day(at) == day(opened_at) { "%T" } else { "%b %-d %T" };
    at.parse().map_or_else(|_| at.into(), |at: Timestamp| at.strftime(format).to_string())
}

fn between(first: &str, second: &str) -> String {
    let times = first.parse().ok().zip(second.parse().ok());
    times.map_or("?".into(), |(first, second)| words::span(words::between(first, second)))
}
