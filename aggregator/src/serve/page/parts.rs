//! The small pieces that every part of the page is made of.

use coroner_core::{Explanation, Phase, PodId, Protection};
use k8s_openapi::jiff::Timestamp;
use maud::{Html, html};
use serde::Serialize;

use crate::{api::Seconds, words};

/// The class that colours a phase.
pub fn tone(phase: Phase) -> &'static str {
    match phase {
        Phase::Alive => "good",
        Phase::AgentDown | Phase::KubeletDown | Phase::Suspect => "warn",
        Phase::Dead => "bad",
        Phase::Removed => "gone",
        Phase::Returning => "back",
    }
}

pub fn badge(phase: Phase) -> Html {
    html! { span.badge.(tone(phase)) { (phase) } }
}

/// A plain variant, as the API spells it.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// A message, in which commands stand between backticks.
pub fn prose(text: &str) -> Html {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn explanation(why: &Explanation) -> Html {
    html! {
        (prose(&why.message))
        @if let Some(remedy) = &why.remedy { div.remedy { (prose(remedy)) } }
    }
}

pub fn protection(protection: &Protection) -> Html {
    match protection {
        Protection::Released { proof, within, delay } => html! {
            "released within " (words::span(*within)) ", by " b { (word(proof)) }
            @if let Some(delay) = delay { "; " (prose(&delay.message)) }
        },
        Protection::Held(why) => html! { b.ink.warn { "held: " } (explanation(why)) },
    }
}

pub fn pod(id: &PodId) -> Html {
    html! { span.name { span.faint { (id.namespace) "/" } (id.name) } }
}

pub fn span(Seconds(seconds): Seconds) -> String {
    words::seconds(seconds)
}

pub fn ago(Seconds(seconds): Seconds) -> String {
    words::ago(seconds)
}

pub fn time(text: &str) -> Html {
    let shown = text.parse().map_or_else(|_| text.into(), |it: Timestamp| it.strftime("%F %T UTC").to_string());
    html! { time datetime=(text) { (shown) } }
}

/// Nothing, if there are no rows.
pub fn table(title: &str, columns: &[&str], rows: impl Iterator<Item = Html>) -> Html {
    let rows: Vec<_> = rows.collect();
    html! {
        @if !rows.is_empty() {
            section {
                h2 { (title) }
                div.card.scrolls {
                    table {
                        thead { tr { @for column in columns { th { (column) } } } }
                        tbody { @for row in rows { tr { (row) } } }
                    }
                }
            }
        }
    }
}
