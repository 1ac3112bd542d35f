//! `coroner status`: every node, worst first.

use std::{cmp::Reverse, collections::BTreeMap};

use coroner_core::{Mode, Phase, Reason, Status};
use coroner_protocol::{NodeName, Posture};
use k8s_openapi::jiff::Timestamp;

use super::{
    Outcome,
    output::{Output, warn},
    phrases,
    picture::{Camera, Node, Picture},
    selection::Selection,
    session::Session,
    text::{Page, Text, Tone, row},
    watch,
};
use crate::api::{Counts, NodeView};
use crate::words::{ago, count, list};

const LIVE_ONLY: &str = "signals and protection";
const MOST_REMEDIES: usize = 10;
const PHASE_WIDTH: usize = "KubeletDown   ".len();
const UNKNOWN: &str = "?";
const NONE: &str = "-";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Selection,
    /// Go on, and print a line for each change.
    #[arg(short, long)]
    watch: bool,
    /// Exit with 3 unless a leader runs and every node is Alive or Removed.
    #[arg(long, conflicts_with = "watch")]
    exit_code: bool,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let (camera, output) = (Camera::new(session), session.output);
        let names = self.nodes.resolve(&session.client).await?;
        let mut picture = camera.take(names.as_ref()).await?;
        picture.require(&self.nodes.names)?;
        output.show(&picture, |page| draw(&picture, output == Output::Wide, page))?;
        picture.caveat(LIVE_ONLY).inspect(|caveat| warn(caveat));
        if !self.watch {
            let is_well = |node: &Node| matches!(node.status().phase, Phase::Alive | Phase::Removed);
            let is_amiss = picture.leader.is_none() || !picture.nodes.iter().all(is_well);
            return Ok(Outcome::amiss_if(self.exit_code && is_amiss));
        }
        output.preface("")?;
        watch::follow(async || {
            let before = std::mem::replace(&mut picture, camera.take(names.as_ref()).await?);
            picture.caveat(LIVE_ONLY).filter(|_| before.missing.is_none()).inspect(|caveat| warn(caveat));
            let changes = changes(&before, &picture);
            if changes.is_empty() {
                return Ok(String::new());
            }
            output.render(&picture, |page| changes.into_iter().for_each(|line| _ = page.line(line)))
        })
        .await
    }
}

/// Padded for any node and phase, so that the lines of one look align with those of the next.
fn changes(before: &Picture, after: &Picture) -> Vec<Text> {
    let now = format!("{:.0}   ", Timestamp::now());
    let width = after.nodes.iter().map(|node| node.name().as_str().len()).max().unwrap_or(0);
    let start = |name: &NodeName| Text::from(format!("{now}{:width$}   ", name.as_str()));
    let mut known: BTreeMap<_, _> = before.nodes.iter().map(|node| (node.name(), node.status())).collect();
    let mut lines = Vec::new();
    if before.leader != after.leader {
        lines.push(format!("{now}Leader: {}", after.leader.as_deref().unwrap_or("none")).into());
    }
    for node in &after.nodes {
        let Status { phase, why, .. } = node.status();
        if known.remove(node.name()).is_none_or(|old| (&old.phase, &old.why) != (phase, why)) {
            let padding = " ".repeat(PHASE_WIDTH.saturating_sub(phase.to_string().len()));
            lines.push(start(node.name()) + phrases::phase(*phase) + padding + &why.message);
        }
    }
    lines.extend(known.into_keys().map(|name| start(name) + "its record is gone"));
    lines
}

/// What matters most comes last, where it stays on the screen however many nodes there are.
fn draw(picture: &Picture, is_wide: bool, page: &mut Page) {
    let mut nodes: Vec<_> = picture.nodes.iter().collect();
    nodes.sort_by_cached_key(|node| Reverse(severity(node)));
    let extra: &[_] = if is_wide { &["ZONE", "MODE", "WITNESSES", "LOAD", "FREE MEMORY"] } else { &[] };
    let header = [&["NODE", "PHASE", "ARMED", "AGENT", "KUBELET", "PROTECTED"], extra, &["REASON"]].concat();
    page.table(&header, nodes.iter().map(|node| cells(node, is_wide)));

    let held = nodes.iter().flat_map(|node| node.status().held().iter().map(move |pod| (node, pod)));
    page.table(&["HELD POD", "NODE", "REASON"], held.map(|(node, pod)| row![&pod.id, node.name(), &pod.why.message]));

    // The remedy for a pause is said once, below.
    let unpaused = nodes.iter().filter(|node| picture.pause.is_none() || node.status().why.reason != Reason::Paused);
    let remedies: Vec<_> = unpaused
        .flat_map(|node| phrases::remedies(node.status()).into_iter().map(|it| row![node.name(), it]))
        .collect();
    let more = remedies.len().saturating_sub(MOST_REMEDIES);
    page.table(&["NODE", "REMEDY"], remedies.into_iter().take(MOST_REMEDIES));
    if more > 0 {
        page.line(format!("and {more} more; see `coroner explain NODE`"));
    }

    page.gap().line(summary(&nodes));
    page.line(Text::from("Leader: ") + picture.leader.as_ref().map_or(Tone::Bad.paint("none"), Text::from));
    if let Some(pause) = &picture.pause {
        page.line(Tone::Doubtful.paint(format!("Paused{}. To end it, run `coroner resume`.", phrases::pause(pause))));
    }
}

fn severity(node: &Node) -> impl Ord + use<> {
    let (status, counts) = (node.status(), node.live().map(|view| view.counts).unwrap_or_default());
    let phase = status.phase.gravity();
    let is_unwell = !matches!(status.why.reason, Reason::Healthy | Reason::NotEnforcing | Reason::Paused);
    (
        status.held().len(),
        phase,
        is_frozen(node),
        is_unwell,
        counts.unprotected_pods,
        counts.ghost_pods + counts.stray_pods,
    )
}

fn is_frozen(node: &Node) -> bool {
    let has_lapsed = node.status().open_incident().is_some_and(|incident| incident.lapse.is_some());
    has_lapsed || node.agent().is_some_and(|agent| agent.posture == Posture::Fenced)
}

fn cells(node: &Node, is_wide: bool) -> Vec<Text> {
    let status = node.status();
    let armed = match status.armed {
        _ if is_frozen(node) => Tone::Bad.paint("fenced"),
        true => "yes".into(),
        false => "no".into(),
    };
    let mut cells = row![node.name(), phrases::phase(status.phase), armed];
    let mut reason = Text::from(&status.why.message);
    match node.live() {
        Some(view) => {
            cells.extend(signals(view));
            cells.extend(is_wide.then(|| details(view)).into_iter().flatten());
            if let Some(hold) = &view.hold {
                let held = Tone::Doubtful.paint(format!("held {}", phrases::hold(hold)));
                reason = if status.why.reason == Reason::Held { held } else { reason + "; " + held };
            }
            for (number, noun) in [(view.counts.ghost_pods, "ghost pod"), (view.counts.stray_pods, "stray pod")] {
                if number > 0 {
                    reason = reason + "; " + Tone::Doubtful.paint(count(number, noun));
                }
            }
        }
        None => cells.extend(std::iter::repeat_n(UNKNOWN.into(), if is_wide { 8 } else { 3 })),
    }
    cells.push(reason);
    cells
}

fn signals(view: &NodeView) -> Vec<Text> {
    let age = |age: Option<f64>, is_late: bool| {
        let text = age.map_or(NONE.into(), ago);
        if is_late { Tone::Bad.paint(text) } else { text.into() }
    };
    let heard = view.agent.as_ref().map(|agent| agent.heard_seconds_ago.0);
    let renewed = view.kubelet.as_ref().and_then(|kubelet| Some(kubelet.renewed_seconds_ago?.0));
    let Counts { exclusive_pods: all, unprotected_pods, .. } = view.counts;
    let share = format!("{}/{all}", view.counts.protected_pods());
    let protected = match unprotected_pods {
        _ if all == 0 => NONE.into(),
        _ if view.mode == Mode::Observe => format!("{share} if enforced").into(),
        0 => share.into(),
        _ => Tone::Doubtful.paint(share),
    };
    let is_overdue = view.kubelet.as_ref().is_some_and(|kubelet| kubelet.overdue);
    row![age(heard, !view.is_heard()), age(renewed, is_overdue), protected]
}

fn details(view: &NodeView) -> Vec<Text> {
    let agent = view.heard_agent();
    let witnesses = view.status.witness_count();
    let cells = [
        view.zone.clone(),
        Some(view.mode.to_string()),
        agent.map(|agent| format!("{}/{witnesses}", witnesses.saturating_sub(agent.silent_witnesses.len()))),
        agent.map(|agent| format!("{}%", agent.health.load_percent)),
        agent.map(|agent| format!("{}Mi", agent.health.memory_available_mib)),
    ];
    cells.map(|cell| cell.as_deref().unwrap_or(NONE).into()).into()
}

/// The nodes must be sorted.
fn summary(nodes: &[&Node]) -> Text {
    let mut text = Text::from(count(nodes.len(), "node"));
    let mut separator = ": ";
    let mut phases = Phase::ALL.to_vec();
    phases.sort_by_key(|phase| nodes.iter().position(|node| node.status().phase == *phase));
    for phase in phases {
        let names: Vec<_> = nodes.iter().filter(|node| node.status().phase == phase).map(|node| node.name()).collect();
        if !names.is_empty() {
            let which = if phase == Phase::Alive { String::new() } else { format!(" ({})", list(&names)) };
            text = text + std::mem::replace(&mut separator, ", ") + names.len() + " " + phrases::phase(phase) + which;
        }
    }
    let armed = nodes.iter().filter(|node| node.status().is_on_guard()).count();
    match nodes.iter().map(|node| node.status().held().len()).sum() {
        0 => text + format!("; {armed} armed."),
        held => text + format!("; {armed} armed; ") + Tone::Bad.paint(format!("{} held.", count(held, "pod"))),
    }
}
