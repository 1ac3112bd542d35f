//! The whole cluster: how it stands, what needs attention, and the grid of nodes.

use std::{cmp::Reverse, collections::BTreeMap};

use coroner_core::{Phase, Reason};
use maud::{Html, html};

use super::{
    GetPage,
    parts::{ago, badge, explanation, prose, table, tone},
};
use crate::api::{Counts, NodeView, Summary};
use crate::words;

const MOST_TROUBLED: usize = 10;
/// More nodes than this are drawn as dots.
const MOST_TILES: usize = 120;

/// Its tone and its words.
pub fn headline(summary: &Summary) -> (&'static str, String) {
    let count = |phase| summary.phases.get(&phase).copied().unwrap_or(0);
    let worst = Phase::ALL.into_iter().filter(|phase| count(*phase) > 0).max_by_key(|phase| phase.gravity());
    match worst.and_then(|phase| Some((phase, trouble(phase)?))) {
        Some((phase, state)) => {
            (tone(phase), format!("{} of {} {state}", count(phase), words::count(summary.nodes, "node")))
        }
        None => (tone(Phase::Alive), format!("{} alive", words::count(count(Phase::Alive), "node"))),
    }
}

fn trouble(phase: Phase) -> Option<&'static str> {
    match phase {
        Phase::Alive | Phase::Removed => None,
        Phase::AgentDown => Some("without an agent"),
        Phase::KubeletDown => Some("without a kubelet"),
        Phase::Returning => Some("returning"),
        Phase::Suspect => Some("silent"),
        Phase::Dead => Some("dead"),
    }
}

pub fn sections(page: &GetPage, summary: &Summary, nodes: &[NodeView], incidents: Html) -> Html {
    let (mood, headline) = headline(summary);
    let Counts { exclusive_pods, unprotected_pods, ghost_pods, stray_pods } = summary.counts;
    let alarming = |count| if count > 0 { "warn" } else { "" };
    html! {
        h1.(mood) { (headline) }
        @if summary.paused { p.lead { (prose("Paused: nothing is fenced or cleared until `coroner resume`.")) } }
        dl.figures {
            div { dt { "Nodes armed" } dd { (summary.armed) small { " of " (summary.nodes) } } }
            div.(alarming(unprotected_pods)) {
                dt { "Exclusive pods protected" }
                dd { (summary.counts.protected_pods()) small { " of " (exclusive_pods) } }
            }
            @for (label, count) in [("Pods held", summary.pods_held), ("Ghosts", ghost_pods), ("Strays", stray_pods)] {
                div.(alarming(count)) { dt { (label) } dd { (count) } }
            }
        }
        (attention(page, nodes))
        section {
            div.bar { h2 { "Nodes" } (filters(page, summary)) }
            (grid(page, nodes))
        }
        (incidents)
    }
}

/// What is amiss with a node's pods.
fn concerns(node: &NodeView) -> Vec<String> {
    let Counts { unprotected_pods, ghost_pods, stray_pods, .. } = node.counts;
    let counts = [(unprotected_pods, "unprotected pod"), (ghost_pods, "ghost"), (stray_pods, "stray")];
    counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| words::count(count, noun)).collect()
}

fn attention(page: &GetPage, nodes: &[NodeView]) -> Html {
    let is_troubled = |node: &&NodeView| {
        // A pause is said once, for all of them.
        let is_amiss = match node.status.why.reason {
            Reason::Paused => node.counts.ghost_pods + node.counts.stray_pods > 0,
            _ => node.status.why.remedy.is_some() || !concerns(node).is_empty(),
        };
        is_amiss || trouble(node.status.phase).is_some()
    };
    let mut troubled: Vec<_> = nodes.iter().filter(is_troubled).collect();
    troubled.sort_by_key(|node| Reverse((node.status.phase.gravity(), node.status.held().len())));
    let row = |&node: &&NodeView| {
        html! {
            td { a.name href=(page.link_to_node(&node.name)) { (node.name) } }
            td { (badge(node.status.phase)) }
            td { (node.agent.as_ref().map_or("never".into(), |agent| ago(agent.heard_seconds_ago))) }
            td {
                @for concern in concerns(node) { span.badge.warn { (concern) } " " }
                @if node.status.why.reason != Reason::Healthy { (explanation(&node.status.why)) }
            }
        }
    };
    let title = match troubled.len() {
        ..=MOST_TROUBLED => "Needs attention".into(),
        all => format!("Needs attention: the worst {MOST_TROUBLED} of {all}"),
    };
    table(&title, &["Node", "Phase", "Agent heard", "Why"], troubled.iter().take(MOST_TROUBLED).map(row))
}

fn filters(page: &GetPage, summary: &Summary) -> Html {
    let with = |phase| GetPage { phase, search: page.search.clone(), ..page.home() }.link();
    let current = |phase| (page.phase == phase).then_some("true");
    html! {
        nav aria-label="Phases" {
            a.badge href=(with(None)) aria-current=[current(None)] { "All" }
            @for (&phase, count) in summary.phases.iter().filter(|(_, count)| **count > 0) {
                a.badge.(tone(phase)) href=(with(Some(phase))) aria-current=[current(Some(phase))] {
                    (phase) " " (count)
                }
            }
        }
        form role="search" {
            input type="search" name="search" placeholder="Find a node" aria-label="Find a node" value=[&page.search];
            @if let Some(phase) = page.phase { input type="hidden" name="phase" value=(phase); }
            @if let Some(still) = page.still { input type="hidden" name="still" value=(still); }
        }
    }
}

fn grid(page: &GetPage, nodes: &[NodeView]) -> Html {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| zones.entry(node.zone.as_deref()).or_default().push(node));
    let as_dots = nodes.len() > MOST_TILES;
    html! {
        @if nodes.is_empty() { p.faint { "No node matches." } }
        @if as_dots { p.faint { "A square is a living node, hollow if it is unarmed. A diamond is a dead one." } }
        div.zones {
            @for (zone, nodes) in &zones {
                div {
                    @if zone.is_some() || zones.len() > 1 { h3 { (zone.unwrap_or("No zone")) } }
                    div.(if as_dots { "dots" } else { "tiles" }) { @for node in nodes { (cell(page, node, as_dots)) } }
                }
            }
        }
    }
}

fn cell(page: &GetPage, node: &NodeView, as_dot: bool) -> Html {
    let (phase, link) = (node.status.phase, page.link_to_node(&node.name));
    let is_unarmed = phase == Phase::Alive && !node.status.armed;
    let state = if is_unarmed { "Alive, unarmed".into() } else { phase.to_string() };
    html! {
        @if as_dot {
            a.(tone(phase)).unarmed[is_unarmed] href=(link) title={ (node.name) ": " (state) } {}
        } @else {
            a.(tone(phase)).unarmed[is_unarmed] href=(link) { b.name { (node.name) } small { (state) } }
        }
    }
}

#[cfg(test)]
mod tests {
    use coroner_core::{Mode, Status};
    use serde_json::json;

    use super::*;

    /// Every hundredth is dead.
    fn nodes(count: usize) -> Vec<NodeView> {
        let node = |index| {
            let phase = if index % 100 == 99 { Phase::Dead } else { Phase::Alive };
            let mut node = json!(Status { phase, ..Status::default() });
            (node["name"], node["zone"]) = (json!(format!("\"><i>{index}")), json!("<i>"));
            node["mode"] = json!(Mode::Enforce);
            serde_json::from_value(node).unwrap()
        };
        (0..count).map(node).collect()
    }

    #[test]
    fn a_large_cluster_has_a_dot_for_each_node_and_a_row_for_only_the_worst() {
        let (page, nodes) = (GetPage::default(), nodes(5000));
        let (grid, attention) = (grid(&page, &nodes).into_string(), attention(&page, &nodes).into_string());
        assert_eq!((grid.matches(" title=").count(), grid.matches("class=\"bad\"").count()), (5000, 50));
        assert!(attention.contains("the worst 10 of 50") && attention.matches("<a ").count() == 10);
    }

    #[test]
    fn names_stay_text_in_tiles_and_in_dots() {
        for nodes in [nodes(MOST_TILES), nodes(MOST_TILES + 1)] {
            let page = GetPage::default();
            let html = html! { (grid(&page, &nodes)) (attention(&page, &nodes)) }.into_string();
            assert!(html.contains("&quot;&gt;&lt;i&gt;99") && !html.contains("<i>"), "{html}");
        }
    }
}
