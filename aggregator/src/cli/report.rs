//! `coroner report`: what happened, what would have, and how close the lease came to lapsing.
//!
//! It reads only what is stored, so it survives every restart and needs no aggregator.

use std::time::Duration;

use coroner_core::{Phase, Rehearsal, Settings, Status};
use coroner_protocol::NodeName;
use humantime::format_duration;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    Outcome,
    installation::Installation,
    output::warn,
    session::Session,
    text::{Page, Text, Tone, row},
};
use crate::words::{between, causes, count, duration, list, seconds, span, when, whole_seconds};
use crate::{gaps::Gap, record::NodeRecord};

/// The next gap may be longer than the worst so far.
const MARGIN: f64 = 1.5;

#[derive(clap::Args)]
pub struct Options {
    /// How far back to look, such as 12h or 7d.
    #[arg(long, default_value = "7d", value_name = "DURATION", value_parser = duration)]
    since: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    since: Timestamp,
    /// Oldest first.
    incidents: Vec<Entry>,
    /// Nodes that may have had more incidents in the period than a record keeps.
    incomplete: Vec<NodeName>,
    /// Absent if no leader has measured gaps.
    heartbeats: Option<Heartbeats>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    node: NodeName,
    id: u64,
    opened_at: Timestamp,
    dead_at: Option<Timestamp>,
    closed_at: Option<Timestamp>,
    /// The node's phase, while the incident lasts.
    phase: Option<Phase>,
    pods_released: usize,
    pods_held: usize,
    rehearsal: Option<Rehearsal>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeats {
    measured_since: Timestamp,
    worst_gaps: Vec<Gap>,
    #[serde(with = "coroner_protocol::duration")]
    lease: Duration,
    #[serde(with = "coroner_protocol::duration")]
    suggested_lease: Duration,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let since = whole_seconds(Timestamp::now().saturating_sub(self.since)?);
        let (records, installation) = tokio::join!(session.records(), Installation::find(&session.client));
        let records = records?;
        let gaps = installation.inspect_err(|error| warn(causes(error))).ok().and_then(|it| it.gaps);

        let mut incidents: Vec<_> = records.iter().flat_map(entries).filter(|entry| entry.reaches(since)).collect();
        incidents.sort_by_key(|entry| entry.opened_at);
        let has_forgotten =
            |record: &&NodeRecord| entries(record).next().is_some_and(|it| it.id > 1 && it.opened_at > since);
        let incomplete = records.iter().filter(has_forgotten).map(NodeRecord::node).collect();
        let heartbeats = gaps.map(|gaps| {
            let (worst_gaps, lease) = (gaps.worst_since(since), lease_in_force(&records));
            let suggested_lease = suggest(lease, worst_gaps.first().map(Gap::length));
            Heartbeats { measured_since: gaps.since.max(since), worst_gaps, lease, suggested_lease }
        });
        let report = Report { since, incidents, incomplete, heartbeats };
        session.output.show(&report, |page| report.draw(page)).map(|()| Outcome::Done)
    }
}

/// Oldest first.
fn entries(record: &NodeRecord) -> impl Iterator<Item = Entry> {
    let Status { phase, incident, history, .. } = &record.status;
    let time = |text: &String| text.parse().ok();
    let closed = history.iter().filter_map(move |closed| {
        Some(Entry {
            node: record.node(),
            id: closed.id,
            opened_at: time(&closed.opened_at)?,
            dead_at: closed.dead_at.as_ref().and_then(time),
            closed_at: time(&closed.closed_at),
            phase: None,
            pods_released: closed.pods_released,
            pods_held: 0,
            rehearsal: closed.rehearsal,
        })
    });
    closed.chain(incident.iter().filter_map(move |open| {
        Some(Entry {
            node: record.node(),
            id: open.id,
            opened_at: time(&open.opened_at)?,
            dead_at: open.dead_at.as_ref().and_then(time),
            closed_at: None,
            phase: Some(*phase),
            pods_released: open.released.len(),
            pods_held: open.held.len(),
            rehearsal: open.rehearsed(),
        })
    }))
}

/// A silent node keeps the terms that it had, which may be from earlier settings.
fn lease_in_force(records: &[NodeRecord]) -> Duration {
    let leases = records
        .iter()
        .filter_map(|it| Some((it.status.phase == Phase::Alive, it.status.charter.as_ref()?.terms.lease)));
    leases.max().map_or(Settings::default().lease, |(_, lease)| lease)
}

/// Below the default, a shorter lease gains nothing: the verdict waits for the kubelet to miss a renewal.
fn suggest(lease: Duration, worst: Option<Duration>) -> Duration {
    let needed = Duration::from_secs((MARGIN * worst.unwrap_or_default().as_secs_f64()).ceil() as u64);
    needed.max(lease.min(Settings::default().lease))
}

impl Entry {
    /// The incident of a removed node stays open for good, but nothing more happens in it.
    fn reaches(&self, since: Timestamp) -> bool {
        match self.phase {
            Some(Phase::Removed) => self.opened_at >= since,
            Some(_) => true,
            None => self.closed_at >= Some(since),
        }
    }

    fn row(&self) -> Vec<Text> {
        let lasted = match (self.closed_at, self.phase) {
            (Some(closed_at), _) => span(between(self.opened_at, closed_at)).into(),
            (None, Some(Phase::Removed)) => "removed".into(),
            (None, phase) => Tone::Doubtful.paint(format!("still {}", phase.unwrap_or_default())),
        };
        let verdict = self.dead_at.map_or("none".into(), |_| Tone::Bad.paint("dead"));
        let pods = match (self.rehearsal, self.pods_released, self.pods_held) {
            (Some(Rehearsal { released, held }), 0, 0) => format!("would have released {released} and held {held}"),
            (_, 0, 0) => "untouched".into(),
            (_, released, 0) => format!("released {released}"),
            (_, released, held) => format!("released {released}, holding {held}"),
        };
        row![self.opened_at, &self.node, self.id, lasted, verdict, pods]
    }
}

impl Report {
    fn draw(&self, page: &mut Page) {
        let sum = |part: fn(&Entry) -> usize| self.incidents.iter().map(part).sum::<usize>();
        page.line(Tone::Strong.paint(format!("Since {}", when(self.since)))).line(format!(
            "{}, {} with a verdict; {} released.",
            count(self.incidents.len(), "incident"),
            sum(|entry| entry.dead_at.is_some().into()),
            count(sum(|entry| entry.pods_released), "pod"),
        ));
        if self.incidents.iter().any(|entry| entry.rehearsal.is_some()) {
            page.line(format!(
                "Where it only observed, Coroner would have released {} and held {}.",
                count(sum(|entry| entry.rehearsal.map_or(0, |pods| pods.released)), "pod"),
                sum(|entry| entry.rehearsal.map_or(0, |pods| pods.held)),
            ));
        }
        if !self.incomplete.is_empty() {
            page.line(format!("Only the latest incidents of {} are kept.", list(&self.incomplete)));
        }
        page.table(&["OPENED", "NODE", "INCIDENT", "LASTED", "VERDICT", "PODS"], self.incidents.iter().map(Entry::row));
        match &self.heartbeats {
            Some(heartbeats) => heartbeats.draw(page),
            None => _ = page.gap().line("No leader has measured heartbeat gaps."),
        }
    }
}

impl Heartbeats {
    fn draw(&self, page: &mut Page) {
        let gaps = self.worst_gaps.iter().map(|gap| {
            let lease = match gap.length() < self.lease {
                true => Tone::Good.paint("rides it out"),
                false => Tone::Bad.paint("lapses: an armed node freezes"),
            };
            row![seconds(gap.length().as_secs_f64()), &gap.node, gap.at, lease]
        });
        let (lease, suggested) = (format_duration(self.lease), format_duration(self.suggested_lease));
        page.gap().line(Tone::Strong.paint(format!("Heartbeats since {}", when(self.measured_since))));
        if self.worst_gaps.is_empty() {
            page.line("No node has had a gap.");
        }
        page.table(&["WORST GAP", "NODE", "ENDED", &format!("A LEASE OF {lease}")], gaps).gap();
        let advice = match self.suggested_lease.cmp(&self.lease) {
            std::cmp::Ordering::Equal => "Keep it as it is.".into(),
            std::cmp::Ordering::Less => format!("It is {lease}; it must also stay at four heartbeats or more."),
            std::cmp::Ordering::Greater => format!(
                "Set config.lease={suggested} if such gaps are normal here; failover then takes up to {} longer.",
                format_duration(self.suggested_lease - self.lease)
            ),
        };
        page.line(Tone::Strong.paint(format!("Suggested lease: {suggested}. ")) + advice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_lease_outlasts_the_worst_gap_by_half_and_is_not_shortened_below_the_default() {
        let suggested =
            |lease, worst: Option<u64>| suggest(Duration::from_secs(lease), worst.map(Duration::from_millis));
        let leases = [suggested(5, Some(4100)), suggested(5, Some(2000)), suggested(20, None), suggested(4, None)];
        assert_eq!(leases.map(|lease| lease.as_secs()), [7, 5, 5, 4]);
    }
}
